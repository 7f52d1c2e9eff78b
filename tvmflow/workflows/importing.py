"""`tvmflow import`: turns a work folder, a tuning log or a pasted console into runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmflow import __version__
from tvmflow.config.options import parse_options
from tvmflow.config.secrets import redact
from tvmflow.config.settings import Settings
from tvmflow.domain.model import ModelInfo
from tvmflow.domain.summary import Summary
from tvmflow.external import log_import
from tvmflow.external.log_import.pairing import pair_tasks
from tvmflow.external.log_import.past_journal import entries_of, notices_of
from tvmflow.files import write_atomically
from tvmflow.journal import events
from tvmflow.journal.file import read_state
from tvmflow.journal.folder import RunFolder, unwritable
from tvmflow.journal.state import RunState
from tvmflow.journal.summary import summarise
from tvmflow.report.text import count
from tvmflow.tracking import new_store, opening, runs, store
from tvmflow.tracking.background_sync import catch_up
from tvmflow.tracking.tags import TUNED_BY

DIGEST_TAG = "tvmflow.import.digest"


@dataclass(frozen=True)
class Imported:
    state: RunState
    is_new: bool


def import_logs(
    path: str | os.PathLike[str],
    name: str | None = None,
    experiment: str | None = None,
    *,
    run_name: str | None = None,
    tags: Mapping[str, object] | Sequence[str] | None = None,
) -> list[Summary]:
    """Turn a work folder, a tuning log or a pasted console into runs: one for each target in it.

    Work that the store already has, in any encoding or place, gives its existing run.
    """
    options = {"experiment": experiment, "run_name": run_name, "tag": tags}
    return [summarise(each.state) for each in import_path(Path(path), name, options)]


def import_path(path: Path, name: str | None, options: Mapping[str, object]) -> list[Imported]:
    """`options` are those of `tune` that name a run."""
    path = path.expanduser().absolute()
    settings = Settings.model_validate({"model": str(path), **parse_options(options, ())})
    works = log_import.read(path)
    new_store.create_if_missing()
    return [_import_work(work, path, name, settings) for work in works]


def _import_work(work: log_import.PastWork, path: Path, name: str | None, settings: Settings) -> Imported:
    digest = work.digest
    with store.reaching_store() as client:
        found = runs.search(client, runs.experiment_ids(client), [f"tags.`{DIGEST_TAG}` = '{digest}'"], 1)
    if found and found[0].info.status == "FINISHED":
        with runs.journal_of(found[0].info.run_id) as journal:
            return Imported(read_state(journal), is_new=False)

    pairings, environment, unread = pair_tasks(work)
    notices = list(notices_of(work))
    if unread:
        notices.append(
            f"This TVM can't read {count(unread, 'workload')}, probably of another release. "
            "Their records are history only, and can't be reused."
        )
    place = path.resolve()
    model = ModelInfo(name=name or place.stem or "imported", source=str(path), sha256=digest, weights="none")
    run_tags = settings.tag | {TUNED_BY: work.source, DIGEST_TAG: digest}
    # Runs of one name can't be told apart by it.
    run_name = settings.run_name and settings.run_name + (f"-{work.rank + 1}" if work.rank else "")
    # An import that was cut short is completed in the run that it began.
    run_id = (
        found[0].info.run_id
        if found
        else opening.start_run(model.name, settings.experiment, None, run_name, run_tags)
    )
    start = events.RunStarted(
        run_id=run_id,
        settings={"source": work.source, "path": str(path), "target": "; ".join(work.targets) or None},
        model=model,
        environment=environment,
        versions={"tvmflow": __version__} | ({"tvm": work.tvm_version} if work.tvm_version else {}),
    )
    folder = RunFolder.of(run_id)
    lines = (redact(entry.model_dump_json()) + "\n" for entry in entries_of(start, work, pairings, notices))
    try:
        write_atomically(folder.journal, "".join(lines))
    except OSError as error:
        opening.fail_run(run_id, str(error))
        raise unwritable(folder.journal, error) from error
    catch_up(run_id, folder)
    return Imported(read_state(folder.journal), is_new=True)
