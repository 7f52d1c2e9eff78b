"""What to do next, drawn from a run's own figures."""

import statistics
from collections.abc import Iterator

from tvmflow.domain.failure import FailureKind
from tvmflow.domain.outcome import PARTS
from tvmflow.domain.speedup import NO_SPEEDUP
from tvmflow.journal.slowness import slow_tasks
from tvmflow.report import tables, text, verdict
from tvmflow.report.history import History
from tvmflow.report.tables import TaskRow

WORTHWHILE_GAIN = 0.02
NOTABLE_SHARE = 0.15
NOISY = 0.10
NAMED_TASKS = 3


def advise(history: History, rows: list[TaskRow]) -> list[str]:
    """Return sentences, the most urgent first. Commands and task keys stand between backticks."""
    rules = (_correctness, _too_slow, _more_search, _headroom, _outside_kernels, _wasted_trials, _noise)
    return [sentence for rule in rules for sentence in rule(history, rows)]


def _correctness(history: History, rows: list[TaskRow]) -> Iterator[str]:
    state = history.state
    if state.verification and not state.verification.passed:
        wrong = ", ".join(f"`{check.name}`" for check in state.verification.outputs if not check.agrees)
        yield f"Don't deploy this model: it differs from {verdict.reference_name(state)} in {wrong}."
    if state.end and (unresolved := [row for row in rows if row.status == "unresolved"]):
        retried = state.settings.get("resolve") is not False
        way_out = "See Failures, below." if retried else "Drop `--no-resolve` to retry."
        tasks = text.count(len(unresolved), "task")
        yield f"{tasks} ended with no schedule: {_names(unresolved)}. {way_out}"
    if fallbacks := [row for row in rows if row.status == "fallback"]:
        tasks, share = text.count(len(fallbacks), "task"), _share(fallbacks)
        cost = f", taking {text.percent(share)} of the kernels' time" if share else ""
        failures = [attempt.failure for row in fallbacks for attempt in state.tasks[row.task].attempts]
        way_out = (
            "The budget ran out before their turn: raise `--time` or `--trials`."
            if {failure.kind for failure in failures if failure} == {FailureKind.STARVED}
            else "A remedy of your own (`--remedies`) may cure the failures listed below."
        )
        yield f"{tasks} fell back on a default schedule{cost}: {_names(fallbacks)}. {way_out}"
    if state.settings.get("measure") == "none":
        yield "Nothing was run. Check and time the model on its device with `tvmflow verify`."


def _too_slow(history: History, rows: list[TaskRow]) -> Iterator[str]:
    for slow in slow_tasks(history.state)[:NAMED_TASKS] if history.state.end else ():
        yield (
            f"`{slow.key}` is too slow: it takes {slow.share:.0%} of the kernels' time, at {slow.speed:.1%} "
            "of its roofline. A longer search with `--tasks` may cure it."
        )


def _more_search(history: History, rows: list[TaskRow]) -> Iterator[str]:
    state = history.state
    kernels = state.estimated_seconds
    if not (kernels and state.start and state.end) or state.counted_trials:
        return
    resumable = "source" not in state.start.settings
    more = f"`tvmflow resume {state.start.run_id[:8]} --time 10m`" if resumable else "more trials"
    if state.trials == 0:
        yield f"These are first schedules, with no search. To search from them, try {more}."
        return
    curve = history.estimated_ms
    earlier = [point.value for point in curve if point.trials <= 2 * state.trials // 3] or [curve[0].value]
    # The curve holds wins that the model hasn't judged yet, so it may have been lower than it ends.
    gain, late_gain = (max(0.0, 1 - 1e3 * kernels / value) for value in (curve[0].value, earlier[-1]))
    story = verdict.search_gain(state) or (
        f"Search cut the kernels' time by {text.percent(gain)}."
        if gain >= 0.0005
        else "Search found nothing faster than the first schedules."
    )
    if late_gain >= 0.0005:
        story += f" The last third of its trials cut the kernels' time by {text.percent(late_gain)}."
    unsearched = [row for row in rows if row.trials == 0]
    if (share := _share(unsearched)) >= NOTABLE_SHARE and state.search_speedup != NO_SPEEDUP:
        tasks = text.count(len(unsearched), "task")
        story = f"{tasks} with {text.percent(share)} of the time got no trial. {story}"
        yield f"More search may pay: {story} Try {more}."
    elif late_gain >= WORTHWHILE_GAIN:
        yield f"More search should pay. {story} Try {more}."
    else:
        yield f"More search is unlikely to pay. {story}"
    if state.settings.get("space") == "stock" and state.timing and (state.timing.speedup or 1) < 1:
        yield f"TVM's stock space is behind {verdict.reference_name(state)} here. Try `--space auto`."


def _headroom(history: History, rows: list[TaskRow]) -> Iterator[str]:
    room = [(row.share * (1 - row.roofline_share), row) for row in rows if row.share and row.roofline_share]
    top = [
        pair for pair in sorted(room, key=lambda pair: -pair[0])[:NAMED_TASKS] if pair[0] >= WORTHWHILE_GAIN
    ]
    if top:
        named = ", ".join(f"`{row.task}` (at {row.roofline_share:.0%} of its roofline)" for _, row in top)
        focus = " `--tasks PATTERN` spends the search on chosen tasks." if len(rows) > len(top) else ""
        yield (
            f"The most room is in {named}. Reaching the roofline there would save "
            f"{text.percent(sum(share for share, _ in top))} of the kernels' time.{focus}"
        )


def _outside_kernels(history: History, rows: list[TaskRow]) -> Iterator[str]:
    state = history.state
    if not (state.timing and (kernels := state.estimated_seconds)):
        return
    if (excess := (state.timing.seconds - state.profile.get(PARTS, 0)) / kernels - 1) >= NOTABLE_SHARE:
        slowed = [
            (row.in_model_ms - row.total_ms, row.task) for row in rows if row.in_model_ms and row.total_ms
        ]
        loss, task = max(slowed, default=(0, ""))
        worst = f" `{task}` loses most, {text.milliseconds(loss)}." if loss > 0 else ""
        yield (
            f"The model takes {excess:.0%} longer than its kernels timed alone, where caches are warm "
            f"and nothing lies between two kernels.{worst}"
        )


def _wasted_trials(history: History, rows: list[TaskRow]) -> Iterator[str]:
    state = history.state
    if state.trials and state.failed_trials / state.trials >= NOTABLE_SHARE:
        outcomes = tables.trial_outcomes(state)
        del outcomes[tables.VALID]
        kind, amount = outcomes.most_common(1)[0]
        yield (
            f"{state.failed_trials:,} of {text.count(state.trials, 'trial')} failed, {amount:,} of them with "
            f"`{kind}`. Open a task below for the messages."
        )


def _noise(history: History, rows: list[TaskRow]) -> Iterator[str]:
    scatter = [row.noise for row in rows if row.noise is not None]
    if scatter and (typical := statistics.median(scatter)) >= NOISY:
        yield (
            f"Repeated timings of one kernel typically differed by {typical:.0%}. "
            "On a quieter machine, search could tell smaller gains apart."
        )


def _share(rows: list[TaskRow]) -> float:
    return sum(row.share or 0 for row in rows)


def _names(rows: list[TaskRow]) -> str:
    more = f" and {len(rows) - NAMED_TASKS} more" if len(rows) > NAMED_TASKS else ""
    return ", ".join(f"`{row.task}`" for row in rows[:NAMED_TASKS]) + more
