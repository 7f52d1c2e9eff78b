"""The sentence that a diagnosis starts with: what is wrong and what to do, for someone new to TVM."""

import re
from dataclasses import dataclass

from tvmflow.domain.failure import FailureKind as Kind


@dataclass(frozen=True)
class Sign:
    """A kind of error that its text gives away, in any release of TVM."""

    pattern: str
    kind: Kind
    sentence: str
    today: str = ""
    """For an imported log: what to do with today's TVM and tvmflow."""
    is_only_tvms: bool = True
    """No other program prints it."""
    follows_a_task: bool = False
    """It is only the result of a task that ended without a schedule."""


SIGNS = (
    Sign(
        r"WinError (5|32)\]|PermissionError|being used by another process",
        Kind.ENVIRONMENT,
        "The system refused access to a file, so make its folder writable, and close what holds the file.",
        "Windows doesn't let TVM delete a library that it has loaded, and then every trial fails, whatever "
        "its schedule. In `tvmflow tune`, a file that can't be deleted never fails a trial.",
        is_only_tvms=False,
    ),
    Sign(
        r"(?i)no space left|disk quota exceeded|WinError 112\]",
        Kind.ENVIRONMENT,
        "The disk is full, so free some space.",
        is_only_tvms=False,
    ),
    Sign(
        r"(?i)cannot (get remote devices|request \S+ after)|failed to connect to server",
        Kind.ENVIRONMENT,
        "TVM couldn't reach the device, so check that its RPC server runs, and that the key is right.",
        "`tvmflow doctor --measure rpc://HOST:PORT/KEY` tests a tracker and its devices.",
    ),
    Sign(
        r"target\.build\.\w+ is not enabled|Device API \w+ is not enabled",
        Kind.ENVIRONMENT,
        "This TVM was built without the target's support, so install one that has it.",
    ),
    Sign(
        r"iterator is too large|maximum supported dimension for an ndarray",
        Kind.GRAPH_STAGE,
        "The model has too many branches for TVM to try every mix of layouts, so skip that search.",
        "The kernels that were tuned before it are sound, and today's TVM has no graph tuner. "
        "`tvmflow tune MODEL.onnx` chooses a layout at a bounded cost, however many branches there are.",
        is_only_tvms=False,
    ),
    Sign(
        r"Could not find any input nodes|input name.{0,40}(not found|doesn't exist|does not exist)"
        r"|User specified the shape for inputs that weren't found",
        Kind.GRAPH_STAGE,
        "The script probably names an input that the model doesn't have, so check the inputs' names.",
        "`tvmflow tune MODEL.onnx` reads the names from the file, and suggests the right one for a typo.",
    ),
    Sign(
        r"operators are not (supported|implemented)|OpNotImplemented",
        Kind.GRAPH_STAGE,
        "TVM can't import one of the model's operators, so export the model without it.",
        "`tvmflow tune MODEL.onnx` rewrites many such operators, and runs the others in ONNX Runtime.",
    ),
    Sign(
        r"is_zero\(\w+->min\)",
        Kind.BUILD_ERROR,
        "A stage that lies inside another has GPU blocks or threads of its own, so bind only the outer one.",
        "Today's TVM refuses such a schedule for CUDA too. Return it from a function, and "
        "`tvmflow tune FILE.py:FUNCTION` names the faulty step, and finds a schedule that keeps both fused.",
    ),
    Sign(
        r"Cannot allocate global memory",
        Kind.BUILD_ERROR,
        "A stage inside a GPU kernel needs memory that no kernel can ask for, so keep it in local memory.",
        "Return the schedule from a function, and `tvmflow tune FILE.py:FUNCTION` names the faulty step.",
    ),
    Sign(
        r"used before (its )?definition",
        Kind.BUILD_ERROR,
        "Folding one step of this kernel into the step before it broke the kernel, so turn that rule off.",
        "`tvmflow tune` does so by itself, and so does `tvmflow.autolog(resolve=True)` in your own script.",
    ),
    Sign(
        r"LocalBuilder: Timeout",
        Kind.BUILD_TIMEOUT,
        "TVM's builder ran out of time, which its start alone can use up, so raise its timeout_sec.",
    ),
    Sign(
        r"Did you forget to bind|directly accessed by (the )?host memory",
        Kind.BUILD_ERROR,
        "A kernel has no GPU schedule, so tune it, or give it a default one.",
        "`tvmflow tune` gives every kernel a schedule before it searches.",
        follows_a_task=True,
    ),
    Sign(
        r"Cannot find any valid schedule|No valid schedule|Cannot find tuned schedules?",
        Kind.NO_VALID_CANDIDATE,
        "No trial of a kernel succeeded, so look for the error of its first trial, earlier in the log.",
        follows_a_task=True,
    ),
)

BY_KIND = {
    Kind.NO_VALID_CANDIDATE: "TVM's search found no valid schedule for this kernel, so it needs other rules.",
    Kind.SEARCH_EXCEPTION: "TVM's search broke down on this kernel, so it needs other rules or strategies.",
    Kind.BUILD_ERROR: "TVM can't compile this schedule, so the kernel needs another one.",
    Kind.BUILD_TIMEOUT: "This schedule is too slow to compile, so it needs less unrolling or more time.",
    Kind.RUN_ERROR: "The compiled code fails when it runs, so check its device, or use another schedule.",
    Kind.RUN_TIMEOUT: "The compiled code doesn't finish in time, so it needs more time or another schedule.",
    Kind.WORKER_CRASH: "A process crashed or was killed, so try again, and then use another schedule.",
    Kind.OUT_OF_MEMORY: "There isn't enough memory, so close other programs, or use smaller shapes.",
    Kind.WRONG_RESULT: "The compiled code gives wrong values, so it must be built in another way.",
    Kind.DEVICE_LIMIT: "This schedule asks too much of the GPU, so it needs fewer threads or smaller tiles.",
    Kind.TOO_SLOW: "This kernel is far slower than the machine allows, so it needs another schedule.",
    Kind.ACCURACY: "Lower precision costs more than its budget, so lower fewer tasks, or raise --max-error.",
    Kind.STARVED: "The tuning ended before this task had a schedule, so give it a larger budget.",
    Kind.ENVIRONMENT: "The fault is in the machine and not in a schedule, so run `tvmflow doctor` there.",
    Kind.GRAPH_STAGE: "TVM can't handle the model as it is, so it needs simpler passes or another export.",
    Kind.EXPORT: "The compiled code couldn't be linked into a library, so check the C compiler.",
    Kind.UNKNOWN: "Nothing says why this failed, so run it again with tvmflow, which keeps the evidence.",
}

TODAY = (
    "`tvmflow tune MODEL` diagnoses such a failure while it happens, and retries with other settings. "
    "In a MetaSchedule script of your own, `tvmflow.autolog(resolve=True)` does the same."
)
TODAY_FOR_THE_MACHINE = "`tvmflow tune MODEL` tests the machine before it spends any of its budget."


def sign_in(error: str) -> Sign | None:
    return next((sign for sign in SIGNS if re.search(sign.pattern, error)), None)


def opening(kind: Kind, error: str = "") -> str:
    sign = sign_in(error)
    return sign.sentence if sign else BY_KIND[kind]


def today(kind: Kind, error: str = "") -> str:
    """Return what the owner of an old log can do now."""
    sign = sign_in(error)
    return (sign and sign.today) or (TODAY_FOR_THE_MACHINE if kind is Kind.ENVIRONMENT else TODAY)
