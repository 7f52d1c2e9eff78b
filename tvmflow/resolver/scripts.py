"""Programs that reproduce a failure with plain TVM, fit for a bug report."""

import textwrap
from pathlib import Path

from tvmflow.domain.environment import Environment
from tvmflow.domain.failure import Failure, FailureKind, Step
from tvmflow.domain.task import Workload
from tvmflow.python_address import python_address

_LOAD = """\
import faulthandler
import json
import runpy
import sys
import types

import numpy as np
import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms

faulthandler.enable()
target = tvm.target.Target(json.loads(TARGET))
module = ms.database.Workload.from_json(WORKLOAD).mod
print(module.script(), flush=True)
CONFIG = {}
"""

_TENSOR_CORES = """
import tvm.s_tir.tensor_intrin

CONFIG = {"tirx.merge_static_smem": target.kind.name == "cuda"}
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
with tvm.transform.PassContext(config=CONFIG):
    library = tvm.tirx.build(schedule.mod, target)
print("It builds.", flush=True)
"""

_CHECK_LIMITS = """

@tvm.instrument.pass_instrument
class CheckLimits:
    def run_after_pass(self, lowered, info):
        names = ("max_threads_per_block", "max_shared_memory_per_block")
        limits = {name: int(target.attrs[name]) for name in names}
        for func in lowered.functions.values() if info.name.endswith("MakePackedAPI") else ():
            on_device = func.attrs.get("calling_conv") == tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH
            if on_device and not s_tir.analysis.verify_gpu_code(func, limits):
                raise RuntimeError(f"The kernel is past the device's limits: {limits}")


with tvm.transform.PassContext(instruments=[CheckLimits()], config=CONFIG):
    tvm.tirx.build(schedule.mod, target)
print("It is within the device's limits.")
"""

_CHECK_MACHINE = """
offered = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
lacking = [name for name in CPU_FEATURES if name in offered and not offered[name].value]
if lacking or not tvm.target.codegen.llvm_get_system_triple().replace("arm64", "aarch64").startswith(MACHINE):
    raise SystemExit(f"This machine can't run the target's code: it needs {MACHINE} with {CPU_FEATURES}.")
"""

_RUN = """

def run(library, device):
    random = np.random.default_rng(0)
    tensors = []
    for info in ms.arg_info.ArgInfo.from_prim_func(module["main"]):
        values = random.uniform(-1, 1, [int(extent) for extent in info.shape])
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
# These rules use no tensor intrinsic, and TuneContext would spend 20 s importing them all.
sys.modules.setdefault("tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
kind = "llvm" if target.kind.name == "llvm" else "cuda"
space = ms.space_generator.PostOrderApply(
    sch_rules=ms.ScheduleRule.create(kind),
    postprocs=ms.Postproc.create(kind),
    mutator_probs=ms.Mutator.create(kind),
)
strategy = runpy.run_path(STRATEGY_FILE)[STRATEGY]() if STRATEGY_FILE else STRATEGY
context = ms.TuneContext(module, target=target, space_generator=space, search_strategy=strategy)
faulthandler.dump_traceback_later(SECONDS, exit=True)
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

_IMPORT = """\
import faulthandler
import json
import os
import tempfile

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

faulthandler.enable()
target = tvm.target.Target(json.loads(TARGET))
module = from_onnx(onnx.load(IMPORTED))
print("It is imported.", flush=True)
"""

_COMPILE = """
with target:
    executable = tvm.compile(relax.get_pipeline("zero")(module), target)
library = os.path.join(tempfile.mkdtemp(), "model.so")
executable.export_library(library)
print("It is compiled and exported.", flush=True)
"""

_COMPARE = """
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

random = np.random.default_rng(0)
session = onnxruntime.InferenceSession(SOURCE, providers=["CPUExecutionProvider"])
types = {
    value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    for value in onnx.load(SOURCE).graph.input
}
inputs = {
    value.name: random.uniform(-1, 1, value.shape).astype(types[value.name])
    for value in session.get_inputs()
}
device = tvm.device(target.get_target_device_type())
machine = relax.VirtualMachine(tvm.runtime.load_module(library), device)
result = machine["main"](*(tvm.runtime.tensor(array, device) for array in inputs.values()))
actual = [result] if isinstance(result, tvm.runtime.Tensor) else result
for ours, theirs in zip(actual, session.run(None, inputs)):
    scale = float(np.abs(theirs.astype("float64")).max(initial=0))
    np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-3, atol=1e-3 * scale)
print("It runs, and agrees with ONNX Runtime.")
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
    body = _LOAD + (_TENSOR_CORES if trace and '"Tensorize"' in trace else "")
    body += (_REPLAY if trace else _UNSCHEDULED) + _BUILD
    if step == "run":
        body += _CHECK_MACHINE + _RUN
    elif environment.on_gpu:
        body += _CHECK_LIMITS
    return _script(
        failure, environment, body, SECONDS=seconds, TRACE=trace, WORKLOAD=[workload.hash, workload.module]
    )


def for_search(
    failure: Failure, workload: Workload, strategy: str, environment: Environment, seconds: float
) -> str:
    body = _LOAD + _SEARCH
    file, name = python_address(strategy) or ("", strategy)
    return _script(
        failure,
        environment,
        body,
        STRATEGY_FILE=file,
        STRATEGY=name,
        SECONDS=seconds,
        WORKLOAD=[workload.hash, workload.module],
    )


def for_model(failure: Failure, source: Path, prepared: Path, environment: Environment) -> str:
    """Take an ONNX file through TVM's own pipeline as far as the stage that failed."""
    body = _IMPORT
    if failure.evidence.stage != "import" or failure.kind is FailureKind.WRONG_RESULT:
        body += _COMPILE
    if failure.kind is FailureKind.WRONG_RESULT or failure.evidence.stage == "verify":
        body += _CHECK_MACHINE + _COMPARE
    return _script(failure, environment, body, SOURCE=str(source), IMPORTED=str(prepared))


def _script(failure: Failure, environment: Environment, body: str, **values: object) -> str:
    about = f"{failure.kind.value}, seen with apache-tvm {environment.tvm_version}. {failure.cause}"
    printable = "".join(letter if letter.isprintable() else " " for letter in about)
    comment = textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")
    machine = {"MACHINE": environment.architecture, "CPU_FEATURES": environment.cpu_features}
    values = {"TARGET": environment.target, **(machine if _CHECK_MACHINE in body else {}), **values}
    constants = "".join(f"{name} = {value!r}\n" for name, value in values.items() if value is not None)
    # Python would take a comment on the first two lines for the file's encoding, if it looked like one.
    return f"#!/usr/bin/env python\n#\n{comment}\n\n{constants}\n{body}"
