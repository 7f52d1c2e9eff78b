"""The order of a run's stages. Each looks in the journal for what is left to do."""

import contextlib
import math
import shutil
from collections.abc import Mapping, Sequence

from tvmflow.config.settings import Settings
from tvmflow.domain.candidate import Record
from tvmflow.domain.environment import Environment
from tvmflow.domain.failure import WHOLE_MODEL, Failure, FailureKind
from tvmflow.domain.jobs import ExtractTasks
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.plan import LOWERING_REVISION, GraphPlan
from tvmflow.domain.speedup import SMALLEST_WIN
from tvmflow.errors import MachineError
from tvmflow.execution.executor import Executor
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.journal.records import best_records
from tvmflow.resolver import accuracy, graph_ladder, scripts
from tvmflow.tuner.context import StageFailed, TuningContext
from tvmflow.tuner.first_schedules import FirstSchedules
from tvmflow.tuner.instructions import time_other_instructions
from tvmflow.tuner.layout import other_layout
from tvmflow.tuner.model_builder import ModelBuilder
from tvmflow.tuner.precision import PrecisionChoice
from tvmflow.tuner.preparation import follow_build_plan
from tvmflow.tuner.retries import TunerRetries
from tvmflow.tuner.roofline import measure_roofline
from tvmflow.tuner.slow_tasks import retry_slow_tasks
from tvmflow.tuner.strategies import Strategies
from tvmflow.tuner.task_scheduler import TaskScheduler
from tvmflow.tuner.trial_runner import TrialRunner
from tvmflow.tuner.warm_start import WarmStart

FIRST_PERIOD = 0.2
"""Of the search's time."""
SHORTEST_PERIOD = 30
WORTH_A_SECOND_PERIOD = 1.05
"""The likeliest gains come first, so a first period that gains less leaves little to hope for."""


def tune_model(
    journal: Journal,
    executor: Executor,
    folder: RunFolder,
    model: ModelFiles,
    environment: Environment,
    settings: Settings,
    earlier_records: Sequence[Record] = (),
    earlier_remedies: Mapping[str, str] | None = None,
) -> None:
    """Tune, compile and check a model, going on from wherever the journal ends.

    All results are in the journal, failures included. Raises only InputError and MachineError.
    """
    context = TuningContext(journal, executor, folder, model, environment, settings)
    _Loop(context, earlier_records, earlier_remedies or {}).finish()


class _Loop:
    def __init__(
        self, context: TuningContext, records: Sequence[Record], remedies: Mapping[str, str]
    ) -> None:
        trial_runner, retries = TrialRunner(context), TunerRetries(context, remedies)
        self._context = context
        self._remembered = remedies.get(WHOLE_MODEL)
        outdated = best_records(context.state) if context.state.revision != LOWERING_REVISION else ()
        self._warm_start = WarmStart(context, [*outdated, *records])
        self._first = FirstSchedules(context, trial_runner, retries, self._warm_start)
        self._scheduler = TaskScheduler(context, trial_runner, retries, Strategies(context, retries))
        self._trial_runner, self._retries = trial_runner, retries
        self._builder = ModelBuilder(context, retries)
        self._precision = PrecisionChoice(
            context, self._builder, self._prepare, self._make_first_schedules, self._make_first_model
        )

    def finish(self) -> None:
        context = self._context
        if context.state.graph_attempts[-1].failure:
            context.journal.append(graph_ladder.after_resume(context.graph))
        try:
            while (failure := self._try_stages()) and self._retry(failure):
                pass
        except BaseException:
            with contextlib.suppress(MachineError):
                self._builder.write_records()
            raise
        finally:
            self._clean_up()
        self._builder.write_records()

    def _try_stages(self) -> Failure | None:
        try:
            self._precision.first_model()
            self._search()
            self._builder.time_and_profile()
        except StageFailed as failed:
            return failed.failure
        return None

    def _prepare(self) -> None:
        context, state = self._context, self._context.state
        follow_build_plan(context)
        extracted = state.graph and (state.graph.lowering, state.revision, state.tasks_build_plan)
        if extracted != (context.graph.lowering, LOWERING_REVISION, state.build_plan):
            self._extract(context.graph)
        if (
            len(state.lowerings) == 1
            and not state.was_retried
            and not any(each.trials for each in state.tasks.values())
        ):
            tasks = [task.task for task in state.tasks.values()]
            if graph := self._warm_start.better_graph(tasks, context.graph):
                self._extract(graph)
        if context.settings.records and not any(
            self._warm_start.covers(each.task) for each in state.tasks.values()
        ):
            context.notice(f"None of the records of {context.settings.records} fits a kernel of this model.")
        elif misfits := self._warm_start.misfits(
            [each.task for each in state.tasks.values() if not each.trials]
        ):
            context.notice(
                f"The stored records of {', '.join(misfits)} don't fit today's kernels, so those tasks start "
                "from new schedules."
            )
        if context.measures and state.roofline is None:
            measure_roofline(context)

    def _extract(self, graph: GraphPlan) -> None:
        context = self._context
        context.enter("prepare")
        extracted = context.result(
            "extract", ExtractTasks(model=context.model, graph=graph, environment=context.environment)
        )
        if extracted.declined:
            context.notice(f"{extracted.declined} TVM's own pipeline lowers it in place of tvmflow's.")
            self._extract(graph.changed(pipeline="stock"))
            return
        context.journal.append(
            events.TasksExtracted(
                graph=graph, tasks=extracted.tasks, given=extracted.given, revision=LOWERING_REVISION
            )
        )

    def _make_first_schedules(self) -> None:
        self._first.make()
        time_other_instructions(self._context, self._trial_runner)
        retry_slow_tasks(self._context, self._trial_runner, self._retries)

    def _make_first_model(self) -> None:
        """A model that is wrong should be found out before the budget is spent."""
        context = self._context
        if self._builder.kept is None or context.state.compiled_lowering != context.graph.lowering:
            self._make_first_schedules()
            self._settle()
        if (
            context.settings.layout == "auto"
            and not context.settings.records
            and (graph := other_layout(context.state))
        ):
            self._extract(graph)
            self._settle()

    def _search(self) -> None:
        """A search with a time limit goes in periods, and goes on only while the model itself gains."""
        context, state = self._context, self._context.state
        is_timed = context.settings.trials is None
        period, least = max(SHORTEST_PERIOD, FIRST_PERIOD * context.seconds_left), WORTH_A_SECOND_PERIOD
        while True:
            before = state.search_gain.speedup.ratio if state.search_gain else 1
            # A short rest of the time isn't worth a model of its own.
            is_last = not is_timed or context.seconds_left < 1.5 * period
            has_more = self._scheduler.spend_budget(math.inf if is_last else period)
            self._settle()
            if not has_more:
                return
            gain = (state.search_gain.speedup.ratio if state.search_gain else 1) / before
            if gain < least:
                how_much = f"only {gain - 1:.1%}" if gain > 1 else "no"
                context.notice(
                    f"Search ended early, after {state.search_seconds:.0f} s, since its last {period:.0f} s "
                    f"made the model {how_much} faster. A longer --time gives it longer to show a gain, and "
                    "with --trials it never ends for this reason."
                )
                return
            period, least = 1.5 * period, SMALLEST_WIN

    def _settle(self) -> None:
        self._first.make()
        while not self._builder.update():
            self._first.make()

    def _retry(self, failure: Failure) -> bool:
        context = self._context
        context.journal.append(events.AttemptFailed(task=WHOLE_MODEL, failure=self._with_script(failure)))
        if failure.kind is FailureKind.ACCURACY:
            if context.settings.resolve:
                context.journal.append(accuracy.raise_precision(context.state))
            return context.settings.resolve
        has_model = self._builder.kept is not None
        earlier = [attempt.retry for attempt in context.state.graph_attempts if attempt.retry]
        retry = graph_ladder.next_retry(
            failure,
            context.graph,
            earlier,
            context.spare_scratch,
            prepared=context.state.prepared,
            has_model=has_model,
            remembered=self._remembered,
        )
        if not context.settings.resolve:
            retry = None
        if retry is None and failure.kind is FailureKind.ENVIRONMENT:
            raise MachineError(failure.cause)
        if has_model and (retry is None or retry.remedy == graph_ladder.KEEP_LAST_MODEL):
            context.journal.append(events.ModelRestored())
        if retry:
            context.journal.append(retry)
        return retry is not None

    def _with_script(self, failure: Failure) -> Failure:
        """Plain TVM can show only what doesn't come from tvmflow's own lowering, or from the machine."""
        context, model = self._context, self._context.model
        is_tvms = failure.evidence.stage == "import" or failure.kind is FailureKind.EXPORT
        if (
            model.function
            or failure.kind is FailureKind.ENVIRONMENT
            or failure.evidence.stage == "prepare"
            or not (is_tvms or context.graph.pipeline == "stock")
        ):
            return failure
        script = scripts.for_model(failure, model.source, model.prepared, context.environment)
        return failure.model_copy(update={"script": script})

    def _clean_up(self) -> None:
        context = self._context
        plans = [
            attempt.retry.plan
            for task in context.state.known_tasks.values()
            for attempt in task.attempts
            if attempt.retry
        ]
        for folder in {
            context.folder.scratch,
            self._builder.staging,
            self._builder.first,
            self._precision.folder,
            context.scratch(),
            *map(context.scratch, plans),
        }:
            shutil.rmtree(folder, ignore_errors=True)
