"""Compare a model's inner values with ONNX Runtime's, to name the first node that TVM gets wrong."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from tvmflow.compiler.check import references
from tvmflow.compiler.check.entry_check import withheld
from tvmflow.compiler.check.precision import half_types_on_paths
from tvmflow.compiler.frontend.importer import typed_tensors
from tvmflow.compiler.measure.samples import samples_for
from tvmflow.cuts.steps import has_parts
from tvmflow.domain.divergence_job import Divergence, FindDivergence
from tvmflow.runtime.agreement import compare

ELEMENTS_A_ROUND = 2**27
"""Both runtimes hold all of a round's values at once."""


def find_divergence(job: FindDivergence) -> Divergence | None:
    files = job.model
    if files.function:
        return None
    source, prepared = (onnx.load(path, load_external_data=False) for path in (files.source, files.prepared))
    if has_parts(prepared):  # TVM can't build it as one function.
        return None
    # A prepared model's tensors keep the names that they have in the source.
    tensors = typed_tensors(prepared)
    producers = {name: node for node in source.graph.node for name in node.output if name in tensors}
    inputs = samples_for([tensors[value.name] for value in prepared.graph.input], files.samples)
    precisions = half_types_on_paths(prepared)
    del prepared.metadata_props[:]  # They speak of outputs that are about to be replaced.

    for names in _rounds({name: math.prod(tensors[name].shape) for name in tensors if name in producers}):
        with (
            _with_outputs(source, names, files.source) as theirs,
            _with_outputs(prepared, names, files.prepared) as ours,
        ):
            if (expected := references.of_source(theirs, job.environment.threads, inputs)) is None:
                return None
            actual = references.unscheduled(replace(files, prepared=ours), job.environment)(inputs.values())
        for name, found, wanted in zip(names, actual, expected.outputs, strict=True):
            # Where the source has 16-bit floats, the prepared model may have 32.
            check = compare(name, found.astype(wanted.dtype), wanted, precisions.get(name))
            if not check.agrees:
                problem = (withheld(check) if files.private else check).problem
                return Divergence(producers[name].name, producers[name].op_type, problem or "")
    return None


def _rounds(sizes: dict[str, int]) -> Iterator[list[str]]:
    names: list[str] = []
    elements = 0
    for name, size in sizes.items():
        if names and elements + size > ELEMENTS_A_ROUND:
            yield names
            names, elements = [], 0
        names.append(name)
        elements += size
    if names:
        yield names


@contextlib.contextmanager
def _with_outputs(model: onnx.ModelProto, names: Sequence[str], original: Path) -> Iterator[Path]:
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    # Beside the original, whose weights may lie in a file of their own.
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=original.parent) as file:
        onnx.save(model, file.name)
        yield Path(file.name)
