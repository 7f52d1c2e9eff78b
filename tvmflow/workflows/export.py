"""`tvmflow export`: a folder that runs with TVM's runtime alone."""

import dataclasses
import os
import shutil
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from tvmflow.config.options import parse_options
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.model_jobs import Compiled, WriteCases
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.faults import result_of
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.execution.temporary import temporary_folder
from tvmflow.files import filling, require_unused
from tvmflow.registry import flavor
from tvmflow.registry.compiled_folder import compiled_folder
from tvmflow.registry.download import Stored, fetched, locate, origin_of
from tvmflow.registry.standalone.folder import standalone_files
from tvmflow.runtime import IncompatibleModelError, Manifest, guard
from tvmflow.runtime.origin import Origin
from tvmflow.workflows.objects import ModelUri, address_of, as_files

EXAMPLE_FILE, LOADER, CASES_FILE = "example.py", "tvmflow_runtime", "cases.bin"


class Exported(Frozen):
    folder: Path
    model_uri: str
    target: str
    architecture: str
    state: str
    seeded: bool
    origin: Origin


def export(
    model_uri: ModelUri,
    folder: str | os.PathLike[str],
    *,
    standalone: bool = False,
    runtime: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    data: object = None,
) -> Exported:
    """Write a model's library, its loader and an example to a new or an empty folder.

    The model may be for another machine, so only its checksums are checked. A `standalone` export needs no
    Python: `runtime` names TVM's wheels for another platform, and `data` the inputs of its check.
    """
    wheels = [
        Path(one).expanduser() for one in ([runtime] if isinstance(runtime, str | os.PathLike) else runtime)
    ]
    if (wheels or data is not None) and not standalone:
        raise InputError(
            f"{'--runtime' if wheels else '--data'} is for a standalone export. Add --standalone."
        )
    require_unused(destination := Path(folder).expanduser())
    stored = locate(address_of(model_uri))
    try:
        with as_files({"data": data}) as given, compiled_folder(stored) as (compiled, state):
            samples = str(parse_options(given, [Path.cwd()]).get("data", ""))
            manifest = dataclasses.replace(
                Manifest.read(compiled), state=state, origin=origin_of(stored, compiled)
            )
            if problem := guard.damage(manifest, compiled):
                raise MachineError(f"The model is damaged: {problem}. Rebuild it with `tvmflow rebuild`.")
            added = standalone_files(manifest, compiled, stored.uri, wheels) if standalone else {}
            with filling(destination):
                _write(manifest, compiled, destination)
                for name, content in added.items():
                    (destination / name).parent.mkdir(parents=True, exist_ok=True)
                    (destination / name).write_bytes(content)
                if standalone:
                    _write_cases(stored, destination, samples)
    except IncompatibleModelError as error:
        raise MachineError(str(error)) from None
    return Exported(
        folder=destination,
        model_uri=stored.uri,
        target=manifest.target_name,
        architecture=manifest.architecture,
        state=state,
        seeded=manifest.seeded,
        origin=manifest.origin,
    )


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
