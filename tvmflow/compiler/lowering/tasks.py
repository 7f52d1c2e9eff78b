"""The tasks of a module whose kernels TVM or the user wrote."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence

import tvm
from tvm import tirx

from tvmflow.compiler.lowering.calls import called_kernels, kernels
from tvmflow.compiler.lowering.kernel_facts import bytes_of, flop_of, is_static
from tvmflow.compiler.lowering.lineage import SourceOperator
from tvmflow.compiler.lowering.lowered import Lowered
from tvmflow.compiler.schedules.construct import knobs
from tvmflow.compiler.schedules.gpu_product import product_knobs
from tvmflow.compiler.target.gpu_limits import is_launched
from tvmflow.compiler.workload import encode
from tvmflow.domain.environment import Environment
from tvmflow.domain.task import STOCK_VARIANT, Task, Variant, Workload

MOST_NAME_LETTERS = 48


def find_tasks(
    module: tvm.IRModule, sources: dict[str, list[list[SourceOperator]]], environment: Environment
) -> Lowered:
    functions = kernels(module)
    # TVM's sorts for a GPU come with their launches, so there is nothing to search, and no CPU can run them.
    is_open = {
        name: is_static(func) and not (sources and is_launched(func)) for name, func in functions.items()
    }
    calls = Counter(name for name in called_kernels(module) if is_open[name])
    alike: dict[str, list[str]] = {}
    workloads: dict[str, Workload] = {}
    for name in calls:
        workload = tunable(functions[name], environment)
        workloads.setdefault(workload.hash, workload)
        alike.setdefault(workload.hash, []).append(name)

    tasks = []
    task_of_kernel: dict[str, str] = {}
    for digest, names in alike.items():
        func = functions[names[0]]
        sites = [site for name in names for site in sources.get(name, ())]
        operators = tuple(source.operator for source in sites[0]) if sites else (names[0],)
        task = Task(
            key=task_key(operators, func, digest),
            operators=operators,
            calls=sum(calls[name] for name in names),
            flop=flop_of(func),
            bytes=sum(bytes_of(param) for param in func.params),
            nodes=tuple(dict.fromkeys(source.node for site in sites for source in site if source.node)),
            variants=(Variant(name=STOCK_VARIANT, workloads=(workloads[digest],)),),
        )
        tasks.append(task)
        task_of_kernel |= dict.fromkeys(names, task.key)
    return Lowered(module, tuple(tasks), task_of_kernel)


def tunable(func: tirx.PrimFunc, environment: Environment) -> Workload:
    if not environment.on_gpu:
        return encode(func, knobs(func, environment))
    return encode(func, product_knobs(func) if environment.kind == "cuda" else None)


def task_key(operators: Sequence[str], func: tirx.PrimFunc, digest: str) -> str:
    """Name the operators and the first and last shapes; the digest stands for attributes and the rest."""
    words = "_".join(word for word, _ in itertools.groupby(operators))
    name = re.sub(r"[^A-Za-z0-9_]", "_", words)[:MOST_NAME_LETTERS].strip("_") or "kernel"
    ends = (func.params[0], func.params[-1])
    shapes = dict.fromkeys("x".join(str(int(n)) for n in param.shape) or "scalar" for param in ends)
    return "-".join([name, *shapes, hashlib.sha256(digest.encode()).hexdigest()[:6]])
