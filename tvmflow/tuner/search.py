"""The search: batch after batch of trials, for the tasks where they should gain the most."""

import fnmatch
from collections import Counter
from dataclasses import dataclass, field

from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.journal.events import TrialFailed
from tvmflow.journal.task_state import TaskState
from tvmflow.tuner import descent, gain
from tvmflow.tuner.bench import Bench, Offer
from tvmflow.tuner.proposals import Request, propose
from tvmflow.tuner.recovery import Recovery
from tvmflow.tuner.run import Run

FAILURES_IN_A_ROW = 8
"""After so many, the fault is the plan's rather than the candidates'."""

_TRIALS_A_BUILDER = 6
_MOVES_A_TASK = 4
"""More moves from one centre would be wasted when an early one wins."""
_SAMPLES_A_REQUEST = 16
"""A strategy does much work for each request, whatever the count."""


@dataclass
class Search:
    run: Run
    bench: Bench
    recovery: Recovery
    _exhausted: set[tuple[str, str]] = field(default_factory=set)
    """Tasks, with a workload, for which a strategy has nothing new."""

    def spend_budget(self) -> None:
        run = self.run
        if not run.measures:
            return
        pattern = run.settings.tasks
        if pattern and not any(fnmatch.fnmatchcase(key, pattern) for key in run.state.tasks):
            run.notice(f"No task matches --tasks {pattern!r}, so none was searched.")
        while run.trials_left > 0 and run.seconds_left > 0:
            offers, requests = self._next_batch()
            if not offers and not requests:
                return
            run.enter("search")
            proposed = propose(run, self.recovery, requests)
            for request in requests:
                if not request.task.attempts[-1].failure and all(
                    each.workload is not request.workload for each in proposed
                ):
                    self._exhausted.add((request.task.task.key, request.workload.hash))
            if run.seconds_left > 0:
                self.bench.try_all([*offers, *proposed])
            for task in {each.task.task.key: each.task for each in (*offers, *requests)}.values():
                self._review(task)

    def _next_batch(self) -> tuple[list[Offer], list[Request]]:
        run, tasks = self.run, self.run.state.tasks
        prospects = self._prospects()
        offers: list[Offer] = []
        requests: list[Request] = []
        moves: dict[str, list[descent.Move]] = {}
        queued: Counter[str] = Counter()
        seconds = run.seconds_left
        while prospects and queued.total() < run.trials_left and not self._is_full(offers, requests):
            key = max(prospects, key=lambda key: prospects[key].rate(queued[key]))
            task, cost = tasks[key], prospects[key].trial_seconds
            room = min(
                run.trials_left - queued.total(), run.trials_left_for(task) - queued[key], seconds / cost
            )
            count = 0
            if room >= 1 and run.plan_of(task).strategy != "descent":
                if request := self._request(task, int(min(room, _SAMPLES_A_REQUEST))):
                    requests.append(request)
                    count = request.count
                del prospects[key]
            elif room >= 1 and queued[key] < max(_MOVES_A_TASK, run.builders):
                if key not in moves:
                    moves[key] = descent.next_moves(task, tasks.values())
                if moves[key]:
                    move, count = moves[key].pop(0), 1
                    candidate = Candidate(origin=Origin.SEARCH, decisions=move.decisions)
                    offers.append(Offer(task, move.variant, move.workload, candidate))
            if not count:
                prospects.pop(key, None)
            queued[key] += count
            seconds -= count * cost
        return offers, requests

    def _is_full(self, offers: list[Offer], requests: list[Request]) -> bool:
        return len(offers) >= _TRIALS_A_BUILDER * self.run.builders or len(requests) >= self.run.builders

    def _prospects(self) -> dict[str, gain.Prospect]:
        """Return the tasks that can still gain."""
        run = self.run
        wanted = {key: task for key, task in run.state.tasks.items() if self._is_wanted(task)}
        total = sum(task.task.calls * (task.seconds or 0) for task in wanted.values())
        prospects = {}
        for key, task in wanted.items():
            prospect = gain.prospect(task, run.state.roofline, run.builders)
            descends = run.plan_of(task).strategy == "descent"
            patience = gain.STALLED_IN_DESCENT if descends else gain.STALLED_IN_SAMPLING
            if prospect.since_win < patience and prospect.saving > gain.NEGLIGIBLE * total:
                prospects[key] = prospect
        return prospects

    def _is_wanted(self, task: TaskState) -> bool:
        settings = self.run.settings
        if task.variant is None or not fnmatch.fnmatchcase(task.task.key, settings.tasks or "*"):
            return False
        origins = {best.trial.candidate.origin for best in task.chosen}
        if Origin.FALLBACK in origins or (settings.records and Origin.REUSED in origins):
            return False
        return self.recovery.go_on(task) and not self.run.plan_of(task).stop_search

    def _request(self, task: TaskState, count: int) -> Request | None:
        """Ask for the part of the task that takes the longest for the trials that it has had."""
        trials = Counter(row.trial.workload for row in task.trials)
        parts = [best for best in task.chosen if (task.task.key, best.trial.workload) not in self._exhausted]
        if not parts:
            return None
        best = max(parts, key=lambda best: (best.seconds or 0) / trials[best.trial.workload])
        return Request(task, best.trial.variant, task.workload_of(best.trial), count)

    def _review(self, task: TaskState) -> None:
        """Fail an attempt that yields only failures, and answer it now: this may be the last batch."""
        rows = task.trials[-FAILURES_IN_A_ROW:]
        attempt = len(task.attempts) - 1
        failed = [row.trial for row in rows if row.attempt == attempt and isinstance(row.trial, TrialFailed)]
        if len(failed) == FAILURES_IN_A_ROW and not task.attempts[-1].failure:
            self.recovery.fail_by_trials(task, failed)
        self.recovery.go_on(task)
