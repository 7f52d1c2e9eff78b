"""The journal of one tuning call in a user's script: its trials, its failures and their retries."""

from collections.abc import Iterable

from tvmflow.compiler.external.tuning import Outcome, Tuning
from tvmflow.domain.candidate import Candidate
from tvmflow.domain.failure import Failure, FailureKind, Fault
from tvmflow.domain.jobs import Proposed
from tvmflow.domain.plan import GraphPlan, Plan
from tvmflow.domain.task import Task
from tvmflow.execution.wire import fault_of
from tvmflow.external import trials
from tvmflow.external.autolog.check import Checker, checker
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.task_state import TaskState
from tvmflow.resolver import diagnosis, scripts
from tvmflow.resolver.retries import RetryController

GAVE_UP = (
    "The search gave up on a kernel that has valid schedules, so use the strategy replay-trace. "
    "Evolutionary search proposes nothing when few of its samples are valid."
)


class _ScriptRetries(RetryController):
    def is_possible(self, task: TaskState, retry: events.TaskAttemptStarted) -> bool:
        """The kernel, the runner and the workers are the script's, so a remedy can't change them."""
        plan = retry.plan
        needs_own_loop = plan.split or plan.stop_search or plan.build_alone or not plan.uses_meta_schedule
        return not needs_own_loop and plan.run_seconds == self._first_plan.run_seconds


class Watch:
    def __init__(self, journal: Journal, tuning: Tuning) -> None:
        self._journal, self._tuning = journal, tuning
        self._retries = _ScriptRetries(journal, tuning.environment, tuning.plan)
        self._indices = {task.key: index for index, task in enumerate(tuning.tasks)}
        """One for each task: a script may list the same kernel twice."""

    def begin(self) -> None:
        tasks: dict[str, Task] = {}
        for task in self._tuning.tasks:
            calls = task.calls + (tasks[task.key].calls if task.key in tasks else 0)
            tasks[task.key] = task.model_copy(update={"calls": calls})
        self._journal.append(
            events.TasksExtracted(graph=GraphPlan(pipeline="stock"), tasks=tuple(tasks.values()))
        )
        for index in self._indices.values():
            if stored := self._tuning.stored(index):
                self.add(index, [stored])
        self._journal.append(events.StageEntered(stage="search"))

    def add(self, index: int, outcomes: Iterable[Outcome]) -> None:
        task = self._task(index)
        for outcome in outcomes:
            if outcome.error is None:
                self._journal.append(trials.passed(task, outcome.candidate, outcome.seconds, outcome.listing))
            else:
                self._journal.append(trials.failed(task, outcome.candidate, outcome.error, outcome.step))

    def conclude(self, resolve: bool) -> list[TaskState]:
        """Diagnose the tasks that have no schedule, and retry them if asked. Return those still without."""
        spent = self._journal.state.trials >= self._tuning.budget
        unfinished = [index for index in self._indices.values() if not self._task(index).variant]
        for index in unfinished:
            if not self._fail_by_trials(index):
                self._explain_silence(index, spent)
        if unfinished and resolve and self._tuning.database is not None:
            with checker(self._tuning.environment, self._tuning.tracker) as checking:
                for index in unfinished:
                    self._retry(index, checking)
        return [self._task(index) for index in unfinished if not self._task(index).variant]

    def _task(self, index: int) -> TaskState:
        return self._journal.state.tasks[self._tuning.tasks[index].key]

    def _explain_silence(self, index: int, spent: bool) -> None:
        try:
            sampled = self._tuning.sample(index)
        except Exception as error:
            self._fail(index, diagnosis.of_search(fault_of(error)))
            return
        if not sampled.candidates:
            self._fail_by_rejections(index, sampled)
        elif spent:
            self._fail(index, diagnosis.of_starvation("max_trials_global", self._tuning.budget))
        else:
            self._fail(index, Failure(kind=FailureKind.NO_VALID_CANDIDATE, cause=GAVE_UP))

    def _retry(self, index: int, checking: Checker) -> None:
        task = self._task(index)
        while task.attempts[-1].failure and self._retries.go_on(task) and task.plan:
            if fault := self._attempt(index, task.plan, len(task.attempts) - 1, checking):
                self._fail(index, diagnosis.of_search(fault))

    def _attempt(self, index: int, plan: Plan, seed: int, checking: Checker) -> Fault | None:
        try:
            proposed = self._tuning.propose(index, plan, seed)
            right = self._right_ones(index, proposed.candidates, plan, checking)
            outcomes = self._tuning.measure(index, right, plan) if right else []
        except Exception as error:
            return fault_of(error)
        self.add(index, outcomes)
        if not self._task(index).variant and not self._fail_by_trials(index):
            self._fail_by_rejections(index, proposed)
        return None

    def _right_ones(
        self, index: int, candidates: tuple[Candidate, ...], plan: Plan, checking: Checker
    ) -> list[Candidate]:
        """The others become failed trials, and never reach the script's database."""
        task = self._task(index)
        problems = (
            checking.problems(task.task.variants[0].workloads[0], candidates, plan) if candidates else []
        )
        for candidate, problem in zip(candidates, problems, strict=True):
            if isinstance(problem, str):
                self._journal.append(trials.failed(task, candidate, problem, "run", FailureKind.WRONG_RESULT))
            elif problem:
                self._journal.append(trials.failed(task, candidate, problem[1], problem[0]))
        return [candidate for candidate, problem in zip(candidates, problems, strict=True) if not problem]

    def _fail_by_trials(self, index: int) -> bool:
        if found := trials.failure_of_trials(self._task(index)):
            failure, example = found
            self._fail(index, failure, example.candidate.trace, built=example.step == "run")
        return found is not None

    def _fail_by_rejections(self, index: int, proposed: Proposed) -> None:
        failure = diagnosis.of_rejections(proposed.rejections, proposed.hidden_error)
        self._fail(index, failure, proposed.refused.trace if proposed.refused else None)

    def _fail(self, index: int, failure: Failure, trace: str | None = None, built: bool = False) -> None:
        task, environment = self._tuning.tasks[index], self._tuning.environment
        script = None
        if trace:
            workload, seconds = task.variants[0].workloads[0], self._tuning.plan.build_seconds
            script = scripts.for_schedule(
                failure, "run" if built else "build", workload, trace, environment, seconds
            )
        self._retries.fail(self._task(index), failure, script)
