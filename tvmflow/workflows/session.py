"""Carries a run from its open journal to its ending. `tune` and `resume` share it."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tvmflow import tuner
from tvmflow.config.settings import Settings
from tvmflow.domain.candidate import Record
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.summary import Summary
from tvmflow.errors import INTERRUPTED, MachineError, TvmflowError
from tvmflow.execution.executor import Executor
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder, unwritable
from tvmflow.journal.summary import summarise
from tvmflow.models import LoadedModel
from tvmflow.registry.local_copies import slim
from tvmflow.registry.release import release
from tvmflow.tracking import links, reuse
from tvmflow.tracking.background_sync import BackgroundSync
from tvmflow.tracking.named_records import records_of
from tvmflow.workflows.observer import Observer, resume_advice

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.EACCES)


@dataclass(frozen=True)
class Session:
    run_id: str
    journal: Journal
    executor: Executor
    settings: Settings
    environment: Environment
    observer: Observer
    pinned: Sequence[Record]
    """What `--records` names."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.journal.path.parent)

    def run(self, model: LoadedModel | ModelFiles, notices: Sequence[str]) -> Summary:
        """Carry the run to its end, and leave that ending in the journal and the store, whatever it is."""
        with BackgroundSync(self.run_id, self.folder) as syncing, self._ending_recorded():
            self.observer.opened(self.journal, self.settings, links.run_link(self.run_id))
            self._notice(notices)
            if isinstance(model, LoadedModel):
                model = tuner.keep_prepared(self.journal, self.folder, model)
            self._work(model)
            self.executor.close()
            self.observer.preparing("Saving the run")
        if syncing.problem:
            raise MachineError(syncing.problem)
        slim(self.folder, self.journal.state)
        self.observer.closed(self.journal.state)
        return summarise(self.journal.state)

    def _work(self, model: ModelFiles) -> None:
        journal, settings = self.journal, self.settings
        records, remedies = self.pinned, {}
        if settings.reuse and journal.state.start:
            earlier = reuse.earlier_work(None, self.environment, journal.state.start.model)
            records, remedies = earlier.records, earlier.remedies
            self._notice(earlier.notices)
        tuner.tune_model(
            journal, self.executor, self.folder, model, self.environment, settings, records, remedies
        )
        self._notice([*self.executor.news(), *self.executor.account()])
        conclude(journal, self.executor, self.folder, model, settings)

    def _notice(self, notices: Sequence[str]) -> None:
        for text in notices:
            if text not in self.journal.state.notices:
                self.journal.append(events.Noticed(text=text))

    @contextmanager
    def _ending_recorded(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            advice = resume_advice(self.run_id)
            self.observer.interrupted(advice)
            self._end(INTERRUPTED, advice)
            raise
        except Exception as error:
            told = self._explained(error)
            self._end(told.exit_status if isinstance(told, TvmflowError) else 1, str(told) or repr(told))
            if told is error:
                raise
            raise told from error

    def _end(self, exit_status: int, message: str) -> None:
        self.executor.close()
        with suppress(MachineError):  # On a full disk, the first error is the one to tell.
            self.journal.append(events.RunEnded(exit_status=exit_status, message=message))

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, OSError) and error.errno in _WRITE_ERRORS:
            error = unwritable(error.filename or self.folder.root, error)
        if not isinstance(error, MachineError):
            return error
        if self.journal.state.stage == "register":
            advice = (
                f"The model is safe in {self.folder.compiled}. To register it: tvmflow sync {self.run_id}"
            )
        else:
            advice = f"No finished trial is lost. To continue: tvmflow resume {self.run_id}"
        return MachineError(f"{error}\n{advice}")


def pinned_records(settings: Settings) -> Sequence[Record]:
    return records_of(settings.records) if settings.records else ()


def conclude(
    journal: Journal, executor: Executor | None, folder: RunFolder, model: ModelFiles, settings: Settings
) -> None:
    """Register what the tuner left, and end the run with the status that it has earned."""
    registration = release(journal, executor, folder, model, settings)
    problem = tuner.problem(journal.state, settings)
    if registration and registration.gate_failed:
        problem = problem or (registration.alias_note or "").partition("\n")[0]
    journal.append(events.RunEnded(exit_status=1 if problem else 0, message=problem))
