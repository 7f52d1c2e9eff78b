"""Errors that a user can act on. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable

INTERRUPTED = 130
"""The exit status of a run that was stopped, and can be resumed."""


class TvmflowError(Exception):
    """The base of tvmflow's errors."""

    exit_status = 1


class InputError(TvmflowError, ValueError):
    """A model, option or file that the user gave can't be used."""

    exit_status = 2


class MachineError(TvmflowError):
    """This machine, or a service that it needs, is at fault."""

    exit_status = 3


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word, with a leading space, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
