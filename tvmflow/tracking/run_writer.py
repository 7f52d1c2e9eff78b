"""One journal, written into one MLflow run. Every step can be repeated, so an outage loses nothing."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, Run, RunTag

from tvmflow.config.secrets import redact
from tvmflow.domain.model import ModelInfo
from tvmflow.errors import MachineError
from tvmflow.journal.file import Reader
from tvmflow.journal.folder import RunFolder
from tvmflow.report import verdict
from tvmflow.report.description import SIGNATURE
from tvmflow.report.history import History
from tvmflow.report.text import shorten
from tvmflow.tracking import artifacts, datasets, results, reuse, tags
from tvmflow.tracking.metrics import new_metrics
from tvmflow.tracking.retries import RetryRuns

METRICS_PER_CALL = 1000
STATUSES = {"running": "RUNNING", "finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class RunWriter:
    def __init__(
        self, run_id: str, folder: RunFolder, owns_run: bool, on_progress: Callable[[], None]
    ) -> None:
        self.history = History()
        self._run_id = run_id
        self._folder = folder
        self._owns_run = owns_run
        self._on_progress = on_progress
        self._reader = Reader(folder.journal)
        self._retries: RetryRuns | None = None
        self._described = False
        self._params: dict[str, str] = {}
        self._tags: dict[str, str] = {}
        self._metrics: dict[str, float] = {}
        self._status = ""

    def read(self) -> None:
        if self._folder.journal.exists():
            for entry in self._reader.new_entries():
                self.history.apply(entry)
                self._on_progress()

    @property
    def behind(self) -> bool:
        return self._retries is None or self._stored_entries < self.history.entries

    def push(self, client: MlflowClient) -> None:
        """Send the params, tags, metrics and child runs that the store lacks."""
        state = self.history.state
        if self._retries is None:
            run = client.get_run(self._run_id)
            self._remember(run)
            self._retries = RetryRuns(self._run_id, run.info.experiment_id)
        if state.start and not self._described:
            self._push_settings(client, state.start.settings)
            client.log_inputs(self._run_id, [_as_input(state.start.model)])
            self._described = True
        if state.end is None:
            self.push_status(client)
        metrics = new_metrics(self.history, self._stored_entries, self._metrics)
        for start in range(0, len(metrics), METRICS_PER_CALL):
            client.log_batch(self._run_id, metrics=metrics[start : start + METRICS_PER_CALL])
            self._on_progress()
        self._metrics |= {metric.key: metric.value for metric in metrics}
        for _ in self._retries.push(client, state):
            self._on_progress()
        wanted = tags.run_tags(state) | {tags.JOURNAL_ENTRIES: str(self.history.entries)}
        if self._has_users_description(client):
            del wanted[tags.DESCRIPTION]
        self._push_tags(client, wanted)

    def push_status(self, client: MlflowClient) -> None:
        state = self.history.state
        status = STATUSES[verdict.ending(state)]
        if not self._owns_run or status == self._status:
            return
        if state.end:
            client.set_terminated(self._run_id, status, round(1e3 * (state.last_time or 0)))
        else:
            client.update_run(self._run_id, status=status)
        self._status = status

    def link_metrics(self, client: MlflowClient) -> None:
        results.link_metrics(client, self._run_id, self.history.state)

    def upload_essentials(self, client: MlflowClient) -> None:
        state = self.history.state
        if self.history.entries:
            offset = self._reader.offset
            self._upload(client, lambda to: artifacts.write_essentials(state, self._folder, offset, to))
            self._push_tags(client, reuse.search_tags(state))

    def upload_account(self, client: MlflowClient) -> None:
        self._upload(client, lambda to: artifacts.write_account(self.history, to))
        # Read afresh: a user's script may have logged tables of its own.
        known = json.loads(client.get_run(self._run_id).data.tags.get(tags.TABLES, "[]"))
        ours = [{"path": name, "type": "table"} for name in artifacts.TABLES]
        self._push_tags(client, {tags.TABLES: json.dumps(known + [t for t in ours if t not in known])})

    def upload_sources(self, client: MlflowClient) -> None:
        self._upload(client, lambda to: artifacts.write_sources(self.history.state, to))

    @property
    def _stored_entries(self) -> int:
        told = self._tags.get(tags.JOURNAL_ENTRIES, "")
        return int(told) if told.isdecimal() else 0

    def _remember(self, run: Run) -> None:
        self._params, self._tags, self._metrics = run.data.params, run.data.tags, run.data.metrics
        self._status = run.info.status if run.info.status == "RUNNING" else ""

    def _push_settings(self, client: MlflowClient, settings: Mapping[str, object]) -> None:
        # In a run that is the user's, a plain name could collide with a param that they log later.
        prefix = "" if self._owns_run else "tvmflow."
        params = {prefix + name: value for name, value in tags.as_params(settings).items()}
        client.log_batch(self._run_id, params=[Param(*p) for p in params.items() if p[0] not in self._params])

    def _has_users_description(self, client: MlflowClient) -> bool:
        if self._owns_run and tags.FORMAT not in self._tags:
            return False
        known = self._tags if self._owns_run else client.get_run(self._run_id).data.tags
        return SIGNATURE not in (known.get(tags.DESCRIPTION) or SIGNATURE)

    def _push_tags(self, client: MlflowClient, wanted: dict[str, str]) -> None:
        changed = {key: value for key, value in wanted.items() if self._tags.get(key) != value}
        client.log_batch(self._run_id, tags=[RunTag(*item) for item in changed.items()])
        self._tags |= changed

    def _upload(self, client: MlflowClient, write: Callable[[Path], None]) -> None:
        with tempfile.TemporaryDirectory(prefix="tvmflow-", ignore_cleanup_errors=True) as name:
            root = Path(name)
            try:
                write(root)
            except Exception as error:  # Not the store's fault, which the caller would take it for.
                raise MachineError(
                    f"The run's artifacts couldn't be written in {root}: {error!r}."
                ) from error
            for file in sorted(path for path in root.rglob("*") if path.is_file()):
                parent = file.parent.relative_to(root).as_posix()
                self._on_progress()
                client.log_artifact(self._run_id, str(file), None if parent == "." else parent)


def _as_input(model: ModelInfo) -> DatasetInput:
    """The source model as the run's dataset, which lets the UI find all runs of the same model."""
    dataset = Dataset(
        name=shorten(model.name, 200),
        digest=model.sha256[:8] or "unknown",
        source_type="local",
        source=json.dumps({"uri": redact(model.source)}),
        profile=model.model_dump_json(include={"weights", "parameters", "inputs", "outputs", "sha256"}),
    )
    return DatasetInput(dataset, [InputTag(datasets.CONTEXT, "tuning")])
