"""A run's result in plain sentences, shared by its page in MLflow and its report."""

from tvmflow.domain.outcome import REFERENCE_NAMES
from tvmflow.domain.precision import percent
from tvmflow.domain.speedup import NO_SPEEDUP
from tvmflow.errors import INTERRUPTED
from tvmflow.journal.state import RunState
from tvmflow.journal.summary import hand_schedule, summarise
from tvmflow.report import precision, sizes, text
from tvmflow.runtime.program import TVM


def ending(state: RunState) -> str:
    """Return `running`, `finished`, `interrupted` or `failed`."""
    if state.end is None:
        return "running"
    return {0: "finished", INTERRUPTED: "interrupted"}.get(state.end.exit_status, "failed")


def reference_name(state: RunState) -> str:
    return REFERENCE_NAMES[state.verification.reference] if state.verification else "the reference"


def peer_name(state: RunState) -> str:
    """Name what the model was timed against."""
    return state.timing.peer if state.timing and state.timing.provider else reference_name(state)


def headline(state: RunState) -> str:
    summary = summarise(state)
    if summary.latency_ms is not None:
        speed = text.milliseconds(summary.latency_ms)
        if state.timing and state.timing.by_entry:
            speed += f" on average over its {len(state.timing.by_entry)} entries"
        if summary.speedup and summary.reference_latency_ms:
            reference = f"{peer_name(state)} ({text.milliseconds(summary.reference_latency_ms)})"
            speed += f", {summary.speedup:.2f}x the speed of {reference}"
    elif estimate := state.estimated_seconds:
        speed = f"Kernels add up to {text.milliseconds(1e3 * estimate)}; the whole model isn't timed"
    elif speeds := [task.gflops for task in state.tasks.values() if task.gflops]:
        speed = f"Its fastest task reaches {text.number(max(speeds))} GFLOPS; the whole model isn't timed"
    else:
        speed = "Not timed"
    if state.verification is None or state.verification.passed != state.verification.verifies:
        return f"{speed}. Not verified."
    if state.verification.passed and summary.error is not None:
        return f"{speed}. Verified in lower precision, with an error of {percent(summary.error)}."
    if state.verification.passed:
        return f"{speed}. Verified against {state.verification.against}."
    return f"{speed}. Its outputs differ from those of {reference_name(state)}."


def timing_notes(state: RunState) -> list[str]:
    """Say what the speed is made of, and explain a speed-up that the two latencies don't give."""
    stories = (sizes.story(state), _parts(state), precision.story(state), _by_hand(state), search_gain(state))
    notes, timing = list(filter(None, stories)), state.timing
    if timing and timing.speedup and timing.reference_seconds:
        plain = timing.reference_seconds / timing.seconds
        if f"{plain:.2f}" != f"{timing.speedup:.2f}":
            notes.append(
                f"The speed-up is the median of the ratios in {timing.rounds} alternating rounds. The "
                f"latencies are medians of their own, which drift affects more. Their ratio is {plain:.2f}."
            )
    return notes


def _parts(state: RunState) -> str | None:
    if not (state.library and state.library.parts):
        return None
    count = sum(step.kind != TVM for step in state.library.entries[0].steps)
    share = summarise(state).onnx_runtime_share
    taken = (
        f", for {text.percent(share)} of its time" if share is not None else ", which no time here includes"
    )
    return f"The model runs {text.count(count, 'part')} in ONNX Runtime{taken}."


def _by_hand(state: RunState) -> str | None:
    if (hand := hand_schedule(state)) is None:
        return None
    if hand.speedup == 1:
        return (
            f"Your schedule takes {text.milliseconds(hand.latency_ms)}, and nothing that was tried beat it."
        )
    return (
        f"Your schedule takes {text.milliseconds(hand.latency_ms)}, and the tuned one "
        f"{text.milliseconds(hand.tuned_latency_ms)}: {hand.speedup:.2f}x as fast, side by side."
    )


def search_gain(state: RunState) -> str | None:
    if (speedup := state.search_speedup) is None:
        return None
    if speedup == NO_SPEEDUP:
        return (
            f"Search has{' so far' if state.end is None else ''} found nothing that makes the model faster."
        )
    return (
        f"Search made the model {speedup.ratio:.2f}x as fast as with its first schedules, side by side "
        f"({speedup.low:.2f}x to {speedup.high:.2f}x)."
    )


def inputs_tried(state: RunState) -> str | None:
    return state.verification.inputs_tried if state.verification else None


def situation(state: RunState) -> str | None:
    """Say why the run isn't simply done, and what continues it."""
    if state.end is None:
        return f"In progress: {state.stage}." if state.stage else None
    if ending(state) == "interrupted" and state.start and "source" not in state.start.settings:
        return f"Interrupted. Continue it with: tvmflow resume {state.start.run_id}"
    if ending(state) == "failed":
        return f"Failed with exit status {state.end.exit_status}. {state.end.message or ''}".rstrip()
    return None


def work_done(state: RunState) -> str:
    summary = summarise(state)
    statuses = ", ".join(
        f"{amount} {status}"
        for status, amount in summary.tasks.model_dump(exclude={"total"}).items()
        if amount
    )
    tasks = text.count(summary.tasks.total, "task") + (f" ({statuses})" if statuses else "")
    failed = f" ({summary.trials.failed:,} failed)" if summary.trials.failed else ""
    return (
        f"{tasks}, {text.count(summary.trials.total, 'trial')}{failed}, "
        f"{text.duration(summary.search_seconds)} of search, {text.duration(summary.seconds)} in all."
    )


def origin(state: RunState) -> str | None:
    if state.start is None or not (state.registration or state.start.model.training_run_id):
        return None
    version = state.registration.model_uri if state.registration else None
    return str(state.start.model.origin(state.start.run_id, version))


def load_line(state: RunState) -> str | None:
    return f"mlflow.pyfunc.load_model({state.registration.model_uri!r})" if state.registration else None
