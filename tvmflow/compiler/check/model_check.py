"""Check the outputs of a whole compiled model against a reference."""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

from tvmflow import runtime
from tvmflow.compiler.check import references
from tvmflow.compiler.check.apart import Apart
from tvmflow.compiler.check.caller import Call, model_in, users_process
from tvmflow.compiler.check.entry_check import Check, agree, outcome
from tvmflow.compiler.check.judge import references_process
from tvmflow.compiler.check.other_sizes import between_entries
from tvmflow.compiler.check.own_references import own_cases, tightly
from tvmflow.compiler.check.quantised import rounds
from tvmflow.compiler.check.references import Outputs
from tvmflow.compiler.check.repeatable import repeatable
from tvmflow.compiler.measure.samples import (
    Arrays,
    samples_for,
)
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.model_jobs import CheckModel
from tvmflow.domain.outcome import Library, Verification
from tvmflow.domain.resizing import resized, varied
from tvmflow.errors import InputError
from tvmflow.runtime.agreement import Comparison, comparable
from tvmflow.runtime.arguments import Router


def check_model(job: CheckModel) -> Verification:
    with users_process() as process, repeatable(job.compiled, job.environment) as compiled:
        verification = check_outputs(job, model_in(process, replace(job, compiled=compiled)))
        if verification.passed and compiled is not job.compiled:  # It must also run with real random numbers.
            model_in(process, job)(samples_for(compiled.library.inputs, job.model.samples))
        return verification


def check_outputs(job: CheckModel, model: Call, for_references: Apart | None = None) -> Verification:
    """`model` runs the compiled model, wherever it is."""

    def call(inputs: Arrays) -> Outputs:
        return list(map(comparable, model(inputs)))

    with contextlib.ExitStack() as stack:
        if for_references is None and isinstance(job.model, ModelFiles):
            for_references = stack.enter_context(references_process())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        if (repairs := _check_repairs(job, for_references, folder)) and not repairs.verifies:
            return repairs
        first = Check(
            job, call, for_references, folder, samples_for(job.compiled.library.inputs, job.model.samples)
        )
        verification = first.verification()
        if verification.passed and isinstance(job.model, ModelFiles):
            verification = _with_other_sizes(verification, first, job.model)
        if verification.passed and isinstance(job.model, ModelFiles) and not job.model.is_lowered:
            verification = _with_own_references(verification, first, job.model)
        return verification


def _with_other_sizes(verification: Verification, first: Check, model: ModelFiles) -> Verification:
    library, checks, switched = first.job.compiled.library, [first], [first.values]
    between = between_entries(library, first.samples)
    others = zip(library.entries[1:], model.other_entries, strict=False)
    for entry, prepared in others:
        samples = varied(resized(first.samples, entry.shapes, library.axes, entry.values), len(checks))
        checks.append(check := first.of_entry(replace(model, prepared=prepared), samples))
        if entry.values not in switched:  # Another branch is another model.
            switched.append(entry.values)
            if not (own := check.verification()).passed:
                return own.changed(failed_on=own.failed_on or check.sizes(samples))
        elif not agree(found := check.on(samples)):
            return first.failure(verification, found, check.sizes(samples))
    for inputs in between:
        if not agree(found := _between(checks, inputs)):
            return first.failure(verification, found, first.sizes(inputs))
    if library.axes and (count := len(model.other_entries) + len(between)):
        verification = verification.changed(tried=(*verification.tried, f"{count} other sizes"))
    return _with_more_samples(verification, checks)


def _with_more_samples(verification: Verification, checks: list[Check]) -> Verification:
    first, paths = checks[0], checks[0].job.more_samples
    for count, path in enumerate(paths, start=1):
        try:
            found = _between(checks, _taken(first.job.compiled.library, path))
        except InputError as error:
            raise InputError(f"Sample {int(path.stem)} of --data can't be used. {error}") from None
        if not agree(found):
            failed = first.failure(verification, found, f"the values of sample {int(path.stem)}")
            return failed.changed(samples=count)
    if len(paths) < 2:
        return verification
    return verification.changed(
        tried=(*verification.tried, f"{len(paths):,} samples of --data"),
        samples=len(paths),
        reference_errors=tuple(name for name in first.names if name in first.reference_errors),
        unstable=tuple(name for name in first.names if name in first.unstable),
    )


def _taken(library: Library, path: Path) -> Arrays:
    """Return a sample at its own sizes if the model takes those, and else at those of the first entry."""
    inputs = samples_for(library.inputs, path, may_hold_labels=True)
    try:
        Router(library)(inputs)
    except runtime.CallError as error:
        if not (library.axes or library.entries[0].values):
            raise InputError("It doesn't have the shapes that the model takes.") from error
        return resized(inputs, library.entries[0].shapes, library.axes, library.entries[0].values)
    return inputs


def _between(checks: list[Check], inputs: Arrays) -> list[Comparison]:
    """Where rounding tells a model from its source, each run is held to the arithmetic of its own entry."""
    first, library = checks[0], checks[0].job.compiled.library
    model = first.job.model
    assert isinstance(model, ModelFiles)
    if len(checks) == 1 and not library.axes:
        return first.on(inputs)
    if not model.is_lowered and (agree(found := first.on(inputs)) or not rounds(model.prepared)):
        return found
    (runs, join), parts = Router(library)(inputs), []
    for number, arrays in runs:
        if not agree(own := checks[number].on(named := dict(zip(inputs, arrays, strict=True)))):
            return own
        parts.append(dict(zip(first.names, first.call(named), strict=True)))
    return first.on(inputs, list(join(parts).values()))


def _with_own_references(verification: Verification, check: Check, model: ModelFiles) -> Verification:
    for kind, inputs, expected in own_cases(model, check.samples, check.job.compiled.library.results):
        actual, other = outcome(check.call, inputs), references.attempt(check.reference.run, inputs)
        if other is None:
            continue
        if isinstance(actual, runtime.CallError):
            return check.failure(verification, check.refusal(actual), None).changed(reference=kind)
        found = check.compared(actual, expected)
        if kind == "function" and not check.precisions:
            found = [tightly(one, actual, expected, other, index) for index, one in enumerate(found)]
        if not agree(found):
            return check.failure(verification, found, None).changed(reference=kind)
        verification = verification.changed(also=tuple(dict.fromkeys((*verification.also, kind))))
    return verification


def _check_repairs(job: CheckModel, for_references: Apart | None, folder: Path) -> Verification | None:
    """A lowered build is held to its prepared model, so that one must have matched the source before."""
    if not (isinstance(job.model, ModelFiles) and job.model.is_lowered):
        return None
    model = replace(job.model, prepared=job.model.unlowered, exact=None)
    samples = samples_for(job.compiled.library.inputs, model.samples)
    if (exact := references.of_prepared(model.prepared, job.environment.threads, samples)) is None:
        return None
    on_samples = replace(job, model=model, awkward=False)
    return Check(
        on_samples, lambda inputs: exact.run(inputs.values()), for_references, folder, samples
    ).verification()
