"""Whether the callers of an alias can go on with another version."""

from collections.abc import Sequence

import mlflow.models
from mlflow import MlflowClient

from tvmflow.config.values import meant
from tvmflow.config.yaml_file import parse_yaml
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import TvmflowError
from tvmflow.registry import flavor
from tvmflow.registry.download import fetched, provenance_of, stored_version
from tvmflow.registry.model_versions import Version
from tvmflow.runtime import Manifest, Tensor
from tvmflow.runtime.program import ANY_SIZE, Program


def difference(client: MlflowClient, new: Provenance, current: Version) -> str | None:
    """Say what the callers of `current` would miss, if anything. If its files are gone, it has none."""
    ours, theirs = flavor.manifest_of(new), f"version {current.number}"
    if not current.compiled:
        return None if _fits_signature(client, new, current) else f"{theirs} has another signature, or none"
    if (old := provenance_of(client, current)) is None:
        return None
    stored = flavor.manifest_of(old)
    if problem := refused_by(ours, stored, theirs):
        return problem
    if ours.convention != stored.convention:
        return f"it is called {_how(ours)}, and {theirs} {_how(stored)}"
    results = {tensor.name: tensor for tensor in ours.open_results}
    if results.keys() != {old.name for old in stored.results} or not all(
        _is_like(results[old.name], old) for old in stored.open_results
    ):
        now, before = _listed(ours.open_results), _listed(stored.open_results)
        return f"its outputs are {now}, and those of {theirs} are {before}"
    was_constant = old.verification.constant_outputs if old.verification else []
    constant = [
        name
        for name in (new.verification.constant_outputs if new.verification else ())
        if name not in was_constant
    ]
    if constant and new.identity != old.identity:
        return f"its output {constant[0]!r} is constant, and that of {theirs} depends on the input"
    return None


def refused_by(new: Program, old: Program, theirs: str = "the other") -> str | None:
    """Say which inputs of `old` the other refuses, if any."""
    if {(x.name, x.dtype, len(x.shape)) for x in new.inputs} == {
        (x.name, x.dtype, len(x.shape)) for x in old.inputs
    }:
        ours, before = _extents(new), _extents(old)
        lost = [place for place, sizes in before.items() if not _covers(ours[place], sizes)]
        if not lost:
            values = [entry.values for entry in new.entries]
            gone = (entry.values for entry in old.entries if values[0] and entry.values not in values)
            return next(
                (f"{theirs} takes {each or 'any value of its switch'}, and it doesn't" for each in gone), None
            )
        name, index = lost[0]
        if new.axes or old.axes:
            return (
                f"on axis {index} of {name!r} it takes {_told(ours[lost[0]])}, and {theirs} takes "
                f"{_told(before[lost[0]])}"
            )
        if set(new.inputs) == set(old.inputs):
            return f"{theirs} takes multiples of its batch in {_listed(old.batched)}, and it doesn't"
    return f"its inputs are {_listed(new.open_inputs)}, and those of {theirs} are {_listed(old.open_inputs)}"


def _extents(program: Program) -> dict[tuple[str, int], Sequence[int]]:
    """Return what each axis of each input may be."""
    extents: dict[tuple[str, int], Sequence[int]] = {
        (spec.name, index): range(n, ANY_SIZE, n) if spec.name in program.batched and not index else (n,)
        for spec in program.inputs
        for index, n in enumerate(spec.shape)
    }
    for axis in program.axes:
        for place in axis.inputs:
            own = range(
                place.extent(1 if axis.high is None else axis.low),
                min(place.extent(axis.sizes[-1]) + 1, ANY_SIZE),
            )
            extents[place.tensor, place.axis] = tuple(map(place.extent, axis.listed)) or own
    return extents


def _covers(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    is_long = isinstance(theirs, range) and isinstance(ours, range)
    return all(size in ours for size in ((*theirs[:2], theirs[-1]) if is_long else theirs))


def _told(sizes: Sequence[int]) -> str:
    if not isinstance(sizes, range):
        return ", ".join(map(str, sizes))
    if sizes.stop < ANY_SIZE:
        return f"{sizes[0]}..{sizes[-1]}"
    return "any size" if sizes.step == 1 else f"any multiple of {sizes.step}"


def _is_like(ours: Tensor, theirs: Tensor) -> bool:
    extents = zip(ours.shape, theirs.shape, strict=False)
    same = all(a == b or -1 in (a, b) for a, b in extents)
    return (ours.dtype, len(ours.shape)) == (theirs.dtype, len(theirs.shape)) and same


def _how(manifest: Manifest) -> str:
    return f"as its {manifest.convention} source is" if manifest.convention else "with named tensors"


def _fits_signature(client: MlflowClient, new: Provenance, current: Version) -> bool:
    """A model of another flavor says what it takes only in its signature, where -1 is any size."""
    try:
        with fetched(stored_version(client, current), "MLmodel") as folder:
            described = parse_yaml((folder / "MLmodel").read_bytes(), "MLmodel")
            signature = (model := mlflow.models.Model.from_dict(meant(described))).signature
    except TvmflowError:
        return False
    ours = new.library
    if convention := new.build_plan.convention:
        return convention.flavor in model.flavors and convention.signature == (
            signature and signature.to_dict()
        )
    if signature is None or signature.inputs is None or not signature.inputs.is_tensor_spec():
        return False
    for schema, tensors in ((signature.inputs, ours.open_inputs), (signature.outputs, ours.open_results)):
        by_name = {tensor.name: tensor for tensor in tensors}
        if schema and (not schema.is_tensor_spec() or set(schema.input_names()) != set(by_name)):
            return False
        for spec in schema or ():
            tensor = by_name[spec.name]
            sizes = zip(spec.shape, tensor.shape, strict=False)
            if (spec.type.name, len(spec.shape)) != (tensor.dtype, len(tensor.shape)) or any(
                -1 not in (size, own) and size != own for size, own in sizes
            ):
                return False
    return True


def _listed(items: tuple[Tensor, ...] | tuple[str, ...]) -> str:
    return ", ".join(repr(item) if isinstance(item, str) else str(item) for item in items) or "none"
