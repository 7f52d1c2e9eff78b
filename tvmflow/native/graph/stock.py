"""TVM's own lowering, with or without fusion."""

import tvm
from tvm import relax

from tvmflow.domain.environment import Environment
from tvmflow.native.graph.constants import fold_constants
from tvmflow.native.graph.halves import multiply_halves
from tvmflow.native.graph.legalise import legalise_ops
from tvmflow.native.graph.lineage import trace_sources
from tvmflow.native.graph.lowered import Lowered
from tvmflow.native.graph.tasks import find_tasks
from tvmflow.native.target import tvm_target


def lower_stock(module: tvm.IRModule, environment: Environment, *, fuse: bool) -> Lowered:
    """Take the steps of TVM's `static_shape_tuning` pipeline, up to where it tunes."""
    passes = relax.transform
    with tvm_target(environment):
        plain = passes.CanonicalizeBindings()(passes.DecomposeOpsForInference()(module))
        if fuse:  # It only saves time, so the last resort does without.
            plain = fold_constants(plain)
        if environment.on_gpu:
            plain = multiply_halves(plain)
        legalized = tvm.transform.Sequential(
            [
                relax.backend.DispatchSampling(),
                relax.backend.DispatchSortScan(),
                legalise_ops(),
                passes.AnnotateTIROpPattern(),
                passes.FoldConstant(),
            ]
        )(plain)
        grouped = passes.FuseOps()(legalized) if fuse else legalized
        lowered = passes.DeadCodeElimination()(passes.FuseTIR()(grouped))
    return find_tasks(lowered, trace_sources(plain, legalized, grouped), environment)
