import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from tests.support.synthetic_run import SyntheticRun
from tests.support.tracked import history_of, without
from tvmflow.domain.candidate import Origin
from tvmflow.domain.failure import WHOLE_MODEL, Failure, FailureKind
from tvmflow.journal import events
from tvmflow.report import description, history, tables, text
from tvmflow.report.advice import advise
from tvmflow.report.run_charts import _attempts, run_charts
from tvmflow.report.run_page import run_page

STORY = list(SyntheticRun(tasks=5, trials=30).story("0"))


def advice_on(happenings):
    folded = history_of(happenings)
    return " ".join(advise(folded, tables.task_rows(folded.state)))


def test_the_curve_follows_the_state_after_every_entry():
    task = STORY[5].task
    story = [*STORY[:-9], events.BestWithdrawn(task=task), STORY[5], *STORY[-9:]]
    for length in range(len(story) + 1):
        folded = history_of(story[:length])
        if estimate := folded.state.estimated_seconds:
            assert folded.estimated_ms[-1].value == pytest.approx(
                1e3 * estimate, rel=2 * history.SMALLEST_MODEL_CHANGE
            )
        else:
            assert all(point.entry < length for point in folded.estimated_ms)


def test_a_run_can_be_drawn_and_described_at_every_moment():
    for length in range(len(STORY) + 1):
        folded = history_of(STORY[:length])
        assert all(
            chart.figure["data"] for chart in run_charts(folded, tables.task_rows(folded.state)).values()
        )
        assert description.SIGNATURE in description.describe(folded.state)
    assert "never started" in run_page(history_of([]))


def test_the_page_has_every_figure_and_the_failures_account():
    page = run_page(history_of(STORY))
    assert re.findall("<h3>(.*?)</h3>", page.replace("&#39;", "'"))[:7] == [
        *("Latency against trials", "Latency against time", "Where the model's time goes"),
        *("Tasks against the measured roofline", "Trials by outcome", "Where the run's time went"),
        "The resolver's attempts",
    ]
    for words in (
        "Every build ran past",
        "3 of 3 timed out",
        "Unroll at most 16",
        "<pre>import tvm",
        "seeded weights",
    ):
        assert words in page


def test_nothing_unmeasured_looks_measured():
    untimed = [
        event.model_copy(update={"seconds": None}) if isinstance(event, events.TrialPassed) else event
        for event in without(events.ModelTimed, events.ModelChecked, events.ModelProfiled)(STORY)
    ]
    folded = history_of(untimed)
    rows = tables.task_rows(folded.state)
    assert {(row.total_ms, row.share, row.gflops, row.first_latency_ms) for row in rows} == {(None,) * 4}
    assert [chart.title for chart in run_charts(folded, rows).values()] == [
        "Trials by outcome",
        "Where the run's time went",
        "The resolver's attempts",
    ]
    assert "Not timed. Not verified." in run_page(folded)


def test_shares_are_withheld_while_a_task_has_no_time():
    task = STORY[5].task
    story = [event for event in STORY if not (isinstance(event, events.Trial) and event.task == task)]
    rows = tables.task_rows(history_of(story).state)
    assert (rows[0].task, {row.share for row in rows}) == (task, {None})
    assert f"1 task ended with no schedule: `{task}`" in advice_on(story)


def test_advice_on_more_search_follows_the_curve():
    assert "no search" in advice_on(SyntheticRun(trials=0).story("0"))
    assert "got no trial" in advice_on(SyntheticRun(tasks=5, trials=1).story("0"))
    assert "unlikely to pay" in advice_on(SyntheticRun(tasks=1, trials=900).story("0"))
    story = list(SyntheticRun(tasks=1, trials=900).story("0"))
    last = max(index for index, event in enumerate(story) if isinstance(event, events.TrialPassed))
    story[last] = story[last].model_copy(update={"wins": True, "seconds": story[last].holder_seconds / 2})
    assert "should pay" in advice_on(story)


def test_timing_the_best_again_is_no_gain():
    story = [
        event.model_copy(update={"wins": False, "holder_seconds": event.holder_seconds / 2})
        if isinstance(event, events.TrialPassed) and event.holder_seconds
        else event
        for event in STORY
    ]
    assert all(row.first_latency_ms == row.latency_ms for row in tables.task_rows(history_of(story).state))
    assert "unlikely to pay. Search found nothing faster" in advice_on(story)


def test_trials_that_were_only_counted_belong_to_their_task():
    first_schedules = list(SyntheticRun(tasks=1, trials=0).story("0"))
    folded = history_of([*first_schedules, events.TrialsCounted(task=STORY[5].task, count=64)])
    rows = tables.task_rows(folded.state)
    assert rows[0].trials == folded.state.trials == 64
    assert "Trials by outcome" not in [chart.title for chart in run_charts(folded, rows).values()]


def test_noise_is_mentioned_only_when_timings_scatter():
    assert "quieter machine" in advice_on(SyntheticRun(trials=200, noise=0.5).story("0"))
    assert "quieter machine" not in advice_on(SyntheticRun(trials=200, noise=0.01).story("0"))


def test_a_long_list_of_failures_fits_the_description():
    failure = Failure(kind=FailureKind.GRAPH_STAGE, cause="<>" * 5000)
    retry = events.GraphAttemptStarted(remedy="simpler", description="&" * 5000)
    story = STORY[:-1] + [events.AttemptFailed(task=WHOLE_MODEL, failure=failure), retry] * 50
    story += [events.Noticed(text=f"{number}" + "*" * 900) for number in range(50)]
    state = history_of([*story, events.RunEnded(exit_status=1, message="|" * 9000)]).state
    assert description.SIGNATURE in description.describe(state)
    assert len(description.describe(state)) <= description.MAX_LENGTH
    assert [row.attempt for row in tables.failure_rows(state) if row.task == WHOLE_MODEL] == list(range(50))
    assert _attempts(state).figure["layout"]["yaxis"]["ticktext"][0] == WHOLE_MODEL


@settings(max_examples=200)
@given(
    st.lists(
        st.text("./\\ a_é(%", max_size=6) | st.text(min_size=190, max_size=300),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_safe_names_are_distinct_file_names_and_metric_keys(names):
    safe = [text.safe_name(name) for name in names]
    assert safe[0] != safe[1]
    for name in safe:
        _validate_metric_name(f"task_gflops/{name}")
        assert re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII) and ".." not in name


@pytest.mark.parametrize(
    ("value", "shown"),
    [(None, "n/a"), (0.01234, "0.0123"), (48.06, "48.1"), (99.96, "100"), (3669.2, "3,669")],
)
def test_numbers_keep_three_digits(value, shown):
    assert text.number(value) == shown


@pytest.mark.parametrize(
    ("kind", "way_out"), [(FailureKind.STARVED, "raise `--time`"), (FailureKind.BUILD_ERROR, "`--remedies`")]
)
def test_the_advice_on_a_fallback_follows_its_cause(kind, way_out):
    first = STORY[5]
    fallback = first.model_copy(
        update={"candidate": first.candidate.model_copy(update={"origin": Origin.FALLBACK})}
    )
    failed = events.AttemptFailed(task=first.task, failure=Failure(kind=kind, cause="It failed."))
    assert way_out in advice_on([*STORY[:5], failed, fallback])
