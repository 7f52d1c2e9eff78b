"""The passes that take an imported model to unscheduled kernels. `lower_imported` lists them in order."""

from collections.abc import Mapping

from tvm import relax

from tvmflow.compiler.frontend.importer import Imported
from tvmflow.compiler.frontend.lone_kernel import LoneKernel
from tvmflow.compiler.frontend.sources import import_entries
from tvmflow.compiler.lowering.constants import fold_constants
from tvmflow.compiler.lowering.halves import multiply_halves
from tvmflow.compiler.lowering.legalise import dispatch_ops, legalise_ops
from tvmflow.compiler.lowering.lineage import trace_sources
from tvmflow.compiler.lowering.lowered import Lowered
from tvmflow.compiler.lowering.split import split_tasks
from tvmflow.compiler.lowering.tasks import find_tasks
from tvmflow.compiler.lowering.tiled.assembly import Assembler
from tvmflow.compiler.lowering.tiled.fusion import fuse
from tvmflow.compiler.lowering.tiled.nesting import nest
from tvmflow.compiler.lowering.tiled.parse import UnsupportedGraph, parse
from tvmflow.compiler.lowering.tiled.tasks import Known
from tvmflow.compiler.lowering.top_k import select_from_long_rows
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.workload import encode
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.environment import Environment
from tvmflow.domain.jobs import Extracted, ExtractTasks
from tvmflow.domain.plan import GraphPlan
from tvmflow.domain.task import SPLIT_SUFFIX, Task

MOST_TIR = 50_000


def lower_imported(
    imported: Imported, graph: GraphPlan, environment: Environment, variants: Mapping[str, str], known: Known
) -> Lowered:
    """Lower one function of a model, with the named variant of each task, or else the task's first."""
    module, passes = imported.module, relax.transform
    uncut = {key: name.removesuffix(SPLIT_SUFFIX) for key, name in variants.items()}

    if isinstance(imported, LoneKernel):
        # The user wrote the kernel, so no pass may change it.
        lowered = find_tasks(module, {}, environment)

    elif graph.pipeline == "tiled" and not environment.on_gpu:
        # This is tvmflow's own pipeline for CPUs. It raises UnsupportedGraph for a graph that it declines.
        with tvm_target(environment):
            # Evaluate what doesn't depend on the inputs, and reduce batch norms to a scale and a shift.
            module = fold_constants(module)
            # Give TopK of long rows a kernel of ours, and sampling, sorts and scans TVM's ready-made ones.
            module = dispatch_ops()(select_from_long_rows(module))
            # Legalise each operator into a node: an anchor, a formula for one element, or an opaque kernel.
            nodes = parse(module, graph.layout)
        # Decide which tensors are stored, and which are computed inside the kernels that read them.
        fusion = fuse(nodes)
        # Join the kernels of attention, and those of a normalisation that is written out.
        nests = nest(nodes, fusion)
        # Choose each stored tensor's layout, write its kernel in each variant, and group those into tasks.
        lowered = Assembler(nodes, fusion, nests, graph.layout, environment, uncut, known).assemble()

    else:
        # This is TVM's `static_shape_tuning` pipeline up to where it tunes, with three passes of ours.
        fuses = graph.pipeline != "unfused"
        with tvm_target(environment):
            # Write batch norms as plain arithmetic.
            module = passes.DecomposeOpsForInference()(module)
            # Remove the bindings that only rename a value.
            module = passes.CanonicalizeBindings()(module)
            # Fold constants with numpy. That only saves time, so the last resort does without it.
            module = fold_constants(module) if fuses else module
            # On a GPU, multiply float16 values with float32 sums, as tensor cores do.
            operators = multiply_halves(module) if environment.on_gpu else module
            # Give sampling, sorts and scans TVM's ready-made kernels.
            module = dispatch_ops()(operators)
            # Give every other operator a kernel: ours where TVM's is wrong for some values.
            module = legalise_ops()(module)
            # Mark how each kernel may be fused.
            module = passes.AnnotateTIROpPattern()(module)
            # Run the kernels whose inputs are all constant.
            legalised = passes.FoldConstant()(module)
            # Group the kernels that can become one.
            grouped = passes.FuseOps()(legalised) if fuses else legalised
            # Make one kernel of each group.
            module = passes.FuseTIR()(grouped)
            # Drop the kernels that nothing calls any more.
            module = passes.DeadCodeElimination()(module)
        # Group equal kernels into tasks, and name each task after the operators that it came from.
        lowered = find_tasks(module, trace_sources(operators, legalised, grouped), environment)

    # In any pipeline, cut the tasks whose variant asks for it into a kernel for each stage.
    to_split = {key: name for key, name in uncut.items() if name != variants[key]}
    return split_tasks(lowered, to_split, environment) if to_split else lowered


def extract_tasks(job: ExtractTasks) -> Extracted:
    tasks: dict[str, Task] = {}
    given: dict[str, Candidate] = {}
    known: Known = {}
    ends = []
    for entry in import_entries(job.model):
        ends.append((entry.inputs, entry.outputs))
        for imported in (step for step in entry.steps if isinstance(step, Imported)):
            try:
                lowered = lower_imported(imported, job.graph, job.environment, {}, known)
            except UnsupportedGraph as reason:
                return Extracted((), *ends[0], declined=str(reason))
            for task in lowered.tasks:
                tasks[task.key] = _together(tasks[task.key], task) if task.key in tasks else task
            if isinstance(imported, LoneKernel):
                kernel, key = lowered.module[imported.kernel], lowered.task_of_kernel[imported.kernel]
                tasks[key] = tasks[key].changed(tir=kernel.script()[:MOST_TIR])
                if imported.trace is not None:
                    given[encode(kernel).hash] = Candidate(origin=Origin.GIVEN, trace=imported.trace)
    if len(ends) > 1:
        tasks = {key: task.changed(calls=task.calls / len(ends)) for key, task in tasks.items()}
    return Extracted(tuple(tasks.values()), *ends[0], given)


def _together(first: Task, second: Task) -> Task:
    nodes, cores = (
        (*dict.fromkeys(getattr(first, name) + getattr(second, name)),) for name in ("nodes", "cores")
    )
    return first.changed(calls=first.calls + second.calls, nodes=nodes, cores=cores)
