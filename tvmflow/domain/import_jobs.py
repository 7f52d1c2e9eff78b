"""The work that importing a MetaSchedule database needs TVM for."""

import hashlib
from dataclasses import dataclass

from tvmflow.domain.jobs import Job
from tvmflow.domain.task import Task, Workload


def script_digest(script: str) -> str:
    """Equal for a module as a log printed it and as TVM prints it now."""
    code = [line.strip() for line in script.splitlines() if not line.lstrip().startswith("#")]
    return hashlib.sha256("".join(code).encode()).hexdigest()


@dataclass(frozen=True)
class StoredKernel:
    task: Task
    script: str
    """The digest of its module's text."""
    listing: str | None
    """The job's trace, as Python."""


@dataclass(frozen=True, kw_only=True)
class ReadWorkload(Job[StoredKernel]):
    """Decode a database's workload. That of another TVM release may raise, or crash its worker."""

    workload: Workload
    names: dict[str, str]
    """MetaSchedule's task names, by the digest of each module's text."""
    trace: str | None
