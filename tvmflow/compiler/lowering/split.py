"""Cutting a fused kernel into a kernel for each stage, in a variant and in the model that calls it."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

from tvm import relax, s_tir, tirx

from tvmflow.compiler.lowering.calls import kernel_name, kernels, mutated
from tvmflow.compiler.lowering.kernel_facts import accesses, tensor_type
from tvmflow.compiler.lowering.lowered import Lowered
from tvmflow.compiler.lowering.tasks import tunable
from tvmflow.compiler.workload import decode
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import SplitWorkload
from tvmflow.domain.task import SPLIT_SUFFIX, Variant, Workload


@dataclass(frozen=True)
class Part:
    statements: tuple[tirx.Stmt, ...]
    reads: tuple[tirx.Var, ...]
    writes: tuple[tirx.Var, ...]
    own: tuple[tirx.Var, ...]
    """Buffers that stay inside the part."""

    @functools.cached_property
    def func(self) -> tirx.PrimFunc:
        body = tirx.SeqStmt(list(self.statements)) if len(self.statements) > 1 else self.statements[0]
        root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body, None, list(self.own)))
        func = tirx.PrimFunc([*self.reads, *self.writes], root)
        return func.with_attr({"tirx.noalias": True, "s_tir": True})


def split_workload(job: SplitWorkload) -> Variant | None:
    return split_variant(job.variant, job.environment)


def split_variant(variant: Variant, environment: Environment) -> Variant | None:
    whole = [decode(workload)["main"] for workload in variant.workloads]
    pieces = [[part.func for part in parts_of(func)] or [func] for func in whole]
    if all(len(funcs) == 1 for funcs in pieces):
        return None
    workloads: dict[str, Workload] = {}
    for func in (func for funcs in pieces for func in funcs):
        workload = tunable(func, environment)
        workloads.setdefault(workload.hash, workload)
    return Variant(name=variant.name + SPLIT_SUFFIX, workloads=tuple(workloads.values()))


def split_tasks(lowered: Lowered, variants: dict[str, str], environment: Environment) -> Lowered:
    """Call the parts of these tasks' kernels in place of the kernels. `variants` has the uncut names."""
    tasks = []
    for task in lowered.tasks:
        split = split_variant(task.variant(variants[task.key]), environment) if task.key in variants else None
        tasks.append(task.model_copy(update={"variants": (*task.variants, split)}) if split else task)
    splitter = _Splitter(lowered, variants)
    module = relax.transform.DeadCodeElimination()(mutated(lowered.module, splitter))
    remaining = kernels(module)
    task_of_kernel = {name: key for name, key in splitter.task_of_kernel.items() if name in remaining}
    return Lowered(module, tuple(tasks), task_of_kernel)


def parts_of(func: tirx.PrimFunc) -> list[Part]:
    """Return a kernel's stages in order, or nothing when it has only one."""
    if not isinstance(func.body, s_tir.SBlockRealize) or not isinstance(func.body.block.body, tirx.SeqStmt):
        return []
    root = func.body.block
    stages = list(root.body.seq)
    buffers = [*func.params, *root.alloc_buffers]
    reads, writes = zip(*(accesses(stage, buffers) for stage in stages), strict=True)

    # A cut may not separate the writers of a buffer, or the users of one that isn't in global memory.
    joined: set[int] = set()
    for index, buffer in enumerate(buffers):
        shared = buffer.scope() == "global"
        users = [i for i in range(len(stages)) if index in writes[i] or (not shared and index in reads[i])]
        joined.update(range(users[0] + 1, users[-1] + 1) if users else ())
    starts = [i for i in range(len(stages)) if i not in joined]

    parts = []
    for start, end in zip(starts, [*starts[1:], len(stages)], strict=True):
        written, read = set().union(*writes[start:end]), set().union(*reads[start:end])
        leaving = {i for i in written if i < len(func.params) or any(i in later for later in reads[end:])}
        if leaving:
            groups = (read - written, leaving, written - leaving)
            parts.append(
                Part(tuple(stages[start:end]), *(tuple(buffers[i] for i in sorted(g)) for g in groups))
            )
    return parts if len(parts) > 1 else []


@relax.expr_functor.mutator
class _Splitter(relax.PyExprMutator):  # type: ignore[misc]
    def __init__(self, lowered: Lowered, keys: Collection[str]) -> None:
        super().__init__(lowered.module)
        self.task_of_kernel = dict(lowered.task_of_kernel)
        self._kernels = {
            name: lowered.module[name] for name, key in lowered.task_of_kernel.items() if key in keys
        }

    def visit_call_(self, call: relax.Call) -> relax.Expr:
        call = self.visit_expr_post_order(call)
        name = kernel_name(call) or ""
        parts = parts_of(self._kernels[name]) if name in self._kernels else []
        if not parts:
            return call
        params, arguments = list(self._kernels[name].params), list(call.args[1].fields)
        values = {hash(param): argument for param, argument in zip(params, arguments, strict=False)}
        for number, part in enumerate(parts):
            kernel = self.builder_.add_func(part.func, f"{name}_part{number}")
            self.task_of_kernel[kernel.name_hint] = self.task_of_kernel[name]
            values |= zip(map(hash, part.writes), self._call_part(kernel, part, values), strict=True)

        fresh = iter(params[len(arguments) :])
        in_place = getattr(call.attrs, "inplace_indices", None) or [-1] * (len(params) - len(arguments))
        results = [values[hash(params[int(i)] if int(i) >= 0 else next(fresh))] for i in in_place]
        return relax.Tuple(results) if isinstance(call.ty, relax.TupleType) else results[0]

    def _call_part(
        self, kernel: relax.GlobalVar, part: Part, values: dict[int, relax.Expr]
    ) -> list[relax.Var]:
        inputs = [values[hash(buffer)] for buffer in (*part.reads, *part.writes) if hash(buffer) in values]
        types = [tensor_type(buffer) for buffer in part.writes]
        in_place = [len(part.reads) + i if hash(b) in values else -1 for i, b in enumerate(part.writes)]
        if max(in_place) >= 0:
            result = self.builder_.emit(relax.call_tir_inplace(kernel, relax.Tuple(inputs), in_place, types))
        else:
            result = self.builder_.emit(relax.call_tir(kernel, relax.Tuple(inputs), types))
        if not isinstance(result.ty, relax.TupleType):
            return [result]
        return [self.builder_.emit(relax.TupleGetItem(result, i)) for i in range(len(types))]
