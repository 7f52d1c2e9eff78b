"""The choice of each task's precision.

The run takes the fastest mix, and holds it to the budget. If it is over, that is a failure like any other,
and the resolver raises the tasks that cost most.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tvmflow import models
from tvmflow.domain import instructions
from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.failure import FailureKind
from tvmflow.domain.model_jobs import Compiled
from tvmflow.domain.precision import Choices, Lower
from tvmflow.domain.precision_jobs import MeasureError, ObserveRanges, SimulateError, TryMixes
from tvmflow.domain.task import Task
from tvmflow.journal import events
from tvmflow.models import precision as conversion
from tvmflow.models.onnx_file import read_onnx, write_onnx
from tvmflow.resolver import accuracy as resolver
from tvmflow.tuner import precision_gains
from tvmflow.tuner.context import StageFailed, TuningContext
from tvmflow.tuner.model_builder import ModelBuilder, writing

UNKNOWN_SPEED = 2
"""Of a precision that was asked for, though the target has no instruction for it."""


class PrecisionChoice:
    def __init__(
        self,
        context: TuningContext,
        builder: ModelBuilder,
        prepare: Callable[[], None],
        schedule: Callable[[], None],
        build: Callable[[], None],
    ) -> None:
        """The three functions follow the build plan in force to its tasks, first schedules, and model."""
        self._context, self._builder, self._state = context, builder, context.state
        self._prepare, self._schedule, self._build = prepare, schedule, build
        self._exact: Compiled | None = None

    @property
    def folder(self) -> Path:
        """It holds the exact model while others are timed against it."""
        return self._context.folder.root / "precision"

    def first_model(self) -> None:
        """Choose the precisions, and build the model with them. Over its budget, raise StageFailed."""
        context, state = self._context, self._state
        if state.precision.is_trying or state.build_plan.is_undecided:
            self._choose()
        self._prepare()
        if state.precision.is_settled or state.build_plan.precision == "model":
            self._build()
            return
        if state.build_plan.max_error is not None or not context.measures:
            self._judge(None)  # A mix that can't pass isn't worth compiling.
        self._build()
        if context.measures:
            self._judge(self._builder.kept)
        self._settle()

    def _choose(self) -> None:
        context, state = self._context, self._state
        self._change(state.build_plan.changed(lowered=None))
        candidates = self._candidates()
        self._prepare()
        products = conversion.products_of(read_onnx(context.model.unlowered).graph) if candidates else []
        takers = {kind: {each.origin for each in products if each.takes(kind)} for kind in candidates}
        plan = state.build_plan
        if takers.get("int8") and not plan.ranges:
            plan = plan.changed(ranges=self._calibrate([each for each in products if each.takes("int8")]))
        del products
        is_timed = context.measures and any(map(self._gains, candidates)) and any(takers.values())
        if is_timed:
            self._build()
            self._keep_exact()
        tasks = {key: task.task for key, task in state.tasks.items()}
        nodes = precision_gains.products_by_task(tasks.values(), set().union(*takers.values()))
        for kind in (kind for kind in candidates if kind not in state.precision.gains and takers[kind]):
            keys = [key for key, own in nodes.items() if takers[kind].intersection(own)]
            if is_timed:
                self._change(plan.changed(lowered={node: kind for key in keys for node in nodes[key]}), True)
                gains = self._time(kind, tasks, keys)
            else:
                gains = precision_gains.estimated(tasks, keys, self._speed(kind))
            context.journal.append(
                events.GainsFound(precision=kind, nodes=nodes, gains=gains, timed=is_timed)
            )
        self._change(plan.changed(lowered=state.precision.by_node(self._fastest(candidates))))

    def _candidates(self) -> list[Lower]:
        context, asked = self._context, self._state.build_plan.precision
        target = context.environment.target_name
        if asked == "bfloat16" or asked == "int8":
            if not self._gains(asked):
                context.notice(
                    f"{target} has no instruction that multiplies {asked} faster than float32. The model is "
                    "converted as asked, but don't expect it to be faster."
                )
            return [asked]
        kinds: list[Lower] = [kind for kind in ("bfloat16", "int8") if self._gains(kind)]
        if "int8" in kinds and not context.settings.data:
            kinds.remove("int8")
            context.notice(
                "int8 needs real samples, so --precision auto doesn't try it. Pass them with --data FOLDER."
            )
        elif not kinds:
            advice = " On a GPU, try --precision float16." * context.environment.on_gpu
            context.notice(
                f"{target} has no instruction that gains from bfloat16 or int8, so the model keeps its "
                f"precision.{advice}"
            )
        return kinds

    def _speed(self, kind: Lower) -> float:
        own = instructions.instructions_for(kind, self._context.environment.cpu_features)
        return own[0].speed if self._gains(kind) and own[0].speed > 1 else UNKNOWN_SPEED

    def _gains(self, kind: Lower) -> bool:
        context = self._context
        return context.graph.pipeline == "tiled" and instructions.gains(
            kind, context.environment.cpu_features
        )

    def _calibrate(self, products: list[conversion.Product]) -> dict[str, Any]:
        context = self._context
        tensors = tuple(dict.fromkeys(product.data for product in products))
        job = ObserveRanges(tensors=tensors, **self._on(context.model.choosing))
        small_pairs = instructions.gains_from_small_pairs(context.environment.cpu_features)
        return conversion.ranges_from(products, context.result("verify", job), small_pairs=small_pairs)

    def _keep_exact(self) -> None:
        kept, folder = self._builder.kept, self.folder / "exact"
        assert kept is not None
        with writing(folder):
            shutil.copytree(kept.folder, folder, dirs_exist_ok=True)
        self._exact = Compiled(folder, kept.library)

    def _time(self, kind: Lower, exact: dict[str, Task], keys: list[str]) -> dict[str, float]:
        """Each of its kernels has been checked. The model itself is only timed, and then dropped."""
        try:
            self._prepare()
            self._schedule()
            timing = self._builder.time(self._builder.compile(), self._exact, by_task=True)
        except StageFailed as failed:
            if failed.failure.kind is FailureKind.ENVIRONMENT:
                raise
            self._context.notice(f"The model in {kind} couldn't be timed. {failed.failure.cause}")
            timing = None
        if timing is None or timing.task_seconds is None:
            return dict.fromkeys(keys, 0.0)
        lowered = {key: task.task for key, task in self._state.tasks.items()}
        return precision_gains.timed(exact, lowered, keys, timing.task_seconds)

    def _fastest(self, candidates: list[Lower]) -> Choices:
        context, precision, asked = self._context, self._state.precision, self._state.build_plan.precision
        options = precision.options
        fastest = dict(sorted(options, key=options.__getitem__))
        if candidates and not precision.nodes:
            context.notice(
                f"--precision {asked} changes nothing: the model has no convolution or matrix product in "
                "float32 that can be lowered. That takes constant weights and no groups, or for bfloat16 two "
                "computed matrices."
            )
        elif candidates and not fastest and asked == "auto":
            context.notice("No task is faster in lower precision, so the model keeps its own.")
        elif candidates and not fastest:
            context.notice(f"No task is faster in {asked}. All are converted, unless that is much slower.")
            return dict.fromkeys(precision.gains[candidates[0]], candidates[0])
        return fastest

    def _judge(self, compiled: Compiled | None) -> None:
        context, state, model = self._context, self._state, self._context.model
        if not model.is_lowered:
            return
        known = state.precision.accuracy
        # A rebuild without the samples has the same arithmetic, and so the error that they showed.
        is_inherited = known is not None and known.real and not context.settings.data
        if not (is_inherited or (known and (compiled is None or not known.simulated))):
            context.enter("verify")
            fields = self._on(model.judging)
            job = MeasureError(compiled=compiled, **fields) if compiled else SimulateError(**fields)
            found = models.accuracy_of(
                context.result("verify", job), context.settings, model, compiled is None
            )
            if found.exceeds(state.build_plan.max_error) and not state.precision.gains:
                self._offer_own_tasks()
            context.journal.append(events.ErrorMeasured(accuracy=found))
        if state.precision.accuracy and state.precision.accuracy.exceeds(state.build_plan.max_error):
            self._try_mixes()
            raise StageFailed(resolver.diagnose(state))

    def _offer_own_tasks(self) -> None:
        """The plan came with its precisions, so its own tasks are those that can be raised."""
        context, plan = self._context, self._state.build_plan
        products = conversion.products_of(read_onnx(context.model.unlowered).graph)
        tasks = {key: task.task for key, task in self._state.tasks.items()}
        kinds = {each.origin: kind for each in products if (kind := plan.precision_of(each.origin))}
        nodes = precision_gains.products_by_task(tasks.values(), kinds)
        for kind in set(kinds.values()):
            keys = [key for key, own in nodes.items() if kinds[own[0]] == kind]
            gains = precision_gains.estimated(tasks, keys, self._speed(kind))
            context.journal.append(events.GainsFound(precision=kind, nodes=nodes, gains=gains, timed=False))

    def _try_mixes(self) -> None:
        context, state, precision = self._context, self._state, self._state.precision
        # What was converted though it gains nothing can still stay, if the budget has room.
        gains = dict.fromkeys(state.mix.items(), 1e-9) | precision.options
        options = [(precision.nodes[task], kind) for task, kind in gains]
        path = self.folder / "switchable.onnx"
        with writing(path):
            self.folder.mkdir(exist_ok=True)
            exact = read_onnx(context.model.unlowered)
            write_onnx(conversion.switchable(exact, options, state.build_plan.ranges), path)
        del exact
        job = TryMixes(
            switchable=path,
            gains=gains,
            harms=precision.harms,
            target=resolver.target(state),
            **self._on(context.model.choosing),
        )
        tried = context.result("verify", job)
        context.journal.append(events.MixesTried(harms=tried.harms, mixes=tried.mixes))

    def _settle(self) -> None:
        context, state, kept = self._context, self._state, self._builder.kept
        timing = (
            self._builder.time(kept, self._exact)
            if kept and self._exact and context.model.is_lowered
            else None
        )
        speedup = timing.paired if timing else None
        asked, tasks_gain = state.build_plan.precision, bool(state.precision.options)
        if timing and speedup and precision_gains.is_futile(asked, tasks_gain, speedup, timing.seconds):
            context.notice(
                f"With its chosen tasks in lower precision, the model ran at {speedup.ratio:.2f} times its "
                "exact speed. That is no win, so it keeps its own precision."
            )
            self._change(state.build_plan.changed(lowered={}))
            self._prepare()
            self._build()
            speedup = None
        if (found := state.precision.accuracy) and (doubt := found.doubt(state.build_plan.max_error)):
            context.notice(doubt)
        if (
            state.build_plan.precision == "float16"
            and not context.model.is_lowered
            and not state.precision.judged
        ):
            context.notice(
                "--precision float16 changes nothing: the model has no convolution or matrix product "
                "in float32."
            )
        context.journal.append(events.PrecisionSettled(speedup=speedup))
        shutil.rmtree(self.folder, ignore_errors=True)

    def _change(self, plan: BuildPlan, is_trial: bool = False) -> None:
        if (plan, is_trial) != (self._state.build_plan, self._state.precision.is_trying):
            self._context.journal.append(events.BuildPlanChanged(plan=plan, is_trial=is_trial))

    def _on(self, samples: tuple[Path, ...]) -> dict[str, Any]:
        context = self._context
        return {
            "model": context.model,
            "samples": samples,
            "environment": context.environment,
            "measure": context.settings.error,
        }
