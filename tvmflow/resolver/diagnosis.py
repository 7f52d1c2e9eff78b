"""From what a job left behind to the kind of failure, its cause in plain words, and the evidence."""

import errno
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from tvmflow.domain.build_plan import NodesRefused, RefusedNode
from tvmflow.domain.candidate import Origin
from tvmflow.domain.divergence_job import Divergence
from tvmflow.domain.evidence import Evidence
from tvmflow.domain.failure import Failure, FailureKind, Fault, Step
from tvmflow.domain.outcome import REFERENCE_NAMES, Verification, on_inputs
from tvmflow.errors import InputError, MachineError
from tvmflow.journal.events import TrialFailed
from tvmflow.resolver import plain_words

ModelStep = Literal["extract", "compile", "verify"]

OUTSIDE_SIGNALS = {"SIGKILL", "SIGTERM"}

_MACHINE_ERRNOS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.EACCES,
    errno.EPERM,
    errno.EMFILE,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EIO,
}
_MACHINE = re.compile(
    r"no space left on device|disk quota exceeded|read-only file system|too many open files"
    r"|failed to map segment from shared object|no cuda-capable device|cuda driver version is insufficient"
    r"|\[WinError (5|32|112)\]|\[Errno 13\]|cannot get remote devices",
    re.IGNORECASE,
)
_MEMORY = re.compile(r"MemoryError|bad_alloc|out.of.memory|cannot allocate memory", re.IGNORECASE)
_DEVICE_LIMIT = re.compile(
    r"greater than the allowed maximum|too much shared|too many resources|launch_out_of_resources"
    r"|invalid_work_group_size|invalid configuration argument"
    r"|and max_(threads|shared_memory)_per_block is|and the device allows"
    r"|exceeds? .{0,60}(threads|shared|local memory|registers)",
    re.IGNORECASE,
)
_BY_STEP: dict[str, FailureKind] = {
    "propose": FailureKind.SEARCH_EXCEPTION,
    "build": FailureKind.BUILD_ERROR,
    "run": FailureKind.RUN_ERROR,
}
_ACTIVITY = {
    "propose": "searching for a schedule",
    "build": "building a schedule",
    "run": "running a schedule",
    "extract": "cutting the model into kernels",
    "compile": "compiling the model",
    "verify": "running the compiled model",
}
_NAMED_NODES = 3
_HEADLINE_LENGTH = 400


def is_the_machines(fault: Fault) -> bool:
    """Whether no other schedule would fare better."""
    return (
        fault.exit_status == MachineError.exit_status
        or fault.errno in _MACHINE_ERRNOS
        or bool(_MACHINE.search(fault.message))
    )


def came_from_outside(fault: Fault) -> bool:
    """Whether a worker died through no fault of its own code, as far as its signal tells."""
    return fault.ending == "crash" and fault.signal in OUTSIDE_SIGNALS


def kind_of(step: Step, fault: Fault) -> FailureKind:
    if is_the_machines(fault):
        return FailureKind.ENVIRONMENT
    if _is_out_of_memory(fault):
        return FailureKind.OUT_OF_MEMORY
    if fault.ending == "crash":
        return FailureKind.WORKER_CRASH
    if fault.ending == "timeout":
        timeouts = {"build": FailureKind.BUILD_TIMEOUT, "run": FailureKind.RUN_TIMEOUT}
        return timeouts.get(step, FailureKind.SEARCH_EXCEPTION)
    if fault.error_type == "DeviceLimitError" or _DEVICE_LIMIT.search(fault.message):
        return FailureKind.DEVICE_LIMIT
    return _BY_STEP[step] if fault.error_type else FailureKind.UNKNOWN


def explained(kind: FailureKind, happened: str, evidence: Evidence | None = None) -> Failure:
    """Start the cause with a plain sentence. What `happened`, with TVM's own words, follows it."""
    evidence = evidence or Evidence()
    opening = plain_words.opening(kind, f"{evidence.error or ''} {evidence.hidden_error or ''}")
    return Failure(kind=kind, cause=f"{opening} {happened}".rstrip(), evidence=evidence)


def of_trials(trials: Sequence[TrialFailed]) -> tuple[Failure, TrialFailed]:
    """Diagnose candidates that all failed by their commonest kind. Also return one that shows it."""
    kinds = Counter(trial.kind for trial in trials)
    kind = kinds.most_common(1)[0][0]
    example = next(trial for trial in reversed(trials) if trial.kind is kind)
    if example.fault:
        cause, evidence = what_happened(example.step or "build", example.fault), _evidence(example.fault)
    else:
        cause = f"The scheduled kernel's output differs from the unscheduled kernel's. {example.message}"
        evidence = Evidence(mismatch=example.message)
    counts = ", ".join(f"{count} {each.value}" for each, count in kinds.most_common())
    evidence = evidence.changed(schedule=example.candidate.origin, candidates=counts)
    return explained(kind, cause, evidence), example


def of_search(fault: Fault) -> Failure:
    return explained(kind_of("propose", fault), what_happened("propose", fault), _evidence(fault))


def of_rejections(rejections: Mapping[str, int], hidden_error: str | None) -> Failure:
    """Diagnose a search that proposed nothing."""
    refusals = {name: count for name, count in rejections.items() if count}
    evidence = Evidence(rejections=dict(rejections), hidden_error=hidden_error)
    if refusals:
        counts = " and ".join(f"{name} rejected {count}" for name, count in refusals.items())
        cause = f"No sampled schedule was valid: {counts}."
    else:
        cause = "The search space holds no schedule."
    kind = FailureKind.NO_VALID_CANDIDATE
    if hidden_error:
        cause += f" The error behind that: {headline(hidden_error)}"
        if _DEVICE_LIMIT.search(hidden_error):
            kind = FailureKind.DEVICE_LIMIT
    return explained(kind, cause, evidence)


def of_starvation(option: str, limit: float) -> Failure:
    return Failure(
        kind=FailureKind.STARVED,
        cause=f"The budget ran out before this task had a schedule, so raise {option}.",
        evidence=Evidence(limits={option: f"{limit:g}"}),
    )


def of_model(step: ModelStep | Step, fault: Fault, kernel: str | None = None) -> Failure:
    """Diagnose a stage that handles the whole model, or a fault of the machine in any step."""
    if is_the_machines(fault):
        kind = FailureKind.ENVIRONMENT
    elif _is_out_of_memory(fault):
        kind = FailureKind.OUT_OF_MEMORY
    elif step == "verify":
        kind = kind_of("run", fault)
    elif fault.stage == "export":
        kind = FailureKind.EXPORT
    else:
        kind = FailureKind.GRAPH_STAGE
    running = f" The kernel {kernel} was running." if kernel else ""
    stage = "import" if fault.stage == "import" else step
    evidence = _evidence(fault).changed(stage=stage, kernel=kernel)
    return explained(kind, what_happened(step, fault) + running, evidence)


def of_slowness(share: float, speed: float) -> Failure:
    """`share` is of the kernels' time, and `speed` of the task's roofline."""
    return explained(
        FailureKind.TOO_SLOW,
        f"It takes {share:.0%} of the kernels' time, and runs at {speed:.1%} of its roofline.",
        Evidence(roofline=f"{speed:.3f}"),
    )


def of_preparation(error: InputError) -> Failure:
    """Diagnose a build plan that the model can't be prepared by."""
    refused = {node.name: node.reason for node in error.nodes} if isinstance(error, NodesRefused) else {}
    return explained(
        FailureKind.GRAPH_STAGE,
        f"Preparing the model failed: {headline(str(error))}",
        Evidence(stage="prepare", error=str(error), refused=refused),
    )


def of_cuts(refused: Sequence[RefusedNode]) -> Failure:
    """Diagnose the nodes that TVM can't compile, and ONNX Runtime can run."""
    reasons = {node.name: node.reason.partition(". ")[0].removesuffix(".") + "." for node in refused}
    told = [f"{node.name!r} ({node.operator}) {reasons[node.name]}" for node in refused[:_NAMED_NODES]]
    more = f" There are {len(refused) - len(told)} more." * (len(refused) > len(told))
    return Failure(
        kind=FailureKind.GRAPH_STAGE,
        cause=f"TVM can't compile {len(refused)} of the model's nodes, so they need ONNX Runtime. "
        f"{' '.join(told)}{more}",
        evidence=Evidence(stage="prepare", refused=reasons),
    )


def of_kernel_in_model(fault: Fault, kernel: str, schedule: Origin) -> Failure:
    """Diagnose a kernel that passed alone and then failed in the compiled model."""
    return explained(
        kind_of("run", fault),
        f"{what_happened('verify', fault)} The kernel {kernel} was running.",
        _evidence(fault).changed(stage="verify", kernel=kernel, schedule=schedule),
    )


def of_mismatch(verification: Verification, divergence: Divergence | None) -> Failure:
    """Diagnose a model whose outputs are wrong. `divergence` is given when TVM's import is to blame."""
    wrong = {output.name: output.problem or "" for output in verification.outputs if not output.agrees}
    reference = REFERENCE_NAMES[verification.reference]
    where = f" in {', '.join(map(repr, wrong))}" if wrong else ""
    cause = f"The compiled model disagrees with {reference}{where}{verification.on_inputs}."
    evidence = Evidence(stage="verify", outputs=wrong, inputs=verification.failed_on)
    if verification.reference in ("pytorch", "function"):  # No other way of compiling would change that.
        fault = (
            "PyTorch's export to ONNX"
            if verification.reference == "pytorch"
            else "the model or that function"
        )
        cause += f" It computes what it was given, so the fault is in {fault}. {verification.problems[0]}"
        evidence = evidence.changed(stage="import")
        opening = "The model doesn't compute what it should, so correct its source, or your reference."
        return Failure(kind=FailureKind.WRONG_RESULT, cause=f"{opening} {cause}", evidence=evidence)
    if divergence:
        opening = "TVM misreads one of the model's operators, so export the model without it."
        cause = f"{opening} {cause} TVM imports it wrongly, and the first node that differs is {divergence}."
        evidence = evidence.changed(stage="import", node=divergence.node, operator=divergence.operator)
        return Failure(kind=FailureKind.WRONG_RESULT, cause=cause, evidence=evidence)
    return explained(FailureKind.WRONG_RESULT, cause, evidence)


def headline(message: str) -> str:
    """Return an error's text on one line. Of a long one, whose gist is at either end, drop the middle."""
    text = " ".join(message.split())
    half = _HEADLINE_LENGTH // 2
    return text if len(text) <= _HEADLINE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _is_out_of_memory(fault: Fault) -> bool:
    last_words = fault.details if fault.ending == "crash" else ""
    return fault.errno == errno.ENOMEM or bool(
        _MEMORY.search(f"{fault.error_type} {fault.message} {last_words}")
    )


def what_happened(step: str, fault: Fault) -> str:
    activity = _ACTIVITY[step] + on_inputs(fault.inputs)
    if _is_out_of_memory(fault):
        return f"Memory ran out while {activity}."
    if fault.ending == "crash":
        return f"The worker died{f' of {fault.signal}' if fault.signal else ''} while {activity}."
    if fault.ending == "timeout":
        return f"{activity.capitalize()} took too long. {headline(fault.message)}"
    return f"{activity.capitalize()} failed: {headline(fault.message)}"


def _evidence(fault: Fault) -> Evidence:
    return Evidence(
        error=f"{fault.error_type}: {fault.message}" if fault.error_type else fault.message,
        ending=fault.ending,
        signal=fault.signal,
        inputs=fault.inputs,
        details=fault.details,
    )
