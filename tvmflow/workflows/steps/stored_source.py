"""The source that a stored model keeps, as `tune` would be given it."""

from pathlib import Path

from tvmflow.domain.provenance import Provenance
from tvmflow.errors import MachineError
from tvmflow.tracking import flavor


def source_options(provenance: Provenance, folder: Path) -> dict[str, str]:
    """Return the options `model` and `data` for the stored model in `folder`."""
    path = folder / flavor.SOURCE / Path(provenance.source or "").name
    if not path.is_file():
        raise MachineError(f"The model is damaged: its source {path} is missing. Tune the original again.")
    options = {"model": str(path)}
    if provenance.function:
        # A Python file runs best where it lies, beside the modules and data that it reads.
        original = Path(provenance.model.source.rpartition(":")[0])
        unchanged = original.is_file() and original.read_bytes() == path.read_bytes()
        options["model"] = f"{original if unchanged else path}:{provenance.function}"
    if (folder / flavor.SAMPLES_FILE).exists():
        options["data"] = str(folder / flavor.SAMPLES_FILE)
    return options
