"""From a model and its records to one exported library."""

import functools
import hashlib
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, te, tirx

from tvmflow.compiler.codegen import cuda, linker, objects, thread_pool, weights
from tvmflow.compiler.codegen.cpu import build_for_cpu, uses_tiles
from tvmflow.compiler.codegen.vectoriser import wraps_around
from tvmflow.compiler.frontend.importer import Imported, ImportedEntry
from tvmflow.compiler.frontend.sources import import_entries
from tvmflow.compiler.lowering.calls import called_kernels, fresh_results, kernels
from tvmflow.compiler.lowering.kernel_facts import is_static
from tvmflow.compiler.lowering.legalise import legalise_ops
from tvmflow.compiler.lowering.lowered import Lowered
from tvmflow.compiler.lowering.tiled.tasks import Known
from tvmflow.compiler.pipeline import lower_imported
from tvmflow.compiler.schedules.fallback import fallback_schedule
from tvmflow.compiler.target.describe import host_target, tvm_target
from tvmflow.compiler.target.gpu_limits import build_for_gpu, is_launched, uses_tensor_cores
from tvmflow.compiler.workload import as_module, decode, encode, replay
from tvmflow.config.machine import usable_cores
from tvmflow.cuts.steps import Part
from tvmflow.domain.environment import Environment
from tvmflow.domain.job_stage import in_stage
from tvmflow.domain.jobs import Compile
from tvmflow.domain.model import GraphFacts
from tvmflow.domain.outcome import PARTS, Library
from tvmflow.files import replacing, write_atomically
from tvmflow.runtime import weights as stored_weights
from tvmflow.runtime.manifest import checksum
from tvmflow.runtime.program import ONNX_RUNTIME, Entry, Step, tensors


@dataclass
class Code:
    """The kernels of a model: those already generated, and those still to be."""

    objects: dict[str, Path] = field(default_factory=dict)
    scheduled: dict[str, tirx.PrimFunc] = field(default_factory=dict)
    tasks: dict[str, str] = field(default_factory=dict)
    with_record: set[str] = field(default_factory=set)
    ready_made: set[str] = field(default_factory=set)
    """TVM's sorts and scans for a GPU. They take no schedule, so they don't count as lacking one."""


def compile_model(job: Compile) -> Library:
    environment = job.environment
    archive = job.archive or (environment.device is None and linker.find_linker(environment) is None)
    library = job.folder / ("model.tar" if archive else f"model{linker.library_suffix(environment)}")
    job.folder.mkdir(parents=True, exist_ok=True)
    with stored_weights.Writer(job.folder) as writer:
        program = _Program(job, writer)
        entries = tuple(map(program.add_entry, import_entries(job.model)))
    code = program.code
    export_library(_executable(program.graphs, code, environment), list(code.objects.values()), library, job)
    return Library(
        file=library.name,
        sha256=checksum(library),
        entries=entries,
        axes=program.facts.axes,
        parts=program.parts,
        constant_inputs=program.facts.constant_inputs,
        kernels=len((code.objects.keys() | code.scheduled.keys()) - code.ready_made),
        kernels_with_record=len(code.with_record),
        tasks=code.tasks | dict.fromkeys(program.parts, PARTS),
        module_hash=program.module_hash,
        uses_tiles=program.uses_tiles,
        cuda_compiler=cuda.compiler_for(environment),
        **writer.fields(),
    )


class _Program:
    """Collects the functions of all entries. Their weights go to the file as they come."""

    def __init__(self, job: Compile, writer: stored_weights.Writer) -> None:
        self._job, self._writer = job, writer
        self._known: Known = {}
        self._functions = 0
        self.code, self.graphs, self.facts = Code(), tvm.IRModule(), GraphFacts()
        self.parts: dict[str, str] = {}
        self.module_hash: str | None = None
        self.uses_tiles = False

    def add_entry(self, entry: ImportedEntry) -> Entry:
        job, self.facts = self._job, entry.facts
        fresh: set[str] = set()
        steps = (
            self._add_part(step) if isinstance(step, Part) else self._add_function(step, fresh)
            for step in entry.steps
        )
        return Entry(
            inputs=tensors(entry.inputs),
            outputs=tensors(entry.outputs),
            steps=tuple(steps),
            values=entry.facts.values,
            input_errors=entry.facts.input_errors,
            fresh=tuple(spec.name for spec in entry.outputs if spec.name in fresh),
            # A user's own kernel may use instructions that need TVM's alignment.
            reads_unaligned=job.model.function is None and not job.environment.on_gpu,
        )

    def _add_part(self, part: Part) -> Step:
        digest = hashlib.sha256(part.content).hexdigest()
        if (file := f"part-{digest[:12]}.onnx") not in self.parts:
            (self._job.folder / file).write_bytes(part.content)
            self.parts[file] = digest
        constants = tuple(map(self._writer.add, part.constants))
        return Step(
            kind=ONNX_RUNTIME, function=file, inputs=part.inputs, weights=constants, outputs=part.outputs
        )

    def _add_function(self, imported: Imported, fresh: set[str]) -> Step:
        job, suffix = self._job, f"_{self._functions}" if self._functions else ""
        self._functions += 1
        variants = {record.task: record.variant for record in job.records}
        lowered = lower_imported(imported, job.graph, job.environment, variants, self._known)
        if job.module_file is not None and not suffix:
            write_atomically(job.module_file, tvm.ir.save_json(lowered.module))

        # A reshape stays a view; any other operator that a pipeline left needs a kernel.
        with tvm_target(job.environment):
            module = legalise_ops(skip_ops=["relax.reshape"])(lowered.module)
        symbols = _schedule_kernels(module, lowered, job, self.code, suffix)
        results = zip(imported.outputs, fresh_results(module), strict=True)
        fresh.update(spec.name for spec, is_new in results if is_new)
        self.module_hash, self.uses_tiles = imported.module_hash, self.uses_tiles or uses_tiles(module)
        module, detached = weights.detach_weights(module, are_shared=bool(job.model.other_entries))
        for name, function in _calling_by_symbol(module, symbols, job.environment).items():
            is_main = name == "main"
            self.graphs[name + suffix * is_main] = (
                function.with_attr("global_symbol", name + suffix) if is_main else function
            )
        return Step(
            function=f"main{suffix}",
            inputs=tuple(spec.name for spec in imported.inputs),
            weights=tuple(self._writer.add(weights.as_array(weight)) for weight in detached),
            outputs=tuple(spec.name for spec in imported.outputs),
        )


def _schedule_kernels(
    module: tvm.IRModule, lowered: Lowered, job: Compile, code: Code, suffix: str
) -> dict[str, str]:
    """Add the module's kernels to `code`. Return their names in the library, by those in the module."""
    environment = job.environment
    traces = {(record.task, record.workload): record.trace for record in job.records}
    # Kernels of one workload may name their blocks differently, and a trace finds blocks by name.
    workloads = {
        (task.key, workload.hash): workload
        for task in lowered.tasks
        for variant in task.variants
        for workload in variant.workloads
    }
    symbols = {}
    functions = kernels(module)
    for name in dict.fromkeys(called_kernels(module)):
        func, task = functions[name], lowered.task_of_kernel.get(name, "")
        workload = encode(func) if is_static(func) else None
        trace = traces.get((task, workload.hash)) if workload else None
        symbol = name + suffix
        if workload is None or trace is None:
            code.scheduled[symbol] = fallback_schedule(as_module(func), environment).mod["main"]
            if not task and is_launched(func):
                code.ready_made.add(symbol)
        else:
            symbol = objects.symbol(workload.hash, trace, environment)
            if code.tasks.get(symbol, task) != task:
                symbol = f"{symbol}_{name}{suffix}"  # Two tasks with the same code are still timed apart.
            kept = objects.kept_object(job.scratch, symbol) if job.scratch else None
            if kept and kept.is_file():
                code.objects[symbol] = kept
            elif symbol not in code.scheduled:
                unscheduled = decode(workloads.get((task, workload.hash), workload))
                code.scheduled[symbol] = replay(unscheduled, trace).mod["main"]
            code.with_record.add(symbol)
        symbols[name] = symbol
        if task:
            code.tasks[symbol] = task
    return symbols


def _calling_by_symbol(
    module: tvm.IRModule, symbols: dict[str, str], environment: Environment
) -> dict[str, Any]:
    """Return the module's functions without its kernels, ready to become bytecode."""
    passes = relax.transform
    with tvm_target(environment):
        module = tvm.transform.Sequential(
            [passes.ToNonDataflow(), passes.RemovePurityChecking(), passes.CallTIRRewrite()]
        )(module)
        module = tvm.transform.Sequential(
            [
                passes.StaticPlanBlockMemory(),
                passes.LowerAllocTensor(),
                passes.KillAfterLastUse(),
                passes.LowerRuntimeBuiltin(),
                passes.ComputePrimValue(),
                passes.VMShapeLower(),
                passes.AttachGlobalSymbol(),
            ]
        )(weights.allocate_empty_constants(module))
    return {
        str(name.name_hint): _Linker(symbols).visit_expr(each) if isinstance(each, relax.Function) else each
        for name, each in module.functions_items()
        if name.name_hint not in symbols
    }


@relax.expr_functor.mutator
class _Linker(relax.PyExprMutator):  # type: ignore[misc]
    def __init__(self, symbols: dict[str, str]) -> None:
        super().__init__()
        self._symbols = symbols

    def visit_global_var_(self, name: relax.GlobalVar) -> relax.Expr:
        return relax.ExternFunc(self._symbols[name.name_hint]) if name.name_hint in self._symbols else name


def _executable(module: tvm.IRModule, code: Code, environment: Environment) -> tvm.runtime.Module:
    """Build the graphs' bytecode, and the kernels that have no object."""
    target = tvm_target(environment)
    executable = relax.build(_with_host_code(module), host_target(environment), relax_pipeline=None).mod
    build, is_special = (
        (build_for_gpu, uses_tensor_cores) if environment.on_gpu else (build_for_cpu, wraps_around)
    )
    # Some kernels are built with another setting, and each kernel must be built as it was timed.
    groups: dict[object, dict[str, tirx.PrimFunc]] = {}
    for number, (name, func) in enumerate(code.scheduled.items()):
        # A GPU kernel that was timed has its code already. The others are shared among the cores.
        share = name if name in code.with_record and environment.device else number % usable_cores()
        key = (is_special(func), share if environment.on_gpu else None)
        groups.setdefault(key, {})[name] = func.with_attr("global_symbol", name)
    for group in groups.values():
        executable.import_module(build(tvm.IRModule(group), target))
    return executable


def _with_host_code(module: tvm.IRModule) -> tvm.IRModule:
    """TVM learns the target to export for from the module's own code, so there must be some."""
    anchor = te.create_prim_func([te.compute((1,), lambda _: tirx.const(0, "int32"))])
    module["tvmflow_anchor"] = anchor.with_attr("global_symbol", "tvmflow_anchor")
    return module


@in_stage("export")
def export_library(executable: tvm.runtime.Module, kept: Sequence[Path], library: Path, job: Compile) -> None:
    with objects.workspace(job.scratch or library.parent) as folder, replacing(library) as partial:
        pack = functools.partial(cuda.pack_compiled, executable, folder, job.environment, job.scratch)
        files = [
            *kept,
            *objects.written(executable, folder, pack if cuda.compiler_for(job.environment) else None),
        ]
        if library.suffix == ".tar":
            with tarfile.open(partial, "w") as archive:
                for file in files:
                    archive.add(file, file.name)
        else:
            thread_pool.link(files, partial, folder, job.environment)
