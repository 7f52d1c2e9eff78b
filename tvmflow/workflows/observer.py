"""How a workflow tells its caller what is going on."""

import logging

from tvmflow.config.settings import Settings
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.state import RunState

log = logging.getLogger("tvmflow")


def resume_advice(run_id: str) -> str:
    return f"Interrupted. To continue: tvmflow resume {run_id}"


class Observer:
    """Writes to the `tvmflow` logger. `progress` has richer ones."""

    def preparing(self, step: str) -> None:
        """Called for each step that the journal doesn't tell of."""
        log.info("%s", step)

    def opened(self, journal: Journal, settings: Settings, link: str) -> None:
        log.info("Tracking at %s", link)
        journal.subscribe(self._log)

    def closed(self, state: RunState) -> None:
        """Called once a run has ended, and the store has all of it."""

    def interrupted(self, advice: str) -> None:
        """Called before the clean-up, which may be cut short."""
        log.warning("%s", advice)

    def _log(self, entry: events.Entry) -> None:
        match event := entry.event:
            case events.StageEntered():
                log.info("Stage: %s", event.stage)
            case events.Noticed():
                log.warning("%s", event.text)
            case events.RunEnded(exit_status=1):
                log.error("%s", event.message)
