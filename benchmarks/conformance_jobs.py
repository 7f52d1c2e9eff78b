"""What the conformance benchmark runs in a worker, which a case may crash."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.conformance_cases import Case, mismatch
from tvmflow.domain.jobs import Job
from tvmflow.errors import InputError
from tvmflow.runtime.errors import CallError

Verdict = tuple[str, str]
"""`right`, `refused`, `wrong` or `crashed`, and the details."""


@dataclass(frozen=True, kw_only=True)
class RunCase(Job[Verdict]):
    case: Case
    plain: bool
    passed: Path
    """Gets an empty file for each repaired model that has given its case's outputs. None is built twice."""


def handle(job: RunCase) -> Verdict:
    return run_plain(job.case) if job.plain else run_tvmflow(job.case, job.passed)


def run_tvmflow(case: Case, passed: Path) -> Verdict:
    """Only a message for the user counts as a refusal. Any other exception is a crash."""
    from tests.support.first_build import first_build
    from tvmflow import models
    from tvmflow.config.settings import Settings

    shapes = {name: value.shape for name, value in case.inputs.items() if isinstance(value, np.ndarray)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "case.onnx")
        path.write_bytes(case.model)
        try:
            files = models.load(Settings(model=str(path), input=shapes, strict=True)).save(
                Path(folder, "model")
            )
            mark = passed / _fingerprint(onnx.load(files.prepared), case)
            if mark.exists():
                return "right", ""
            compiled = first_build(files, Path(folder, "compiled"))
        except InputError as error:
            return "refused", str(error).splitlines()[-1]
        try:
            outputs = _regrouped(compiled(_as_bytes(case.inputs)), case)
        except CallError as error:
            return "refused", str(error)
    if not (problem := mismatch(case, outputs)):
        mark.touch()
        return "right", ""
    return "wrong", problem + ("; ONNX Runtime fails the case too" if _reference_fails(case) else "")


def _as_bytes(inputs: dict[str, Any]) -> dict[str, Any]:
    """A compiled model takes 8-bit floats as their bytes."""
    return {
        name: x.view("uint8") if "float8" in np.asarray(x).dtype.name else x for name, x in inputs.items()
    }


def _regrouped(outputs: dict[str, np.ndarray], case: Case) -> list[Any]:
    """The items of a sequence `y` come as `y[0]`, `y[1]` and so on."""
    return [
        outputs.get(
            value.name, [array for name, array in outputs.items() if name.startswith(f"{value.name}[")]
        )
        for value in onnx.load_from_string(case.model).graph.output
    ]


def _fingerprint(repaired: onnx.ModelProto, case: Case) -> str:
    """Inner names are left out, since a case and its expanded twin often differ in nothing else."""
    graph = repaired.graph
    meanings: dict[str, Any] = {value.name: value.SerializeToString() for value in graph.input}
    for tensor in graph.initializer:
        name, tensor.name = tensor.name, ""
        meanings[name] = tensor.SerializeToString()
    for node in graph.node:
        attributes = sorted(attribute.SerializeToString() for attribute in node.attribute)
        call = _digest((node.op_type, attributes, [meanings.get(name) for name in node.input]))
        meanings |= {name: (call, place) for place, name in enumerate(node.output) if name}
    results = [(value.SerializeToString(), meanings[value.name]) for value in graph.output]
    values = [(a.dtype.name, a.shape, a.tobytes()) for a in _arrays([*case.inputs.values(), *case.outputs])]
    return _digest((results, values, case.rtol, case.atol))


def _arrays(values: list[Any]) -> list[np.ndarray]:
    return [a for v in values for a in (_arrays(v) if isinstance(v, list) else [np.asarray(v)])]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _reference_fails(case: Case) -> bool:
    import onnxruntime

    try:
        return bool(mismatch(case, onnxruntime.InferenceSession(case.model).run(None, case.inputs)))
    except Exception:  # It can't run the case, which says nothing about the expected values.
        return False


def run_plain(case: Case) -> Verdict:
    """Import, compile and run as TVM's tutorial does. Any exception counts as a refusal."""
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    def to_tvm(value: Any) -> Any:
        return [to_tvm(item) for item in value] if isinstance(value, list) else tvm.runtime.tensor(value)

    def from_tvm(value: Any) -> Any:
        if isinstance(value, tvm.runtime.Tensor):
            return value.numpy()
        if isinstance(value, tvm.runtime.ShapeTuple):
            return np.array(list(value), np.int64)
        return np.asarray(value) if isinstance(value, int | float) else [from_tvm(item) for item in value]

    try:
        module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load_from_string(case.model)))
        machine = relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
        result = from_tvm(machine["main"](*map(to_tvm, case.inputs.values())))
    except Exception as error:
        return "refused", f"{type(error).__name__}: {error}"[:300]
    problem = mismatch(case, [result] if len(case.outputs) == 1 else result)
    return ("wrong", problem) if problem else ("right", "")
