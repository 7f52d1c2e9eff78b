"""From a model and its records to one exported library."""

import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tvm
from tvm import relax, te, tirx

from tvmflow.compiler.codegen import linker, objects, thread_pool, weights
from tvmflow.compiler.codegen.cpu import build_for_cpu, uses_tiles
from tvmflow.compiler.codegen.vectoriser import wraps_around
from tvmflow.compiler.frontend.sources import import_model
from tvmflow.compiler.lowering.calls import called_kernels, fresh_results, kernels
from tvmflow.compiler.lowering.kernel_facts import is_static
from tvmflow.compiler.lowering.legalise import legalise_ops
from tvmflow.compiler.lowering.lowered import Lowered
from tvmflow.compiler.pipeline import lower_imported
from tvmflow.compiler.schedules.fallback import fallback_schedule
from tvmflow.compiler.target.describe import host_target, tvm_target
from tvmflow.compiler.target.gpu_limits import build_for_gpu, uses_tensor_cores
from tvmflow.compiler.workload import as_module, decode, encode, replay
from tvmflow.domain.environment import Environment
from tvmflow.domain.job_stage import in_stage
from tvmflow.domain.jobs import Compile
from tvmflow.domain.outcome import Library
from tvmflow.files import replacing, write_atomically
from tvmflow.runtime import weights as stored_weights
from tvmflow.runtime.manifest import checksum
from tvmflow.runtime.program import Entry


@dataclass
class Code:
    """The kernels of a model: those already generated, and those still to be."""

    symbols: dict[str, str] = field(default_factory=dict)
    """The name in the library, by the name in the module."""
    objects: dict[str, Path] = field(default_factory=dict)
    scheduled: dict[str, tirx.PrimFunc] = field(default_factory=dict)
    tasks: dict[str, str] = field(default_factory=dict)
    with_record: set[str] = field(default_factory=set)


def compile_model(job: Compile) -> Library:
    environment = job.environment
    imported = import_model(job.model)
    variants = {record.task: record.variant for record in job.records}
    lowered = lower_imported(imported, job.graph, environment, variants)
    if job.module_file is not None:
        write_atomically(job.module_file, tvm.ir.save_json(lowered.module))

    # A reshape stays a view; any other operator that a pipeline left needs a kernel.
    with tvm_target(environment):
        module = legalise_ops(skip_ops=["relax.reshape"])(lowered.module)
    code = _schedule_kernels(module, lowered, job)
    archive = job.archive or (environment.device is None and linker.find_linker(environment) is None)
    library = job.folder / ("model.tar" if archive else f"model{linker.library_suffix(environment)}")
    job.folder.mkdir(parents=True, exist_ok=True)
    fresh = zip(imported.outputs, fresh_results(module), strict=True)
    module, detached = weights.detach_weights(module)
    names, weight_fields = stored_weights.write(map(weights.as_array, detached), job.folder)
    export_library(_executable(module, code, environment), list(code.objects.values()), library, job)
    entry = Entry.calling(
        "main",
        imported.inputs,
        imported.outputs,
        names,
        input_errors=imported.facts.input_errors,
        fresh=tuple(spec.name for spec, is_new in fresh if is_new),
        # A user's own kernel may use instructions that need TVM's alignment.
        reads_unaligned=job.model.function is None and not environment.on_gpu,
    )
    return Library(
        file=library.name,
        sha256=checksum(library),
        entries=(entry,),
        constant_inputs=imported.facts.constant_inputs,
        kernels=len(set(code.symbols.values())),
        kernels_with_record=len(code.with_record),
        tasks=code.tasks,
        module_hash=imported.module_hash,
        uses_tiles=uses_tiles(module),
        **weight_fields,
    )


def _schedule_kernels(module: tvm.IRModule, lowered: Lowered, job: Compile) -> Code:
    environment = job.environment
    traces = {(record.task, record.workload): record.trace for record in job.records}
    # Kernels of one workload may name their blocks differently, and a trace finds blocks by name.
    workloads = {
        (task.key, workload.hash): workload
        for task in lowered.tasks
        for variant in task.variants
        for workload in variant.workloads
    }
    code = Code()
    functions = kernels(module)
    for name in dict.fromkeys(called_kernels(module)):
        func, task = functions[name], lowered.task_of_kernel.get(name, "")
        workload = encode(func) if is_static(func) else None
        trace = traces.get((task, workload.hash)) if workload else None
        symbol = name
        if workload is None or trace is None:
            code.scheduled[symbol] = fallback_schedule(as_module(func), environment).mod["main"]
        else:
            symbol = objects.symbol(workload.hash, trace, environment)
            if code.tasks.get(symbol, task) != task:
                symbol = f"{symbol}_{name}"  # Two tasks with the same code are still timed apart.
            kept = objects.kept_object(job.scratch, symbol) if job.scratch else None
            if kept and kept.is_file():
                code.objects[symbol] = kept
            elif symbol not in code.scheduled:
                unscheduled = decode(workloads.get((task, workload.hash), workload))
                code.scheduled[symbol] = replay(unscheduled, trace).mod["main"]
            code.with_record.add(symbol)
        code.symbols[name] = symbol
        if task:
            code.tasks[symbol] = task
    return code


def _executable(module: tvm.IRModule, code: Code, environment: Environment) -> tvm.runtime.Module:
    """Build the graph's bytecode, which calls the kernels by name, and the kernels that have no object."""
    passes = relax.transform
    target = tvm_target(environment)
    with target:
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
    for name, symbol in code.symbols.items():
        module[name] = relax.ExternFunc(symbol)
    executable = relax.build(_with_host_code(module), host_target(environment), relax_pipeline=None).mod
    build, is_special = (
        (build_for_gpu, uses_tensor_cores) if environment.on_gpu else (build_for_cpu, wraps_around)
    )
    # Some kernels are built with another setting, and each kernel must be built as it was timed.
    groups: dict[bool, dict[str, tirx.PrimFunc]] = {}
    for name, func in code.scheduled.items():
        groups.setdefault(is_special(func), {})[name] = func.with_attr("global_symbol", name)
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
        files = list(kept)
        executable.export_library(
            library, fcompile=lambda _, found: files.extend(map(Path, found)), workspace_dir=folder
        )
        if library.suffix == ".tar":
            with tarfile.open(partial, "w") as archive:
                for file in files:
                    archive.add(file, file.name)
        else:
            thread_pool.link(files, partial, folder, job.environment)
