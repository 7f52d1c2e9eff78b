"""`tvmflow.autolog`: tracks the tuning that a user's own MetaSchedule script does."""

import hashlib
import inspect
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow.utils.autologging_utils import autologging_integration, safe_patch
from tvm.s_tir import meta_schedule as ms

from tvmflow.compiler.external.tuning import Outcome, Tuning
from tvmflow.compiler.intrinsics import import_intrinsics
from tvmflow.config.secrets import redact, redact_error
from tvmflow.domain.model import ModelInfo
from tvmflow.external.autolog.runs import SOURCE
from tvmflow.external.autolog.watch import Watch
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.start import library_versions
from tvmflow.resolver.diagnosis import headline
from tvmflow.tracking import links, opening, store, tags
from tvmflow.tracking.background_sync import BackgroundSync

INTEGRATION = "tvmflow"

log = logging.getLogger("tvmflow")


@autologging_integration(INTEGRATION)  # type: ignore[untyped-decorator]
def autolog(resolve: bool = False, disable: bool = False, silent: bool = False) -> None:
    """Log the tasks, trials, failures and records of all MetaSchedule tuning in this process to MLflow.

    Each tuning call goes into the active run, or else into a new one. A fault in the logging is a warning.

    resolve: retry the tasks that end with no valid record, and add what works to the script's database.
    disable: stop logging.
    silent: print neither the run's address nor warnings.
    """
    signature = inspect.signature(ms.TaskScheduler.tune)

    def tune(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        named = dict(signature.bind(*arguments, **keywords).arguments)
        scheduler = named.pop("self")
        with _Call(resolve, silent) as call:
            call.begin(scheduler, named)
            original(scheduler, **named)
            call.conclude()

    def make_context(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        import_intrinsics()
        original(*arguments, **keywords)

    safe_patch(INTEGRATION, ms.TuneContext, "__init__", make_context)
    # Every way to tune ends here, the passes that call back from C++ included.
    safe_patch(INTEGRATION, ms.TaskScheduler, "tune", tune)


class _Call(ExitStack):
    """One tuning call. Only what the script's own tuning raises gets out of it."""

    def __init__(self, resolve: bool, silent: bool) -> None:
        super().__init__()
        self._resolve, self._silent = resolve, silent
        self._watch: Watch | None = None

    def begin(self, scheduler: ms.TaskScheduler, named: dict[str, Any]) -> None:
        with self._guarded("This tuning isn't tracked"):
            tuning = Tuning(scheduler, named)
            model = _script_as_model(tuning)
            journal = self._open_journal(model)
            journal.append(
                events.RunStarted(
                    run_id=journal.path.parent.name,
                    settings={"source": SOURCE, "resolve": self._resolve, **tuning.settings},
                    model=model,
                    environment=tuning.environment,
                    versions=library_versions(tuning.environment),
                )
            )
            self.enter_context(self._ending_recorded(journal))
            watch = Watch(journal, tuning)
            watch.begin()
            self._watch = watch
            named |= tuning.listening(self._add)

    def conclude(self) -> None:
        with self._guarded("The failed tasks weren't all diagnosed"):
            for task in self._watch.conclude(self._resolve) if self._watch else ():
                failure = task.attempts[-1].failure
                advice = "" if self._resolve else "\ntvmflow.autolog(resolve=True) retries such tasks."
                self._warn(f"{task.task.key} has no valid record. {failure.cause if failure else ''}{advice}")

    def _add(self, index: int, outcomes: Iterator[Outcome]) -> None:
        with self._guarded("A batch of trials wasn't tracked"):
            if self._watch:
                self._watch.add(index, outcomes)

    def _open_journal(self, model: ModelInfo) -> Journal:
        """Without a store the journal is a temporary one, so that failed tasks are still retried."""
        with self._guarded("This tuning isn't tracked"):
            run_id, owns_run = self.enter_context(self._run(model))
            folder = RunFolder.of(run_id)
            journal = self.enter_context(Journal(folder.journal))
            syncing = BackgroundSync(run_id, folder, owns_run)
            self.callback(lambda: self._warn(syncing.problem) if syncing.problem else None)
            self.enter_context(syncing)
            if not self._silent:
                print(
                    f"tvmflow: this tuning is tracked at {links.run_link(run_id)}",
                    file=sys.stderr,
                    flush=True,
                )
            return journal
        temporary = self.enter_context(tempfile.TemporaryDirectory(prefix="tvmflow-"))
        return self.enter_context(Journal(RunFolder(Path(temporary)).journal))

    @contextmanager
    def _run(self, model: ModelInfo) -> Iterator[tuple[str, bool]]:
        """Give a run's id, and whether it is new. A run holds one tuning; later ones are its children."""
        active = mlflow.active_run()
        if active:
            with store.reaching_store() as client:
                known = client.get_run(active.info.run_id).data.tags
                is_free = not known.keys() & {tags.TUNED_BY, tags.FORMAT}
                if is_free:
                    client.set_tag(active.info.run_id, tags.TUNED_BY, SOURCE)
            if is_free:
                yield active.info.run_id, False
                return
        run_id = opening.start_run(model.name, run_tags={tags.TUNED_BY: SOURCE})
        # Made active, so that what the script's callbacks log goes to the same run.
        mlflow.start_run(run_id, nested=active is not None)
        status = "FAILED"
        try:
            yield run_id, True
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            with self._guarded("The run wasn't ended"):
                mlflow.end_run(status)

    @contextmanager
    def _ending_recorded(self, journal: Journal) -> Iterator[None]:
        ended = events.RunEnded(exit_status=0)
        try:
            yield
        except BaseException as error:
            message = (
                f"The script's tuning raised {type(error).__name__}: {headline(redact_error(str(error)))}"
            )
            ended = events.RunEnded(exit_status=1, message=message.removesuffix(": "))
            raise
        finally:
            with self._guarded("The run's ending wasn't tracked"):
                journal.append(ended)

    @contextmanager
    def _guarded(self, loss: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.debug("%s", loss, exc_info=True)
            self._warn(f"{loss}: {headline(redact_error(str(error))) or type(error).__name__}")

    def _warn(self, text: str) -> None:
        if not self._silent:
            log.warning("tvmflow: %s", redact(text))


def _script_as_model(tuning: Tuning) -> ModelInfo:
    """The model itself never passes through the task scheduler, so its kernels stand for it."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    kernels = sorted((task.variants[0].workloads[0].hash, task.calls) for task in tuning.tasks)
    return ModelInfo(
        name=Path(script).stem if script else "script",
        source=str(Path(script).absolute()) if script else "an interactive session",
        sha256=hashlib.sha256(repr(kernels).encode()).hexdigest(),
        weights="none",
    )
