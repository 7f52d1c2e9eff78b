"""A run's progress as lines of text, and their display in a notebook. The terminal has its own."""

import sys
import time
from abc import ABC, abstractmethod
from typing import Any

from tvmflow.config.settings import Settings
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.state import RunState
from tvmflow.report import text, verdict
from tvmflow.workflows.observer import Observer

LIVE_SECONDS = 0.5
_STAGES = {
    "prepare": "Extracting tasks",
    "first schedules": "First schedules",
    "search": "Searching",
    "compile": "Compiling the model",
    "verify": "Verifying the model",
    "register": "Registering the model",
}


class Following(Observer, ABC):
    """Tells of the run's link, failures and retries, and keeps one line of status up to date."""

    def __init__(self, pause: float = LIVE_SECONDS) -> None:
        self.journal: Journal | None = None
        self._pause, self._shown_at = pause, 0.0

    @abstractmethod
    def say(self, line: str) -> None:
        """Add a line that stays."""

    @abstractmethod
    def show(self, status: str) -> None:
        """Replace the status."""

    def preparing(self, step: str) -> None:
        self._shown_at = time.monotonic()
        self.show(step)

    def opened(self, journal: Journal, settings: Settings, link: str) -> None:
        self.journal = journal
        self.say(f"Run: {link}")
        journal.subscribe(lambda entry: self._follow(entry.event, journal.state, settings))

    def _follow(self, event: events.Event, state: RunState, settings: Settings) -> None:
        if isinstance(event, events.AttemptFailed):
            self.say(f"{event.task} failed: {event.failure.cause}")
        elif isinstance(event, events.AttemptStarted):
            self.say(f"{event.task} is retried: {event.description}")
        is_due = isinstance(event, events.StageEntered) or time.monotonic() > self._shown_at + self._pause
        if state.stage and is_due:
            self.preparing(status_line(state, settings))


class InNotebook(Following):
    """One output of the cell, which is rewritten in place."""

    def __init__(self, display: Any) -> None:
        super().__init__()
        self._lines: list[str] = []
        self._status = ""
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def opened(self, journal: Journal, settings: Settings, link: str) -> None:
        Observer.opened(self, journal, settings, link)
        super().opened(journal, settings, link)

    def say(self, line: str) -> None:
        self._lines.append(line)
        self.show(self._status)

    def show(self, status: str) -> None:
        self._status = status
        self._output.update({"text/plain": "\n".join([*self._lines, status])}, raw=True)

    def closed(self, state: RunState) -> None:
        self.say(verdict.situation(state) or verdict.headline(state))
        self.show("")


def python_observer() -> Observer:
    """Return the observer of a call from Python. Only a notebook's kernel can rewrite what it has shown."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return InNotebook(ipython.display.display)
    return Observer()


def status_line(state: RunState, settings: Settings) -> str:
    label = _STAGES.get(state.stage or "", str(state.stage))
    if state.stage == "register" and not settings.registers:
        label = "Logging the model"
    parts = []
    if state.stage == "first schedules":
        done = sum(task.variant is not None for task in state.tasks.values())
        parts.append(f"{done} of {len(state.tasks)} tasks")
    elif state.stage == "search":
        parts.append(f"{state.trials}{f' of {settings.trials}' if settings.trials else ''} trials")
        if estimate := state.estimated_seconds:
            parts.append(f"kernels take {text.milliseconds(1e3 * estimate)}")
        if (left := seconds_left(state, settings)) is not None:
            parts.append(f"{text.duration(left)} left")
    return f"{label}: {', '.join(parts)}" if parts else label


def seconds_left(state: RunState, settings: Settings) -> float | None:
    """Return the time until the nearer of the two budgets is spent."""
    limits = [] if settings.time is None else [settings.time - state.search_seconds]
    if settings.trials is not None and state.trials:
        limits.append((settings.trials - state.trials) * state.search_seconds / state.trials)
    return max(0.0, min(limits)) if limits else None
