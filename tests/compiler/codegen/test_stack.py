"""A tile of AVX-512 sums is large enough for TVM to take it from the heap, which halves a kernel's speed."""

import re

import pytest
from tvm import s_tir

from tests.models.graphs import load, parse
from tests.support import workers
from tvmflow.compiler.codegen.cpu import build_for_cpu
from tvmflow.compiler.schedules.construct import construct
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.workload import decode
from tvmflow.domain.plan import GraphPlan

ZEN4 = '{"kind": "llvm", "mcpu": "znver4", "mtriple": "x86_64-linux-gnu"}'


@pytest.mark.parametrize(
    ("dtype", "operator", "multiply_add"),
    [("float", "MatMul", "vfmadd"), ("uint8", "MatMulInteger", "vpdpbusd")],
)
def test_a_reductions_loop_stores_nothing(dtype, operator, multiply_add, tmp_path):
    weights = workers.random_array(384, 1536)
    weights = weights if dtype == "float" else (100 * weights.clip(-1, 1)).astype("int8")
    model = parse(f"({dtype}[128,384] x) => (y) {{ y = {operator}(x, w) }}", w=weights)
    tasks = workers.extract(load(model, tmp_path).save(tmp_path / "model"), ZEN4, GraphPlan()).tasks
    schedule = s_tir.Schedule(decode(max(tasks, key=lambda task: task.flop or 0).variants[0].workloads[0]))
    construct(schedule, {"tile": "8x3", "order": "columns"}, environment := workers.environment_of(ZEN4))
    assembly = build_for_cpu(schedule.mod, tvm_target(environment)).inspect_source("asm")
    loop = max(re.split(r"\n\.LBB|\n\tj", assembly), key=lambda block: block.count(multiply_add))
    assert loop.count(multiply_add) >= 24 and not re.search(r"vmov\w+\s+%zmm\d+, .*\(", loop)
