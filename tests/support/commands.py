"""The command line, run in the test's own process."""

import io
from contextlib import redirect_stderr, redirect_stdout

import pytest

from tvmflow.cli import main


def run_command(*arguments, status=0):
    """Return what the command printed, or its error if it is expected to fail."""
    printed, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(printed), redirect_stderr(errors), pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    assert ended.value.code == status, printed.getvalue() + errors.getvalue()
    return (errors.getvalue() if status else "") + printed.getvalue()
