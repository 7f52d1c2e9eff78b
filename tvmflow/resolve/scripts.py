"""Programs that reproduce a failure with plain TVM, fit for a bug report."""

import textwrap

from tvmflow.domain.environment import Environment
from tvmflow.domain.failure import Failure, FailureKind, Step
from tvmflow.domain.task import Workload

_LOAD = """\
import faulthandler
import json

import numpy as np
import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms

faulthandler.enable()
target = tvm.target.Target(json.loads(TARGET))
module = ms.database.Workload.from_json(WORKLOAD).mod
print(module.script(), flush=True)
"""

_REPLAY = """
schedule = s_tir.Schedule(module)
s_tir.Trace.apply_json_to_schedule(json.loads(TRACE), schedule)
print(schedule.trace, flush=True)
"""

_UNSCHEDULED = """
schedule = s_tir.Schedule(module)
"""

_BUILD = """\
faulthandler.dump_traceback_later(SECONDS, exit=True)
library = tvm.tirx.build(schedule.mod, target)
print("It builds.", flush=True)
"""

_VERIFY_GPU = """
if target.kind.name != "llvm":
    limits = {
        name: int(target.attrs[name])
        for name in ("max_threads_per_block", "max_shared_memory_per_block")
        if name in target.attrs
    }
    context = ms.TuneContext(module, target=target, space_generator="post-order-apply")
    for postprocessor in context.space_generator.postprocs:
        if isinstance(postprocessor, ms.postproc.VerifyGPUCode) and not postprocessor.apply(schedule):
            raise SystemExit(f"VerifyGPUCode rejects it, with the limits {limits}")
"""

_RUN = """

def run(library, device):
    random = np.random.default_rng(0)
    tensors = []
    for info in ms.arg_info.ArgInfo.from_prim_func(module["main"]):
        values = random.uniform(0, 1, [int(extent) for extent in info.shape])
        tensors.append(tvm.runtime.tensor(np.asarray(values).astype(str(info.dtype)), device))
    library(*tensors)
    return [tensor.numpy() for tensor in tensors]


faulthandler.dump_traceback_later(SECONDS, exit=True)
actual = run(library, tvm.device(target.get_target_device_type()))
expected = run(tvm.tirx.build(module, "llvm"), tvm.cpu())
for ours, theirs in zip(actual, expected):
    scale = float(np.abs(theirs.astype("float64")).max(initial=0))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3 * scale)
print("It runs, and agrees with the unscheduled kernel.")
"""

_SEARCH = """
faulthandler.dump_traceback_later(SECONDS, exit=True)
context = ms.TuneContext(module, target=target, space_generator="post-order-apply", search_strategy=STRATEGY)
context.pre_tuning(
    max_trials=4,
    num_trials_per_iter=4,
    design_spaces=context.generate_design_space(),
    database=ms.database.MemoryDatabase(),
    cost_model=ms.cost_model.RandomModel(),
)
if not context.generate_measure_candidates():
    raise SystemExit("The search gives no valid candidate.")
print("The search gives candidates.")
"""


def for_schedule(
    failure: Failure,
    step: Step,
    workload: Workload,
    trace: str | None,
    environment: Environment,
    seconds: float,
) -> str:
    """Replay a trace and build it; run it too if that is where it failed. No trace means no schedule."""
    body = (_REPLAY if trace else _UNSCHEDULED) + _BUILD
    if step == "run":
        body += _RUN
    elif failure.kind in {FailureKind.NO_VALID_CANDIDATE, FailureKind.DEVICE_LIMIT}:
        body += _VERIFY_GPU
    return _script(failure, workload, environment, body, TRACE=trace, SECONDS=seconds)


def for_search(
    failure: Failure, workload: Workload, strategy: str, environment: Environment, seconds: float
) -> str:
    return _script(failure, workload, environment, _SEARCH, STRATEGY=strategy, SECONDS=seconds)


def _script(
    failure: Failure, workload: Workload, environment: Environment, body: str, **values: object
) -> str:
    about = f"{failure.kind.value}, seen with apache-tvm {environment.tvm_version}. {failure.cause}"
    printable = "".join(letter if letter.isprintable() else " " for letter in about)
    comment = textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")
    values = {"TARGET": environment.target, **values, "WORKLOAD": [workload.hash, workload.module]}
    constants = "".join(f"{name} = {value!r}\n" for name, value in values.items() if value is not None)
    return f"#!/usr/bin/env python\n#\n{comment}\n\n{constants}\n{_LOAD}{body}"
