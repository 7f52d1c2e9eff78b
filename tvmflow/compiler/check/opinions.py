"""What the references say of inputs that may crash or hang them. This runs in a process set apart."""

import functools
from dataclasses import dataclass
from pathlib import Path

from tvmflow.compiler.check import references
from tvmflow.compiler.check.references import Outputs, Reference
from tvmflow.domain.environment import Environment
from tvmflow.domain.model import ModelFiles
from tvmflow.domain.outcome import ReferenceKind

PROBED = ("onnxruntime", "evaluator")
"""The references that run an ONNX file, and so a probe of it."""


@dataclass(frozen=True)
class Subject:
    model: ModelFiles
    environment: Environment
    kind: ReferenceKind
    folder: Path
    """For temporary files."""

    @property
    def has_probe(self) -> bool:
        return self.kind in PROBED


def plain(subject: Subject, inputs: Outputs) -> Outputs:
    return _plain(subject)(inputs)


def probed(subject: Subject, inputs: Outputs) -> Outputs:
    """The inputs end with the arrays of a probe's setting."""
    return _probed(subject)(inputs)


def exact(subject: Subject, inputs: Outputs) -> Outputs:
    return _exact(subject)(inputs)


@functools.lru_cache(1)
def _plain(subject: Subject) -> Reference:
    if subject.has_probe:
        return _opened(subject, subject.model.arithmetic)
    return references.unscheduled(subject.model, subject.environment)


@functools.lru_cache(1)
def _probed(subject: Subject) -> Reference:
    from tvmflow.compiler.check.probe import write_probe

    write_probe(subject.model.arithmetic, subject.model.prepared, subject.folder / "probe.onnx")
    return _opened(subject, subject.folder / "probe.onnx")


@functools.lru_cache(1)
def _exact(subject: Subject) -> Reference:
    from tvmflow.compiler.check.exact import exact_evaluator

    return _answering(subject, exact_evaluator(subject.model.arithmetic))


def _opened(subject: Subject, path: Path) -> Reference:
    if subject.kind == "evaluator":
        return _answering(subject, references.evaluator(path))
    return _answering(subject, references.onnx_runtime(path, subject.environment.threads, optimise=False))


def _answering(subject: Subject, run: Reference) -> Reference:
    return references.as_results(subject.model.prepared, run) if subject.model.is_lowered else run
