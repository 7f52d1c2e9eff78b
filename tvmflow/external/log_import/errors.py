"""Finds the error that a console's text ends with, among whatever prose and scripts were pasted with it."""

import re

from tvmflow.domain.failure import FailureKind, Fault
from tvmflow.external.log_import.past import PastError
from tvmflow.resolver import diagnosis, plain_words

MOST_LETTERS = 200_000
"""Of the text's end."""
MOST_KEPT = 4000

_MARGIN = re.compile(r"^[> ]*(\d{4}-\d\d-\d\dT[\d:.]+Z )?", re.MULTILINE)
"""What a quoted mail or a CI job puts before each line."""
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)|Stack trace(?: returned \d+ entries)?:")
_RAISED = re.compile(
    r"(?<![\w.])(?<!except )(?:\w{1,40}\.){0,6}([A-Z]\w{0,40}(?:Error|Exception|NotImplemented))\s?: "
)
_CRASH = re.compile(r"Segmentation fault|Segfault encountered|Illegal instruction")
_UNNAMED = re.compile(rf"(?=Check failed: |{_CRASH.pattern})")
_FRAME = re.compile(r'File "?([^"\n]{1,300}\.py)"?, line \d+(?:, in (\w+))?')
_BANNER = re.compile(
    r"-{10,}|An error occurred during the execution of TVM\.|For more information, please see: \S+"
    r"|\[\d\d:\d\d:\d\d\] \S+:\d+:"
)
_OF_TVM = re.compile(r"(?i)(?<![a-z])(lib)?tvm(?!flow)|autotvm|auto_scheduler|meta_schedule")
_PLACES = {
    FailureKind.GRAPH_STAGE: r"graph_tuner|/frontend/|rela[xy]/(transform|pipeline)|tvm::rela[xy]::",
    FailureKind.EXPORT: r"export_library|(contrib|support)/(cc|ndk|tar)\.py",
    FailureKind.BUILD_ERROR: r"build_module|vm_build|tirx?/build|(te|tir)/schedule|tvm::(te|tir|codegen)",
    FailureKind.RUN_ERROR: r"graph_(executor|runtime)|tvm/(runtime|rpc)/(module|vm|client)|time_evaluator",
    FailureKind.SEARCH_EXCEPTION: r"meta_schedule|auto_scheduler|autotvm/(tuner|task)",
}
"""Where an error was raised tells the stage that failed."""


def last_error(text: str) -> PastError | None:
    """One that a traceback leads to counts before one that someone only mentions."""
    text = _MARGIN.sub("", text[-MOST_LETTERS:])
    starts = [found.start() for found in _TRACEBACK.finditer(text)]
    raised = [found for found in _RAISED.finditer(text) if _message(text, found.end())]
    ends = [next((one for one in raised if one.start() > start), None) for start in starts[-20:]]
    after = text.find("\n", raised[-1].end()) % (len(text) + 1) if raised else 0
    unnamed = list(_UNNAMED.finditer(text, after))
    found = next(filter(None, [*reversed(ends), *unnamed[-1:], *raised[-1:]]), None)
    if found is None:
        return None
    error_type = found[1] if found.re is _RAISED else ""
    message = _message(text, found.end())
    begin = min((start for start in starts if start <= found.start()), default=0)
    shown = f"{error_type}: {message}" if error_type else message
    kind = _kind(error_type, message, text[begin : found.end()])
    return PastError(kind, shown, text[begin : found.end() + len(message)][-MOST_KEPT:].strip())


def is_of_tvm(error: PastError, text: str) -> bool:
    sign = plain_words.sign_in(error.text)
    return bool(_OF_TVM.search(text) or (sign and sign.is_only_tvms))


def _message(text: str, start: int) -> str:
    """Return the first line that says something. TVM puts a banner or a backtrace of its own before it."""
    rest = text[start : start + MOST_KEPT]
    if _TRACEBACK.match(rest):
        rest = text[start:]
        inner = _RAISED.search(rest) or _UNNAMED.search(rest)
        return "" if inner is None or inner.re is _RAISED else _message(rest, inner.start())
    lines = (" ".join(line.split()) for line in _BANNER.sub("", rest).splitlines())
    line = next(filter(None, lines), "")
    return re.split(r"Stack trace|\[bt\]|, all_cost[:=]", line)[0].strip()[:1000]


def _kind(error_type: str, message: str, traceback: str) -> FailureKind:
    if sign := plain_words.sign_in(f"{error_type} {message}"):
        return sign.kind
    fault = Fault(
        ending="crash" if _CRASH.search(message) else "exception", message=message, error_type=error_type
    )
    if (kind := diagnosis.kind_of("run", fault)) not in (FailureKind.RUN_ERROR, FailureKind.UNKNOWN):
        return kind
    # The deepest frame of Python's comes first, since C++'s pass through the runtime whatever went wrong.
    frames = [" ".join(frame).replace("\\", "/") for frame in _FRAME.findall(traceback)]
    for place in (*reversed(frames), traceback):
        for kind, pattern in _PLACES.items():
            if re.search(pattern, place):
                return kind
    return FailureKind.SEARCH_EXCEPTION if error_type == "ScheduleError" else FailureKind.UNKNOWN
