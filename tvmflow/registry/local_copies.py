"""A finished run's large files at home. The store has them too, so they go, and come back for a resume."""

import shutil
from contextlib import suppress
from pathlib import Path

from tvmflow import models
from tvmflow.domain.model import ModelFiles
from tvmflow.errors import InputError, TvmflowError
from tvmflow.files import replacing
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.state import RunState
from tvmflow.models.saved import PYTHON_FILE
from tvmflow.registry import flavor
from tvmflow.registry.download import fetched, locate
from tvmflow.runtime.manifest import PROVENANCE_FILE
from tvmflow.tracking import results


def source_files(model: ModelFiles) -> dict[str, Path]:
    """Return the source's files by their paths in a stored model."""
    if model.function:
        sources = {PYTHON_FILE: model.source, model.prepared.name: model.prepared}
    else:
        # Very large models keep their weights in a file beside the graph.
        sources = {path.name: path for path in model.original.parent.glob(f"{model.original.name}*")}
    return {f"{flavor.SOURCE}/{name}": path for name, path in sources.items() if path.exists()}


def spare_files(folder: RunFolder, state: RunState, is_stored: bool) -> list[Path]:
    """Return what a run can do without, once it has ended by itself and the store has all of it.

    If its model `is_stored`, that holds the source. Private samples are nowhere else, so they stay.
    """
    if not (folder.synced.exists() and state.end and state.end.exit_status in (0, 1)):
        return []
    spare = [folder.compiled, folder.module, folder.scratch]
    # The script that reproduces a failure of the whole model reads its files.
    if not any(attempt.failure and attempt.failure.script for attempt in state.graph_attempts):
        spare += models.derived_files(folder.model)
        with suppress(InputError):
            spare += _stored_too(models.saved_files(folder.model, whole=False)) if is_stored else []
    return [path for path in spare if path.exists()]


def slim(folder: RunFolder, state: RunState) -> None:
    """For a run that has just ended."""
    for path in spare_files(folder, state, is_stored=state.registration is not None):
        remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def restore(folder: RunFolder, state: RunState) -> None:
    """Bring the run's source back from its stored model. Without that, a resume needs the original."""
    if not (state.start and state.registration and folder.model.is_dir()):
        return
    with suppress(TvmflowError, OSError):
        if address := results.stored_address(state.start.run_id, state.registration):
            with fetched(locate(address), PROVENANCE_FILE, flavor.SOURCE) as root:
                for path in (path for path in (root / flavor.SOURCE).rglob("*") if path.is_file()):
                    if not (own := folder.model / path.relative_to(root / flavor.SOURCE)).exists():
                        with replacing(own) as draft:
                            shutil.copyfile(path, draft)


def _stored_too(model: ModelFiles) -> list[Path]:
    """What a Python function returned is all that a kernel's run keeps, apart from its small source."""
    sources = [model.prepared] if model.function else list(source_files(model).values())
    return [*sources, *filter(None, [None if model.private else model.samples])]
