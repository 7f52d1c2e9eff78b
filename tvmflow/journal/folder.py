"""Where a run keeps its files on the machine that tunes."""

from dataclasses import dataclass
from pathlib import Path

from tvmflow.errors import MachineError
from tvmflow.journal.home import home


def unwritable(path: Path, error: OSError) -> MachineError:
    return MachineError(
        f"Can't write {path}: {error.strerror or error}. "
        "Free some space there, or set TVMFLOW_HOME to a folder that you can write."
    )


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @classmethod
    def of(cls, run_id: str) -> "RunFolder":
        return cls(home() / "runs" / run_id)

    @property
    def journal(self) -> Path:
        return self.root / "journal.jsonl"

    @property
    def sweep(self) -> Path:
        """What a sweep's parent run has in place of a journal."""
        return self.root / "sweep-progress.json"

    @property
    def model(self) -> Path:
        """The source model and its sample inputs."""
        return self.root / "model"

    @property
    def records(self) -> Path:
        return self.root / "records"

    @property
    def module(self) -> Path:
        """The unscheduled module that the records apply to."""
        return self.records / "module.json"

    @property
    def compiled(self) -> Path:
        return self.root / "compiled"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    @property
    def synced(self) -> Path:
        """Exists once the store holds all that the journal says."""
        return self.root / "synced"
