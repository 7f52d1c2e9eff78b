"""`tvmflow export`: a folder that runs with TVM's runtime alone."""

import dataclasses
import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from tvmflow.config.options import parse_options
from tvmflow.domain.model_jobs import Compiled, WriteCases
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.faults import result_of
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.execution.temporary import temporary_folder
from tvmflow.files import filling, require_unused
from tvmflow.registry import flavor
from tvmflow.registry.compiled_folder import compiled_folder
from tvmflow.registry.download import Stored, fetched, locate
from tvmflow.registry.standalone.folder import standalone_files
from tvmflow.runtime import IncompatibleModelError, Manifest, guard

EXAMPLE_FILE, LOADER, CASES_FILE = "example.py", "tvmflow_runtime", "cases.bin"


def export(
    address: str,
    destination: Path,
    *,
    standalone: bool = False,
    runtime: Sequence[Path] = (),
    data: str | None = None,
) -> tuple[Stored, Manifest]:
    """The model may be for another machine, so only its checksums are checked."""
    if (runtime or data) and not standalone:
        raise InputError(
            f"{'--runtime' if runtime else '--data'} is for a standalone export. Add --standalone."
        )
    samples = str(parse_options({"data": data}, [Path.cwd()]).get("data", ""))
    require_unused(destination)
    stored = locate(address)
    try:
        with compiled_folder(stored) as (compiled, state):
            manifest = dataclasses.replace(Manifest.read(compiled), state=state)
            if problem := guard.damage(manifest, compiled):
                raise MachineError(f"The model is damaged: {problem}. Rebuild it with `tvmflow rebuild`.")
            added = standalone_files(manifest, compiled, stored.uri, runtime) if standalone else {}
            with filling(destination):
                _write(manifest, compiled, destination)
                for name, content in added.items():
                    (destination / name).parent.mkdir(parents=True, exist_ok=True)
                    (destination / name).write_bytes(content)
                if standalone:
                    _write_cases(stored, destination, samples)
    except IncompatibleModelError as error:
        raise MachineError(str(error)) from None
    return stored, manifest


def _write_cases(stored: Stored, destination: Path, data: str) -> None:
    from tvmflow.registry.stored_source import stored_model  # It imports ONNX, which takes a second.

    with fetched(stored) as root, temporary_folder() as temporary:
        provenance = flavor.read_provenance(root)
        job = WriteCases(
            compiled=Compiled(destination, provenance.library),
            model=stored_model(provenance, root, temporary, data),
            environment=provenance.environment,
            file=destination.resolve() / CASES_FILE,
        )
        with LocalExecutor(temporary=temporary) as executor:
            result_of(executor.run(job), "Running the reference")


def _write(manifest: Manifest, compiled: Path, destination: Path) -> None:
    for name in manifest.files:
        shutil.copyfile(compiled / name, destination / name)
    manifest.write(destination)
    flavor.copy_runtime(destination, LOADER)
    example = resources.files("tvmflow.registry").joinpath("export_example.py")
    (destination / EXAMPLE_FILE).write_bytes(example.read_bytes())
    requirements = "\n".join(flavor.runtime_requirements(manifest)) + "\n"
    (destination / "requirements.txt").write_text(requirements, encoding="utf-8")
