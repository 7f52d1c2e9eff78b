"""The user's own remedies, from `--remedies FILE.py:NAME`."""

import inspect
from pathlib import Path

from tvmflow.errors import InputError, did_you_mean
from tvmflow.python_address import python_address
from tvmflow.resolver.ladder import Remedy, name_of
from tvmflow.user_code import run_file


def load_remedies(address: str | None) -> tuple[Remedy, ...]:
    """Return the function, or the list of functions, that the address names."""
    if address is None:
        return ()
    file, name = python_address(address) or ("", "")
    if not name.isidentifier():
        raise InputError(f"--remedies takes FILE.py:NAME, not {address!r}.")
    try:
        names = run_file(Path(file))
    except InputError as error:
        raise InputError(f"--remedies: {error}") from error
    if name not in names:
        raise InputError(f"--remedies: {file} doesn't define {name!r}.{did_you_mean(name, names)}")
    found = names[name]
    remedies = tuple(found) if isinstance(found, list | tuple) else (found,)
    for remedy in remedies:
        try:
            inspect.signature(remedy).bind("failure", "plan")
        except (TypeError, ValueError):
            raise InputError(
                f"--remedies: {name} must be a function of (failure, plan), or a list of such functions."
            ) from None
    if len({name_of(remedy) for remedy in remedies}) < len(remedies):
        raise InputError(f"--remedies: the functions in {name} need different names. Define each with `def`.")
    return remedies
