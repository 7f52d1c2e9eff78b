"""Runs that have reached their release, without the cost of tuning."""

import shutil
from concurrent.futures import Future

import numpy as np

import tvmflow
from tvmflow.compiler.dispatch import handle
from tvmflow.config.settings import Settings
from tvmflow.domain.model_jobs import TimeModel
from tvmflow.domain.outcome import OutputCheck, Timing, Verification
from tvmflow.execution.executor import Executor
from tvmflow.execution.wire import fault_of
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.registry import tags
from tvmflow.registry.release import release

INPUTS = {"x": np.ones((2, 3), "float32"), "shift": np.zeros((2, 1), "float32")}


def scale_of(address):
    """Tell the weights of an `affine` model by what it computes."""
    return float(tvmflow.load_model(address)(INPUTS)["y"][0, 0])


class Replaying(Executor):
    """Runs jobs in this process, but gives side-by-side timings a chosen result."""

    def __init__(self, speedup=1.0, spread=0.005, first_gains=1.0):
        self.speedup, self.spread, self.first_gains = speedup, spread, first_gains
        self.paired_timings = 0

    def timing(self, job):
        """Each process is sure of its ratio, but pairs of processes differ by the spread."""
        ratio = self.speedup + self.spread * (0, 1, -1)[self.paired_timings // 2 % 3]
        ratio *= 1 / self.first_gains if job.rival_first else self.first_gains
        self.paired_timings += job.rival is not None
        return Timing(
            seconds=1e-3,
            reference_seconds=ratio * 1e-3,
            speedup=ratio,
            speedup_interval=(ratio, ratio),
            rounds=9,
        )

    def submit(self, job):
        future = Future()
        try:
            future.set_result(self.timing(job) if isinstance(job, TimeModel) else handle(job))
        except Exception as error:
            future.set_result(fault_of(error))
        return future

    def slots(self, lane):
        return 1

    def close(self):
        pass


class FinishedRun:
    def __init__(
        self, client, built, weights="trained", agrees=True, milliseconds=1.0, experiment="0", **needs
    ):
        self.built = built
        self.run_id = client.create_run(experiment).info.run_id
        self.folder = RunFolder.of(self.run_id)
        shutil.copytree(built.folder, self.folder.compiled)
        start = events.RunStarted(
            run_id=self.run_id,
            settings={},
            model=built.info.model_copy(update={"weights": weights}),
            environment=built.environment.model_copy(update=needs),
            versions={},
        )
        with Journal(self.folder.journal) as journal:
            journal.append(start)
            journal.append(events.ModelCompiled(library=built.compiled.library))
            if agrees is not None:
                check = OutputCheck(name="y", agrees=agrees, error=0.0)
                journal.append(
                    events.ModelChecked(verification=Verification(reference="onnxruntime", outputs=[check]))
                )
                timing = Timing(seconds=milliseconds / 1e3, reference_seconds=1.0, rounds=5)
                journal.append(events.ModelTimed(timing=timing))

    def release(self, executor=None, **settings):
        with Journal(self.folder.journal) as journal:
            chosen = Settings(model="affine.onnx", **settings)
            state = journal.state
            plan = state.build_plan.changed(precision=chosen.precision)
            journal.append(events.ModelPrepared(plan=plan, model=state.prepared.model))
            return release(journal, executor or Replaying(), self.folder, self.built.files, chosen)


def give_other_kernels(client, name, version=1):
    """Make a version stand for a build of the same model with other schedules."""
    client.set_model_version_tag(name, str(version), tags.LIBRARY, "other")
