"""`tvmflow export`: a folder that runs with TVM's runtime alone."""

import shutil
from importlib import resources
from pathlib import Path

from tvmflow.errors import MachineError
from tvmflow.runtime import IncompatibleModelError, Manifest, guard
from tvmflow.runtime.manifest import MANIFEST_FILE
from tvmflow.tracking import flavor
from tvmflow.tracking.registry_download import Stored, fetched, locate
from tvmflow.workflows.steps.new_folder import filling, require_unused

EXAMPLE_FILE = "example.py"


def export(address: str, destination: Path) -> tuple[Stored, Manifest]:
    """The model may be for another machine, so only its checksums are checked."""
    require_unused(destination)
    stored = locate(address)
    with fetched(stored, flavor.COMPILED) as folder:
        compiled = folder / flavor.COMPILED
        try:
            manifest = Manifest.read(compiled)
        except IncompatibleModelError as error:
            raise MachineError(str(error)) from None
        if problem := guard.damage(manifest, compiled):
            raise MachineError(f"The model is damaged: {problem}. Rebuild it with `tvmflow rebuild`.")
        with filling(destination) as partial:
            for name in filter(None, (manifest.library, manifest.weights, MANIFEST_FILE)):
                shutil.copyfile(compiled / name, partial / name)
            example = resources.files("tvmflow.workflows").joinpath("export_example.py")
            (partial / EXAMPLE_FILE).write_bytes(example.read_bytes())
            requirements = "\n".join(flavor.runtime_requirements(manifest)) + "\n"
            (partial / "requirements.txt").write_text(requirements, encoding="utf-8")
    return stored, manifest
