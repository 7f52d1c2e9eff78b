"""`tune_model` without a store or a terminal around it."""

from concurrent.futures import Future

from tvmflow.config.settings import Settings
from tvmflow.domain.model import ModelInfo
from tvmflow.execution.executor import Executor
from tvmflow.execution.wire import fault_of
from tvmflow.journal import events
from tvmflow.journal.file import Journal, Reader
from tvmflow.journal.folder import RunFolder
from tvmflow.tuner import tune_model


def settings_of(**options):
    return Settings(**{"model": "net", "time": None, "layout": "channels_last"} | options)


def tune(root, executor, files, environment, *, earlier=(), cures=None, listener=None, **options):
    """Start the run in `root`, or resume it, and return its state."""
    folder = RunFolder(root)
    with Journal(folder.journal) as journal:
        if journal.state.start:
            journal.append(events.RunResumed())
        else:
            model = ModelInfo(name="net", source="net", sha256="0", weights="none")
            start = {"run_id": "run", "settings": {}, "versions": {}}
            journal.append(events.RunStarted(model=model, environment=environment, **start))
        if listener:
            journal.subscribe(listener)
        tune_model(journal, executor, folder, files, environment, settings_of(**options), earlier, cures)
        return journal.state


def events_in(root, *kinds):
    entries = Reader(RunFolder(root).journal).new_entries()
    return [entry.event for entry in entries if isinstance(entry.event, kinds)]


def story(attempts):
    """Return the kinds of failure and the remedies of a task, in their order."""
    steps = (
        (each.retry and each.retry.remedy, each.failure and each.failure.kind.value) for each in attempts
    )
    return [step for pair in steps for step in pair if step]


class Immediate(Executor):
    """Does each job at once, in the test's own process."""

    def __init__(self, handle, slots=2):
        self.handle, self._slots = handle, slots

    def submit(self, job):
        future = Future()
        try:
            future.set_result(self.handle(job))
        except Exception as error:
            future.set_result(fault_of(error))
        return future

    def slots(self, lane):
        return self._slots

    def close(self):
        pass
