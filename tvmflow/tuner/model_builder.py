"""The run's compiled model. A later one replaces it only after passing its check and proving faster."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tvmflow.domain.divergence_job import Divergence, FindDivergence
from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import Compile
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel, Compiled, ProfileModel, TimeModel
from tvmflow.domain.outcome import BUSY_CORES, Library, Timing, Verification
from tvmflow.errors import InputError
from tvmflow.journal import events, records
from tvmflow.journal.folder import unwritable
from tvmflow.resolver import diagnosis
from tvmflow.runtime import guard
from tvmflow.runtime.program import FORMAT_VERSION
from tvmflow.tuner.context import SLOWEST_REFERENCE_FLOPS, StageFailed, TuningContext, raise_unless_ours
from tvmflow.tuner.retries import TunerRetries

_CHECK_SECONDS = 600
MOST_CHECKED_SAMPLES = 16
BUSY = (
    "The machine was busy: other programs took cores from the model while it was timed. Its latencies are "
    "too high, and its speed-ups less certain. Tune again on an idle machine for figures to keep."
)


@dataclass(frozen=True)
class ModelBuilder:
    context: TuningContext
    retries: TunerRetries

    @property
    def kept(self) -> Compiled | None:
        """The model in the run's folder, if it is whole and has passed its check."""
        state, folder = self.context.state, self.context.folder.compiled
        if state.library is None or (
            self.context.measures and not (state.verification and state.verification.passed)
        ):
            return None
        is_current = state.library.format_version == FORMAT_VERSION
        return (
            Compiled(folder, state.library)
            if is_current and not guard.damage(state.library, folder)
            else None
        )

    def update(self) -> bool:
        """Bring the model up to date. Return False when a task has lost a schedule, so that more is to do."""
        context, kept = self.context, self.kept
        if kept and context.state.library_is_current:
            if context.state.compiled_lowering != context.graph.lowering:
                context.journal.append(events.ModelRestored())
            return True
        compiled = self.compile()
        if not context.measures:
            self._adopt(compiled, None)
            return True
        context.enter("verify")
        checked = self._check(compiled)
        if isinstance(checked, Fault):
            raise_unless_ours("verify", checked)
            kernel = self._last_kernel()
            if kernel and self._withdraw(compiled.library, kernel, checked):
                return False
            failure = diagnosis.of_model("verify", checked, kernel)
            checked = self._rejection(compiled.library, diagnosis.what_happened("verify", checked))
        elif not checked.passed:
            failure = diagnosis.of_mismatch(
                checked, self._divergence() if self._suspects_import(checked) and not kept else None
            )
        elif kept:
            return self._judge(compiled, checked, kept)
        else:
            self._adopt(compiled, checked)
            return True
        if kept is None:
            self._adopt(compiled, checked)
        raise StageFailed(failure)

    def time_and_profile(self) -> None:
        context, kept = self.context, self.kept
        if kept is None or not context.measures:
            return
        if context.state.timing is None:
            context.enter("verify")
            if timing := self.time(kept, None):
                context.journal.append(events.ModelTimed(timing=timing))
        self._time_against_first(kept)
        if not context.state.profile:
            calls = {key: task.task.calls for key, task in context.state.tasks.items()}
            profile = context.executor.run(
                ProfileModel(compiled=kept, model=context.model, environment=context.environment, calls=calls)
            )
            if isinstance(profile, Fault):
                context.notice(f"The model wasn't profiled. {diagnosis.what_happened('verify', profile)}")
            else:
                context.journal.append(events.ModelProfiled(seconds=profile))

    def write_records(self) -> None:
        with writing(self.context.folder.records):
            records.write_database(self.context.state, self.context.folder.records)

    @property
    def staging(self) -> Path:
        return self.context.folder.root / "staging"

    @property
    def first(self) -> Path:
        """Where the first model waits, once it has been replaced, for the last to be timed against it."""
        return self.context.folder.root / "first-model"

    @property
    def _trail(self) -> Path:
        return self.staging / "trail.txt"

    def compile(self) -> Compiled:
        context, folder = self.context, self.staging / "compiled"
        context.enter("compile")
        shutil.rmtree(self.staging, ignore_errors=True)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._trail.write_bytes(b"")  # An old one may have been impossible to delete.
        job = Compile(
            model=context.model,
            graph=context.graph,
            records=records.best_records(context.state),
            environment=context.environment,
            folder=folder,
            module_file=self.staging / context.folder.module.name,
            archive=context.graph.archive,
            scratch=context.scratch(),
        )
        library, before = context.result("compile", job), context.state.library
        if before and before.module_hash != library.module_hash:
            raise InputError(
                f"{context.settings.model} now gives another module or other weights than when the run "
                "began. Put back the files that it reads, or tune it as a new model."
            )
        return Compiled(folder, library)

    def _check(self, compiled: Compiled) -> Verification | Fault:
        """Private samples aren't stored, so a later `verify` has the generated ones. They are tried now."""
        context = self.context
        checked = context.executor.run(self._check_job(compiled, context.model))
        if isinstance(checked, Fault) or not (checked.passed and context.model.private):
            return checked
        again = context.executor.run(self._check_job(compiled, context.model.shareable))
        if isinstance(again, Fault) and (
            diagnosis.is_the_machines(again) or diagnosis.came_from_outside(again)
        ):
            return again
        if isinstance(again, Fault) or again.reference != checked.reference:
            return checked.model_copy(update={"needs_data": True})
        if not again.passed:
            return again
        prove_less = set(again.constant_outputs) - set(checked.constant_outputs)
        return checked.model_copy(update={"needs_data": bool(prove_less)})

    def _check_job(self, compiled: Compiled, model: ModelFiles) -> CheckModel:
        context = self.context
        # A lowered model's samples are for its error, and each mix of precisions would check them again.
        many = model.sample_set if context.settings.precision == "model" else ()
        return CheckModel(
            more_samples=many[:: -(-len(many) // MOST_CHECKED_SAMPLES) or 1],
            compiled=compiled,
            model=model,
            environment=context.environment,
            trail=self._trail,
            timeout=_CHECK_SECONDS
            + len(compiled.library.entries) * context.state.flop / SLOWEST_REFERENCE_FLOPS,
        )

    def _suspects_import(self, checked: Verification) -> bool:
        """It is right on the samples if only an awkward input failed, or the user's own reference."""
        is_own = checked.reference in ("pytorch", "function")
        return not (checked.failed_on or is_own or self.context.model.is_lowered)

    def _divergence(self) -> Divergence | None:
        context = self.context
        found = context.executor.run(FindDivergence(model=context.model, environment=context.environment))
        if isinstance(found, Fault):
            context.notice(f"The search for the first wrong node failed: {diagnosis.headline(found.message)}")
            return None
        return found

    def _last_kernel(self) -> str | None:
        try:
            names = self._trail.read_text(encoding="utf-8", errors="replace").split()
        except OSError:
            return None
        return names[-1] if names else None

    def _withdraw(self, library: Library, kernel: str, fault: Fault) -> bool:
        """Take its schedule from the task whose kernel was running, if that can be to blame."""
        task = self.context.state.tasks.get(library.tasks.get(kernel, ""))
        if task is None or not task.chosen or diagnosis.came_from_outside(fault):
            return False
        trial = task.chosen[0].trial
        failure = diagnosis.of_kernel_in_model(fault, kernel, trial.candidate.origin)
        # In this order, a run that is killed in between finds the crash again rather than a gap.
        self.retries.fail(
            task,
            failure,
            self.retries.script(task, failure, "run", task.workload_of(trial), trial.candidate),
        )
        self.context.journal.append(events.BestWithdrawn(task=task.task.key))
        return True

    def _rejection(self, library: Library, problem: str) -> Verification:
        return Verification.of_crash(self.context.model.reference, library, problem)

    def _judge(self, compiled: Compiled, checked: Verification, kept: Compiled) -> bool:
        """Time the two side by side. Return False if some tasks' wins were rejected, and others remain."""
        context, state = self.context, self.context.state
        is_relowered, changed = state.compiled_lowering != context.graph.lowering, state.changed_tasks
        timing = self.time(compiled, kept, by_task=True)
        if timing is None or (speedup := timing.paired) is None:
            context.notice("A new model couldn't be timed against the kept one, so it didn't replace it.")
            context.journal.append(events.ModelRestored())
            return True
        # Tasks are judged once. A second timing would reject more of the true wins by chance alone.
        may_reject = not is_relowered and state.comparison is None
        tasks = {key: timing.tasks[key] for key in changed if key in timing.tasks}
        rejected = tuple(key for key, found in tasks.items() if may_reject and not found.wins)
        if len(rejected) == len(changed) and speedup.wins:
            rejected = ()  # Its tasks' gains are too small to show one by one, but not together.
        context.journal.append(events.ModelCompared(timing=timing.changed(tasks=tasks), rejected=rejected))
        if 0 < len(rejected) < len(changed):
            return False
        if is_relowered and state.recipe and (before := state.recipe.graph):
            context.notice(
                f"The layout is {(context.graph if speedup.wins else before).layout}: with first schedules, "
                f"{context.graph.layout} ran at {speedup.ratio:.2f} times the speed of {before.layout}."
            )
        elif not speedup.wins:
            context.notice(
                f"With the schedules that search found, the whole model ran at {speedup.ratio:.2f} times its "
                f"earlier speed ({speedup.low:.2f} to {speedup.high:.2f}). That is no win, so it keeps the "
                "earlier ones."
            )
        if speedup.wins:
            self._adopt(compiled, checked)
        else:
            context.journal.append(events.ModelRestored())
        return True

    def _time_against_first(self, kept: Compiled) -> None:
        """One timing is surer than the product of several. After a resume the first model may be gone."""
        gain = self.context.state.search_gain
        if gain and gain.steps > 1 and not guard.damage(gain.first, self.first):
            timing = self.time(kept, Compiled(self.first, gain.first))
            if timing and timing.paired:
                self.context.journal.append(events.SearchTimed(speedup=timing.paired))

    def time(self, compiled: Compiled, rival: Compiled | None, by_task: bool = False) -> Timing | None:
        context = self.context
        job = TimeModel(
            compiled=compiled,
            model=context.model,
            environment=context.environment,
            rival=rival,
            by_task=by_task,
        )
        timing = context.executor.run(job)
        if isinstance(timing, Fault) and timing.ending == "crash":
            timing = context.executor.run(job)
        if not isinstance(timing, Fault):
            if (timing.busy_cores or 0) >= BUSY_CORES:
                context.notice(BUSY)
            return timing
        raise_unless_ours("verify", timing)
        failure = diagnosis.of_model("verify", timing)
        if timing.ending != "crash":
            context.notice(f"The model wasn't timed. {diagnosis.what_happened('verify', timing)}")
            return None
        if rival is None:
            context.journal.append(
                events.ModelChecked(
                    verification=self._rejection(compiled.library, diagnosis.what_happened("verify", timing))
                )
            )
        raise StageFailed(failure)

    def _adopt(self, compiled: Compiled, verification: Verification | None) -> None:
        context, folder, library = self.context, self.context.folder, compiled.library
        self.write_records()
        with writing(folder.root):
            (self.staging / folder.module.name).replace(folder.module)
            if (gain := context.state.search_gain) and not gain.steps and context.state.comparison:
                shutil.rmtree(self.first, ignore_errors=True)
                with contextlib.suppress(FileNotFoundError):
                    folder.compiled.rename(self.first)
            shutil.rmtree(folder.compiled, ignore_errors=True)
            shutil.copytree(compiled.folder, folder.compiled, dirs_exist_ok=True)
        context.journal.append(events.ModelCompiled(library=library))
        if verification:
            context.journal.append(events.ModelChecked(verification=verification))
        if library.kernels_with_record < library.kernels:
            context.notice(
                f"{library.kernels - library.kernels_with_record} of the model's {library.kernels} kernels "
                "got none of this run's records, and have a default schedule."
            )


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error
