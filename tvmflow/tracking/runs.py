"""Finding runs by the names that people use, and reading their journals."""

import itertools
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from tvmflow.config.model_address import RegisteredModel, parse_model_address
from tvmflow.domain.frozen import Frozen
from tvmflow.errors import InputError, did_you_mean
from tvmflow.journal.file import Reader
from tvmflow.journal.folder import RunFolder
from tvmflow.report.history import History
from tvmflow.tracking import tags
from tvmflow.tracking.queries import NOT_FOUND, all_pages, get_run, repository
from tvmflow.tracking.store import reaching_store

TUNING_RUNS = f"tags.`{tags.FORMAT}` LIKE '%'"
NEWEST_FIRST = "attributes.start_time DESC"
SHORTEST_PREFIX = 4
RUN_ID = "[0-9a-f]{32}"
IDS_AT_ONCE = 200


class ListedRun(Frozen):
    """A row of `tvmflow runs --json`."""

    run_id: str
    name: str
    started: datetime
    ending: str
    model: str | None
    function: str | None
    """Of a Python source, with its arguments."""
    target: str | None
    latency_ms: float | None
    speedup: float | None
    trials: int
    model_uri: str | None


def list_runs(model: str | None, experiment: str | None, limit: int) -> list[ListedRun]:
    with reaching_store() as client:
        return list(map(_listed, tuning_runs(client, model, experiment, limit)))


def tuning_runs(
    client: MlflowClient, model: str | None, experiment: str | None, limit: int | None = None
) -> list[Run]:
    """Return the newest first. `model` is a source's name or a registered one."""
    experiments = experiment_ids(client, experiment)

    def where(*conditions: str) -> Iterable[Run]:
        if limit:
            return search(client, experiments, [TUNING_RUNS, *conditions], limit)
        query = " AND ".join([TUNING_RUNS, *conditions])
        return all_pages(client.search_runs, experiment_ids=experiments, filter_string=query)

    if not model:
        return list(where())
    like, wanted = f"ILIKE '{_pattern(model)}'", model.lower()
    found = {
        run.info.run_id: run
        for run in itertools.chain(where(f"tags.`{tags.MODEL}` {like}"), where(f"params.name {like}"))
        if wanted in (run.data.tags.get(tags.MODEL, "").lower(), run.data.params.get("name", "").lower())
    }
    others = [run_id for run_id in _runs_of_versions(client, model)[:limit] if run_id not in found]
    for start in range(0, len(others), IDS_AT_ONCE):
        listed = ", ".join(map(repr, others[start : start + IDS_AT_ONCE]))
        found |= {run.info.run_id: run for run in where(f"attributes.run_id IN ({listed})")}
    return sorted(found.values(), key=lambda run: -run.info.start_time)[:limit]


def _runs_of_versions(client: MlflowClient, name: str) -> list[str]:
    """Return those of the newest versions first."""
    try:
        versions = all_pages(client.search_model_versions, filter_string=f"name ILIKE '{_pattern(name)}'")
        own = sorted(
            (one for one in versions if one.name.lower() == name.lower()), key=lambda one: -int(one.version)
        )
    except MlflowException:  # A registry that can't be searched hides no run that its source's name finds.
        return []
    return [one.run_id for one in own if re.fullmatch(RUN_ID, one.run_id or "")]


def experiment_ids(client: MlflowClient, name: str | None = None) -> list[str]:
    """Without a name, return all."""
    experiments = {each.name: each.experiment_id for each in all_pages(client.search_experiments)}
    if name is not None and name not in experiments:
        raise InputError(f"This store has no experiment {name!r}.{did_you_mean(name, experiments)}")
    return list(experiments.values()) if name is None else [experiments[name]]


def search(
    client: MlflowClient,
    experiments: Sequence[str],
    conditions: Sequence[str],
    limit: int,
    order: str = NEWEST_FIRST,
) -> list[Run]:
    """Keep `limit` small: MLflow loads every metric of each run that it returns."""
    return list(
        client.search_runs(experiments, " AND ".join(conditions), max_results=limit, order_by=[order])
    )


def find_run(reference: str) -> str:
    """Return the id of the run with this id, unique prefix or name, or that made MODEL@ALIAS.

    The store may lack the run, if a version or this machine's journal has outlived it.
    """
    reference = reference.strip()
    with reaching_store() as client:
        is_id = re.fullmatch(RUN_ID, reference)
        if is_id and (get_run(client, reference) or RunFolder.of(reference).journal.exists()):
            return reference
        experiments = experiment_ids(client)
        matches = _by_name(client, experiments, reference) | _by_prefix(client, experiments, reference)
        if len(matches) > 1:
            listed = ", ".join(f"{run_id} ({name})" for run_id, name in list(matches.items())[:5])
            raise InputError(f"{reference!r} names several runs: {listed}. Give one's id.")
        if run_id := next(iter(matches), None) or _by_model(client, reference):
            return run_id
        names = [run.info.run_name for run in search(client, experiments, [TUNING_RUNS], 50)]
    raise InputError(
        f"This store has no run {reference!r}.{did_you_mean(reference, names)} Give a run's id, "
        f"{SHORTEST_PREFIX} or more of its first characters, its name, or MODEL@ALIAS. "
        "`tvmflow runs` lists the runs."
    )


@contextmanager
def journal_of(run_id: str) -> Iterator[Path]:
    """Give the run's journal: this machine's if the store has no later one, or else the store's."""
    local = RunFolder.of(run_id).journal
    with reaching_store() as client:
        run = get_run(client, run_id)
        files = repository(client, run.info.artifact_uri).list_artifacts() if run else []
    uploaded = next((file for file in files if file.path == local.name), None)
    if local.exists() and (uploaded is None or local.stat().st_size >= (uploaded.file_size or 0)):
        yield local
        return
    if run is None:
        raise InputError(
            f"The run {run_id} has been deleted, and `mlflow gc` has removed its journal. Only the machine "
            "that tuned it may still have a copy, for a week."
        )
    if uploaded is None and run.info.status == "RUNNING" and tags.FORMAT in run.data.tags:
        raise InputError(
            f"The run {run_id} hasn't uploaded its journal yet. Ask again in a minute. If it was killed, "
            f"run this on the machine that tuned it: tvmflow sync {run_id}"
        )
    if uploaded is None:
        raise InputError(
            f"The run {run_id} has no journal, here or among its artifacts. If it is a tvmflow run, "
            f"run this on the machine that tuned it: tvmflow sync {run_id}"
        )
    with tempfile.TemporaryDirectory(prefix="tvmflow-") as folder:
        with reaching_store() as client:
            path = download(client, run, local.name, folder)
        yield path


def name_of(run_id: str) -> str:
    with reaching_store() as client:
        run = get_run(client, run_id)
    return str(run.info.run_name) if run else f"{run_id[:8]} (not in the store)"


def history_of(run_id: str) -> History:
    with journal_of(run_id) as journal:
        return History.of(Reader(journal).new_entries())


def download(client: MlflowClient, run: Run, artifact: str, folder: str) -> Path:
    return Path(repository(client, run.info.artifact_uri).download_artifacts(artifact, folder))


def _listed(run: Run) -> ListedRun:
    metrics = {key: value for key, value in run.data.metrics.items() if not math.isnan(value)}
    return ListedRun(
        run_id=run.info.run_id,
        name=run.info.run_name,
        started=datetime.fromtimestamp(run.info.start_time / 1e3, UTC),
        ending=run.data.tags.get(tags.ENDING, "running"),
        model=run.data.tags.get(tags.MODEL),
        function=run.data.tags.get(tags.FUNCTION),
        target=run.data.tags.get(tags.TARGET),
        latency_ms=metrics.get("latency_ms"),
        speedup=metrics.get("speedup"),
        trials=int(metrics.get("trials/total", 0)),
        model_uri=run.data.tags.get(tags.MODEL_URI),
    )


def _pattern(name: str) -> str:
    """The query language has no escapes, so a wildcard stands for anything unusual. Check what it finds."""
    return re.sub(r"[^A-Za-z0-9 .=-]", "_", name)


def _by_name(client: MlflowClient, experiments: Sequence[str], name: str) -> dict[str, str]:
    runs = search(client, experiments, [f"attributes.run_name LIKE '{_pattern(name)}'"], 100)
    return {run.info.run_id: name for run in runs if run.info.run_name == name}


def _by_prefix(client: MlflowClient, experiments: Sequence[str], prefix: str) -> dict[str, str]:
    if not re.fullmatch(f"[0-9a-f]{{{SHORTEST_PREFIX},31}}", prefix):
        return {}
    runs = search(client, experiments, [f"attributes.run_id LIKE '{prefix}%'"], 10)
    return {run.info.run_id: run.info.run_name for run in runs if tags.RETRY not in run.data.tags}


def _by_model(client: MlflowClient, reference: str) -> str | None:
    named = parse_model_address(reference)
    if not isinstance(named, RegisteredModel) or not (named.alias or (named.version or "").isdecimal()):
        return None
    try:
        found = (
            client.get_model_version_by_alias(named.name, named.alias)
            if named.alias
            else client.get_model_version(named.name, named.version)
        )
    except MlflowException as error:
        if error.error_code not in NOT_FOUND:
            raise
        raise InputError(f"The registry has no {reference!r}: {error.message}") from None
    if not found.run_id:
        raise InputError(f"{reference!r} is version {found.version}, which no run made. Name a run instead.")
    return str(found.run_id)
