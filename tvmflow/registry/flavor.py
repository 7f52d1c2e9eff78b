"""The `tvm` flavor: the folder that a compiled model is stored as."""

import dataclasses
import hashlib
import importlib
import json
import platform
import shutil
from dataclasses import dataclass, field
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import yaml
from mlflow.models import Model, ModelSignature
from pydantic import ValidationError

import tvmflow
from tvmflow.domain.model_jobs import Compiled
from tvmflow.domain.provenance import FORMAT_VERSION, Provenance
from tvmflow.errors import InputError, MachineError
from tvmflow.registry.signature import add_signature_and_example
from tvmflow.runtime import Manifest, cuda_toolkit, guard
from tvmflow.runtime.manifest import COMPILED, PROVENANCE_FILE, UNVERIFIED, VERIFIED

FLAVOR = "tvm"
SOURCE, RECORDS, CODE = "source", "records", "code"
SAMPLES_FILE = f"{SOURCE}/samples.npz"
SAMPLE_SET, ERROR_FILE = f"{SOURCE}/samples", f"{SOURCE}/error.py"
REFERENCE_FILE = f"{SOURCE}/reference.py"
OUTPUTS_FILE = f"{SOURCE}/outputs.npz"
"""What the samples should give, for a model that has no source."""


@dataclass(frozen=True)
class Package:
    """All that goes into a stored model."""

    provenance: Provenance
    compiled: Path
    """The folder that holds the library."""
    files: dict[str, Path] = field(default_factory=dict)
    """What is needed to check it or compile it again, by its path in the stored model."""


def write_model(package: Package, folder: Path, **identifiers: str | None) -> None:
    """`identifiers` are MLflow's for a logged model, such as `run_id`."""
    provenance = package.provenance
    manifest = _write_compiled(package, folder / COMPILED, identifiers.get("run_id"))
    for name, path in package.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    library = dataclasses.replace(provenance.library, file=manifest.file)
    stored = provenance.model_copy(update={"library": library})
    (folder / PROVENANCE_FILE).write_text(stored.model_dump_json(indent=2), encoding="utf-8")
    _write_environments(manifest, folder)

    model = Model(**identifiers, metadata=provenance.model.metadata or None)
    if convention := provenance.build_plan.convention:
        model.signature = convention.signature and ModelSignature.from_dict(convention.signature)
    else:
        add_signature_and_example(model, manifest, package.files.get(SAMPLES_FILE), folder)
    model.add_flavor(
        FLAVOR,
        format_version=manifest.format_version,
        tvmflow_version=tvmflow.__version__,
        data=COMPILED,
        sha256=manifest.sha256,
        weights=provenance.model.weights,
        **needs(provenance),
    )
    mlflow.pyfunc.add_to_model(
        model,
        loader_module=copy_runtime(folder / CODE),
        code=CODE,
        data=COMPILED,
        conda_env="conda.yaml",
        python_env="python_env.yaml",
        model_config={"threads": None},
    )
    model.model_size_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    model.save(folder / "MLmodel")


def read_provenance(folder: Path) -> Provenance:
    path = folder / PROVENANCE_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError("A newer tvmflow stored this model. Upgrade tvmflow to work with it.")
        return Provenance.model_validate(stored)
    except MachineError as error:  # Its library is of a later release.
        raise InputError(str(error)) from None
    except (OSError, ValidationError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise MachineError(f"The model is damaged: {path} can't be read. Tune its source again.") from error


def loader_of(folder: Path) -> Path:
    """Return the package through which MLflow loads a stored model."""
    loader = next(folder.glob(f"{CODE}/*/__init__.py"), None)
    if loader is None:
        raise MachineError(
            f"The model is damaged: {folder / CODE} has no loader. Rebuild it with `tvmflow rebuild`."
        )
    return loader.parent


def manifest_of(provenance: Provenance) -> Manifest:
    built = Compiled(Path(), provenance.library).manifest(provenance.environment)
    state = VERIFIED if provenance.verified else UNVERIFIED
    convention = provenance.build_plan.convention
    return dataclasses.replace(
        built,
        seeded=provenance.model.weights == "seeded",
        state=state,
        metadata=provenance.model.metadata,
        convention=convention.flavor if convention else None,
    )


def needs(provenance: Provenance) -> dict[str, Any]:
    """Return what a machine must offer, as plain data."""
    found = Compiled(Path(), provenance.library).needs(provenance.environment)
    return dataclasses.asdict(found) | {"cpu_features": list(found.cpu_features)}


def runtime_requirements(manifest: Manifest) -> list[str]:
    cuda = cuda_toolkit.REQUIREMENTS if manifest.cuda_compiler else cuda_toolkit.COMPILER_REQUIREMENTS
    return [
        f"apache-tvm=={manifest.tvm_version}",
        f"apache-tvm-ffi=={manifest.ffi_version}",
        *(f"{name}=={metadata.version(name)}" for name in ("numpy", "ml_dtypes")),
        *([f"onnxruntime=={importlib.import_module('onnxruntime').__version__}"] if manifest.parts else ()),
        *(cuda if manifest.kind == "cuda" else ()),
    ]


def _write_compiled(package: Package, folder: Path, run_id: str | None) -> Manifest:
    built = manifest_of(package.provenance)
    if problem := guard.damage(built, package.compiled):
        raise MachineError(f"The compiled model has changed since it was built: {problem}. Tune it again.")
    # The system's loader knows libraries by their path, and would reuse one that a newer model replaced.
    file = f"model-{built.sha256[:12]}{Path(built.file).suffix}"
    manifest = dataclasses.replace(built, file=file, origin=package.provenance.model.origin(run_id))
    folder.mkdir(parents=True)
    shutil.copyfile(package.compiled / built.file, folder / manifest.file)
    for name in manifest.files.keys() - {manifest.file}:
        shutil.copyfile(package.compiled / name, folder / name)
    manifest.write(folder)
    return manifest


def _write_environments(manifest: Manifest, folder: Path) -> None:
    requirements = [f"mlflow=={mlflow.__version__}", *runtime_requirements(manifest)]
    python = platform.python_version()
    conda = {
        "name": "mlflow-env",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": requirements}],
    }
    plain = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n", encoding="utf-8")
    for name, environment in (("conda.yaml", conda), ("python_env.yaml", plain)):
        (folder / name).write_text(yaml.safe_dump(environment, sort_keys=False), encoding="utf-8")


def copy_runtime(folder: Path, name: str | None = None) -> str:
    """By default it gets a name that no other version of it has, so that one process can load both."""
    files = resources.files("tvmflow.runtime").iterdir()
    sources = dict(sorted((file.name, file.read_bytes()) for file in files if file.name.endswith(".py")))
    name = name or f"tvmflow_runtime_{hashlib.sha256(repr(sources).encode()).hexdigest()[:12]}"
    (folder / name).mkdir(parents=True)
    for file_name, source in sources.items():
        (folder / name / file_name).write_bytes(source)
    return name
