"""A run's progress on stderr: one live line in a terminal, plain lines elsewhere."""

from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tvmflow.workflows.observer import resume_advice
from tvmflow.workflows.progress import LIVE_SECONDS, Following

PLAIN_SECONDS = 15.0


class Progress(Following):
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        super().__init__(LIVE_SECONDS if self._console.is_interactive else PLAIN_SECONDS)
        self._spinner = Spinner("line")
        self._live = Live(
            self._spinner, console=self._console, transient=True, refresh_per_second=2, redirect_stdout=False
        )
        self._advised = False

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, kind: object = None, *rest: object) -> None:
        with suppress(OSError):
            self._live.stop()
        if kind is KeyboardInterrupt and not self._advised:
            start = self.journal.state.start if self.journal else None
            self.say(resume_advice(start.run_id) if start else "Interrupted before any work was done.")

    def interrupted(self, advice: str) -> None:
        self._advised = True
        self.__exit__()
        self.say(advice)

    def show(self, status: str) -> None:
        if self._live.is_started:
            self._spinner.update(text=Text(status))
        else:
            self.say(status)

    def say(self, line: str) -> None:
        with suppress(OSError):  # A closed terminal is no reason to lose a run.
            self._console.print(Text(line), soft_wrap=True)
