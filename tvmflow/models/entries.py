"""Preparing a source once for each entry of its version, and planning which entries those are."""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx

from tvmflow.config.settings import Settings
from tvmflow.domain.build_plan import BuildPlan, Case, NodesRefused
from tvmflow.domain.resizing import resized, shapes_at
from tvmflow.errors import InputError
from tvmflow.models.arrays import Arrays
from tvmflow.models.input_shapes import Shape, ShapesMissing, chosen_shapes, write_shapes
from tvmflow.models.input_uses import uses_of_inputs
from tvmflow.models.protos import fed_inputs, stored_tensors, tensor_spec
from tvmflow.models.repair import Cuts, Prepared, prepare
from tvmflow.models.samples import complete_samples
from tvmflow.models.sizes import ladder
from tvmflow.models.sizes.axes import Declared, axes_of, batch_axis, is_like_batch
from tvmflow.models.sizes.study import Study
from tvmflow.models.sizes.switch import switch_values
from tvmflow.runtime.program import Axis

MOST_GUESSES = 12
WEIGHTS_FILE = "entries.data"
LEAST_SHARED_BYTES = 2**16


@dataclass
class Preparer:
    """The source must be tidy. Its inputs are left with the shapes that were last prepared."""

    source: onnx.ModelProto
    declared: Declared
    keeps_halves: Callable[[], bool]
    cuts: Cuts
    _last: tuple[Case, Prepared] | None = None

    def __call__(self, case: Case) -> Prepared:
        write_shapes(self.source.graph, case.inputs)
        if self._last is None or self._last[0] != case:
            self._last = None
            self._last = case, prepare(self.source, self.keeps_halves, self.cuts, case.values)
        return self._last[1]

    def planned(
        self, settings: Settings, given: Mapping[str, Shape], data: Arrays, any_rows: bool
    ) -> tuple[BuildPlan, list[str]]:
        """Return a plan with only its shapes, and notices. With `any_rows`, the batch must be free."""
        axes = axes_of(self.declared, settings.axis, given)
        if (axes or any_rows) and (batch := batch_axis(self.declared, axes, settings.input)):
            axes.append(batch)
        largest = {axis.name: max(axis.low, 1) if _starts_small(axis) else axis.sizes[-1] for axis in axes}
        shapes, notices = self._shapes(given, axes, largest)
        values = self._switched(shapes, data)
        if not axes:
            cases = tuple(Case(inputs=shapes, values=each) for each in values if each)
            return BuildPlan(inputs=shapes, cases=cases), notices
        first = self(Case(inputs=shapes, values=values[0]))
        specs = tuple(map(tensor_spec, fed_inputs(self.source.graph)))
        uses = uses_of_inputs(self.source.graph, first.shapes)
        samples = complete_samples(specs, resized(data, shapes), uses, settings.seed)
        samples = resized(samples, shapes, values=values[0])
        write_shapes(self.source.graph, self.declared)
        axes, reasons = ladder.served(axes, lambda: Study(self.source, samples, axes, settings.threads or 1))
        if unsplit := next((axis for axis in axes if axis.high is None and axis.way == "exact"), None):
            if any_rows:
                raise InputError(
                    f"--signature source needs any number of rows, but {reasons[unsplit.name]}. Name the "
                    f"numbers of rows that callers pass, as in --axis {unsplit.name}=1,8."
                )
            axes.remove(unsplit)
            notices.append(f"{unsplit.name} was fixed at 1, since {reasons.pop(unsplit.name)}.")
        work = ladder.Work.of(first.model, largest)
        axes = [replace(axis, overhead=work.overhead) if axis.way == "split" else axis for axis in axes]
        sizes = ladder.compiled_sizes(axes, work, reasons)
        notices += [f"Each size of {name} is compiled, since {why}." for name, why in reasons.items()]
        cases = tuple(
            Case(inputs=shapes_at(shapes, axes, own), values=each) for each in values for own in sizes
        )
        return BuildPlan(inputs=cases[0].inputs, axes=tuple(axes), cases=cases), notices

    def _shapes(
        self, given: Mapping[str, Shape], axes: Sequence[Axis], sizes: Mapping[str, int]
    ) -> tuple[dict[str, Shape], list[str]]:
        places = {(p.tensor, p.axis): p.extent(sizes[axis.name]) for axis in axes for p in axis.inputs}
        try:
            return chosen_shapes(self.declared, given, places)
        except ShapesMissing as missing:
            first_problem = None
            for guess in itertools.islice(missing.guesses(), MOST_GUESSES):
                try:
                    self._switched(chosen_shapes(self.declared, {**given, **guess}, places)[0], {})
                except NodesRefused as refused:
                    if any(node.is_misfit for node in refused.nodes):
                        first_problem = first_problem or refused
                        continue
                except InputError:  # The next attempt will tell of it. It isn't about the shapes.
                    pass
                raise InputError(missing.suggesting(guess)) from None
            raise InputError(
                f"{missing}\nThose sizes are only an example, and clash. {first_problem}"
            ) from None

    def _switched(self, shapes: dict[str, Shape], data: Arrays) -> list[dict[str, int]]:
        """Return the values that need entries of their own. There are none while one entry serves all."""
        try:
            refused, problem = self(Case(inputs=shapes)).refused, None
        except NodesRefused as error:
            refused, problem = error.nodes, error
        branches = {node.name for node in refused if node.operator == "If"}
        tried, fitting = switch_values(self.source.graph, branches, data) if branches else [], []
        for values in tried:
            try:
                if branches.isdisjoint(
                    node.name for node in self(Case(inputs=shapes, values=values)).refused
                ):
                    fitting.append(values)
                    continue
            except NodesRefused as error:
                is_asked = values is tried[0] and values.keys() <= data.keys()
                if is_asked or not (branches & {node.name for node in error.nodes if node.is_misfit}):
                    raise
                continue
            fitting.clear()  # A branch that only ONNX Runtime can run takes the whole If there.
            break
        if problem and not fitting:
            raise problem
        return fitting or [{}]


def _starts_small(axis: Axis) -> bool:
    return is_like_batch(axis) and not axis.listed


@dataclass
class OtherEntries:
    """The prepared models after the first. They share one copy of their weights."""

    graphs: list[bytes] = field(default_factory=list)
    weights: list[bytes] = field(default_factory=list)
    _offsets: dict[bytes, int] = field(default_factory=dict)

    def add(self, model: onnx.ModelProto) -> None:
        """The model loses its weights."""
        for tensor in stored_tensors(model):
            if len(content := tensor.raw_data) >= LEAST_SHARED_BYTES:
                if (digest := hashlib.sha256(content).digest()) not in self._offsets:
                    self._offsets[digest] = sum(map(len, self.weights))
                    self.weights.append(content)
                onnx.external_data_helper.set_external_data(
                    tensor, WEIGHTS_FILE, self._offsets[digest], len(content)
                )
                tensor.ClearField("raw_data")
        self.graphs.append(model.SerializeToString())
