"""The workers' handlers, called in the test's own process."""

import functools

import numpy as np
import onnx
import onnx.parser
import tvm
from tvm import relax, te

from tvmflow.compiler.codegen.serial import without_threads
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.target.gpu_limits import build_for_gpu
from tvmflow.compiler.workload import encode
from tvmflow.domain.candidate import Candidate, Origin, Record
from tvmflow.domain.jobs import Build, Compile, DescribeTarget, ExtractTasks, Propose
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.plan import GraphPlan, Plan

ORIN = "nvidia/jetson-agx-orin-64gb"
STOCK = GraphPlan(pipeline="stock")
FALLBACK = Candidate(origin=Origin.FALLBACK)
HEADER = '<ir_version: 8, opset_import: ["": 18]>'

TWO_CONVOLUTIONS = """
net (float[1,2,8,8] x) => (float[1,1,8,8] left, float[1,64] right)
<float[2,2,1,1] w = {1, -2, 3, 4}, float[2,2,1,1] v = {-1, 2, 0.5, 1}, float[2] b = {1, -1},
 int64[2] shape = {1, 64}> {
    [first] c1 = Conv(x, w, b)
    [first_relu] r1 = Relu(c1)
    [second] c2 = Conv(r1, v, b)
    [second_relu] r2 = Relu(c2)
    [halves] left, half = Split<axis = 1, num_outputs = 2>(r2)
    [flat] right = Reshape(half, shape)
}"""

RESHAPE_AND_SPLIT = """
head (float[1,32,4,4] x) => (float[1,2,4,16] q, float[1,2,4,16] k, float[1,2,8,16] v)
<int64[4] shape = {1, 2, 16, 16}, int64[3] sizes = {4, 4, 8}> {
    heads = Reshape(x, shape)
    q, k, v = Split<axis = 2>(heads, sizes)
}"""


@functools.cache
def environment_of(target="native", threads=2, measure=None):
    measure = measure or ("local" if target == "native" else "none")
    return handle(DescribeTarget(target=target, threads=threads, measure=measure))


def onnx_files(folder, graph):
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(HEADER + graph), path)
    return ModelFiles(path, path)


def matmul(size=16):
    a, b = te.placeholder((size, size), name="a"), te.placeholder((size, size), name="b")
    k = te.reduce_axis((0, size), "k")
    product = te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="product")
    return encode(te.create_prim_func([a, b, product]))


def extract(files, target="native", graph=STOCK):
    return handle(ExtractTasks(model=files, graph=graph, environment=environment_of(target)))


def build(workload, candidate, scratch, target="native", **fields):
    fields = {"plan": Plan(), "environment": environment_of(target)} | fields
    return handle(Build(workload=workload, candidate=candidate, scratch=scratch, **fields))


def records_of(task, scratch, target="native", variant=None, candidate=FALLBACK):
    variant = variant or task.variants[0]
    return tuple(
        Record(
            task=task.key,
            variant=variant.name,
            workload=workload.hash,
            decisions={},
            trace=build(workload, candidate, scratch, target).trace,
            seconds=None,
            environment=environment_of(target).key,
        )
        for workload in variant.workloads
    )


def compile_model(files, records, folder, target="native", graph=STOCK, **fields):
    environment = environment_of(target)
    return handle(
        Compile(model=files, graph=graph, records=records, environment=environment, folder=folder, **fields)
    )


def run_model(path, *inputs):
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(path)), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, inputs))
    return [result.numpy()] if isinstance(result, tvm.runtime.Tensor) else [part.numpy() for part in result]


def run_kernel(library, path, *arrays):
    """Call a kernel's library, and return all its arguments as it left them."""
    path.write_bytes(library)
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.runtime.load_module(str(path))["main"](*tensors)
    return [tensor.numpy() for tensor in tensors]


def random_array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def on_cpu(module, *arrays):
    """Run a GPU schedule's loops one after another, and return all arguments as it left them."""
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.compile(without_threads(module)["main"], "llvm")(*tensors)
    return [tensor.numpy() for tensor in tensors]


def device_source(module, target):
    """Return the code that TVM generates for a GPU."""
    return build_for_gpu(module, tvm_target(environment_of(target))).imports[0].inspect_source()


def propose(workload, target="native", count=2, history=(), seed=0, **plan):
    plan = Plan(**{"strategy": "replay-trace"} | plan)
    environment = environment_of(target)
    return handle(
        Propose(
            workload=workload, plan=plan, environment=environment, history=history, count=count, seed=seed
        )
    )
