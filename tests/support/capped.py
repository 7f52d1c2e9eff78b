"""Runs what might take all of the machine's memory or time in a process that can't."""

import subprocess
import sys
import textwrap

PROGRAM = """
import resource, psutil
from tvmflow.errors import TvmflowError
{imports}
cap = psutil.Process().memory_info().vms + {megabytes} * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for given in {cases!r}:
    try:
{statement}
        print("accepted")
    except TvmflowError as error:
        print(type(error).__name__, str(error).replace("\\n", " "))
"""


def outcomes(imports, statement, cases, megabytes=200):
    """Run the statement with each case as `given`, and return for each its error, or "accepted"."""
    program = PROGRAM.format(
        imports=imports,
        statement=textwrap.indent(statement, " " * 8),
        cases=list(map(str, cases)),
        megabytes=megabytes,
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.splitlines()
