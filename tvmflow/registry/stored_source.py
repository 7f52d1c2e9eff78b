"""The source that a stored model keeps, as `tune` would be given it."""

import shutil
from pathlib import Path

from tvmflow import models
from tvmflow.config.settings import Settings
from tvmflow.domain.failure import Fault
from tvmflow.domain.model import RETURNED_FILE, ModelFiles
from tvmflow.domain.model_jobs import Given, HashModule
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import InputError, MachineError
from tvmflow.execution.faults import result_of
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.models.sample_set import FOR_TUNING, FOR_VERIFYING, Limit
from tvmflow.models.saved import PYTHON_FILE
from tvmflow.python_address import python_address
from tvmflow.registry import flavor


def source_options(provenance: Provenance, folder: Path, temporary: Path, data: str) -> dict[str, object]:
    """Return the options of `tune` that give the stored model in `folder`. `data` replaces its samples."""
    path = folder / flavor.SOURCE / Path(provenance.source or "").name
    if not path.is_file():
        raise MachineError(f"The model is damaged: its source {path} is missing. Tune the original again.")
    options: dict[str, object] = {**provenance.settings}
    if data:
        options["data"] = data
    elif provenance.samples == "unusable":
        raise InputError(
            "Generated samples can't drive this model, and those that it was tuned with weren't stored. "
            "Pass them with --data FILE.npz."
        )
    elif provenance.samples != "generated" and (folder / flavor.SAMPLES_FILE).exists():
        # Those of the first release may be a user's records, and aren't copied into another version.
        stored = flavor.SAMPLE_SET if (folder / flavor.SAMPLE_SET).is_dir() else flavor.SAMPLES_FILE
        options |= {"data": str(folder / stored), "store_data": provenance.samples == "given"}
    if provenance.accuracy and provenance.accuracy.measure:
        options["error"] = f"{folder / flavor.ERROR_FILE}:{provenance.accuracy.measure}"
    if provenance.reference:
        options["reference"] = f"{folder / flavor.REFERENCE_FILE}:{provenance.reference}"
    if provenance.model.arguments:
        options["arg"] = provenance.model.arguments
    if (budget := provenance.build_plan.max_error) is not None:
        options["max_error"] = budget
    if provenance.function:
        path = _returned_module(provenance, path, temporary)
    elif provenance.samples is None and models.is_repaired_copy(path, provenance.model.sha256):
        raise InputError(
            "This version holds the repaired model in place of its original, whose opset ONNX Runtime can't "
            "run. So nothing can check the repairs. Tune the original file again."
        )
    return options | {"model": str(path)}


def stored_model(provenance: Provenance, folder: Path, temporary: Path, data: str = "") -> ModelFiles | Given:
    """Return what the stored model in `folder` is checked against."""
    return stored_model_and_notices(provenance, folder, temporary, data, FOR_TUNING)[0]


def stored_model_and_notices(
    provenance: Provenance, folder: Path, temporary: Path, data: str, limit: Limit = FOR_VERIFYING
) -> tuple[ModelFiles | Given, list[str]]:
    """The notices are those about `data`."""
    if provenance.source:
        # No value that this check finds goes into the store, so the terminal may show them.
        options = source_options(provenance, folder, temporary, data) | {"store_data": True}
        settings = Settings.model_validate(options)
        loaded = models.load(settings, lambda: provenance.environment.on_gpu, provenance.build_plan, limit)
        return loaded.save(temporary / "model"), [
            text for text in loaded.notices if data and "--data" in text
        ]
    if data:
        raise InputError("This model holds no source, so nothing says what it should give for --data.")
    if not (folder / flavor.OUTPUTS_FILE).exists():
        raise InputError(
            "This model was saved with neither a source nor expected outputs, so there is nothing to check "
            "it against. Save it again with expected_output."
        )
    return Given(folder / flavor.SAMPLES_FILE, folder / flavor.OUTPUTS_FILE), []


def _returned_module(provenance: Provenance, source: Path, temporary: Path) -> Path:
    """Return the file of what the function gave. For a version that lacks it, the function is run."""
    stored = source.with_name(RETURNED_FILE)
    if stored.exists() and models.module_hash(stored) == provenance.library.module_hash:
        return stored
    # A Python file runs best where it lies, beside the modules and data that it reads.
    address = python_address(provenance.model.source)
    original = Path(address.file) if address else source
    unchanged = original.is_file() and original.read_bytes() == source.read_bytes()
    shutil.copyfile(source, temporary / PYTHON_FILE)
    files = ModelFiles(
        original if unchanged else source, temporary / RETURNED_FILE, None, provenance.function
    )
    with LocalExecutor(temporary=temporary) as executor:
        found = executor.run(HashModule(model=files))
    if isinstance(found, Fault) and found.exit_status == InputError.exit_status:
        problem = f"no longer runs ({found.message})"
    elif result_of(found, "Running the source") != provenance.library.module_hash:
        problem = "now gives another module or other weights"
    else:
        return files.prepared
    raise InputError(
        f"This version's source, {provenance.model.source}, {problem}. Nothing was changed. "
        "Put back the files that it reads, and the TVM release that it ran on, or tune it as a new model."
    )
