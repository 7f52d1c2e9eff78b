"""What a model version says about itself. Versions are chosen by these tags, so they are a stored format."""

import hashlib
import json
from typing import Any

from tvmflow.domain.model import SEEDED_NOTICE
from tvmflow.domain.outcome import REFERENCE_NAMES
from tvmflow.domain.provenance import Provenance
from tvmflow.registry import flavor
from tvmflow.report.text import markdown, milliseconds, shorten
from tvmflow.runtime.manifest import FAILED, UNVERIFIED, VERIFIED

MOST_LETTERS = 5000
IDENTITY = "tvmflow.model_sha256"
"""Equal only for versions that are interchangeable. The next three tags are its parts."""
WEIGHTS_ID, SHAPES, PRECISION_ID = "tvmflow.weights_sha256", "tvmflow.shapes", "tvmflow.precision_id"
FUNCTION = "tvmflow.function"
"""Of a Python source, with its arguments."""
FORMAT = "tvmflow.format"
"""Of its manifest. The first release lacked this tag and the next, and its IDENTITY lacks the precision."""
LIBRARY = "tvmflow.library"
"""Equal for versions whose compiled code and weights are the same bytes."""
PRECISION = "tvmflow.precision"
ERROR, MAX_ERROR = "tvmflow.error", "tvmflow.max_error"
WEIGHTS = "tvmflow.weights"
TARGET = "tvmflow.target_name"
NEEDS = "tvmflow.needs"
"""A `Needs`, as JSON. The first release wrote version 1 of it, without the key `needs_version`."""
STATE = "tvmflow.state"
CHECKED_ON, CHECKED_BY = "tvmflow.checked_on", "tvmflow.checked_by"
NEEDS_REBUILD = "tvmflow.needs_rebuild"
"""The fault that only today's check finds in a version of the first release."""
LATENCY = "tvmflow.latency_ms"
REFERENCE_LATENCY = "tvmflow.reference_latency_ms"
TIMINGS = {LATENCY, REFERENCE_LATENCY}
RELEASE = "tvmflow.release"
"""Looked up before a model is logged or registered, so that neither happens twice."""
TRAINING_RUN = "tvmflow.training_run_id"
HUB_COMMIT = "tvmflow.hub_commit"
REBUILT_FROM = "tvmflow.rebuilt_from"
ALIAS_MOVE = "tvmflow.alias_move."
"""Starts the key of each `AliasMove`."""
BEING_REMOVED = "tvmflow.being_removed"
"""Of a logged model, so that the next `gc` finishes what one that was interrupted began."""
CLAIM = "tvmflow.deciding_aliases"
"""Present while the version's aliases are being decided."""


def build_tags(provenance: Provenance) -> dict[str, str]:
    """Return the tags that never change."""
    budget = provenance.build_plan.max_error
    tags: dict[str, Any] = {
        IDENTITY: provenance.identity,
        WEIGHTS_ID: provenance.model.weights_sha256 or provenance.library.module_hash,
        SHAPES: shorten(provenance.shapes_text, MOST_LETTERS),
        PRECISION_ID: provenance.build_plan.arithmetic or "model",
        FUNCTION: shorten(provenance.model.call or "", MOST_LETTERS),
        LIBRARY: library_digest(provenance),
        FORMAT: str(provenance.library.format_version),
        PRECISION: provenance.precision,
        ERROR: provenance.accuracy and f"{provenance.accuracy.error:.4g}",
        MAX_ERROR: provenance.accuracy and budget is not None and f"{budget:g}",
        WEIGHTS: provenance.model.weights,
        TARGET: provenance.environment.target_name,
        NEEDS: json.dumps(flavor.needs(provenance)),
        TRAINING_RUN: provenance.model.training_run_id,
        HUB_COMMIT: provenance.model.hub_commit,
    }
    return {key: value for key, value in tags.items() if value}


def library_digest(provenance: Provenance) -> str:
    library = provenance.library
    return hashlib.sha256(f"{library.sha256} {library.weights_sha256}".encode()).hexdigest()[:16]


def evidence_tags(provenance: Provenance) -> dict[str, str]:
    """Return the tags that a later check may change. What wasn't measured has none."""
    if provenance.verification is None:
        return {STATE: UNVERIFIED}
    tags: dict[str, str] = {"tvmflow.reference": provenance.verification.reference}
    tags[CHECKED_BY] = "make check" if provenance.verification.standalone else "tvmflow"
    if provenance.verification.tried:
        tags[CHECKED_ON] = ", ".join(provenance.verification.tried)
    if provenance.environment.device:
        tags["tvmflow.device"] = provenance.environment.device
    if timing := provenance.timing:
        tags[LATENCY] = f"{1e3 * timing.seconds:.6g}"
        if timing.reference_seconds:
            tags[REFERENCE_LATENCY] = f"{1e3 * timing.reference_seconds:.6g}"
    return tags | {STATE: VERIFIED if provenance.verified else FAILED if provenance.failed else UNVERIFIED}


def describe(provenance: Provenance) -> str:
    """Return a version's description, in Markdown."""
    environment = provenance.environment
    paragraphs = [f"**{markdown(SEEDED_NOTICE)}**"] if provenance.model.weights == "seeded" else []
    paragraphs.append(
        f"{markdown(provenance.model.name)}, compiled for {markdown(environment.target_name)} "
        f"({environment.architecture}, {environment.system}) with TVM {environment.tvm_version}."
    )
    if provenance.build_plan.cases:
        paragraphs.append(f"It takes {markdown(provenance.shapes_text)}.")
    if provenance.library.parts:
        paragraphs.append("Some of its nodes run in ONNX Runtime, since TVM can't compile them.")
    if provenance.accuracy:
        kinds = " and ".join(sorted(set((provenance.build_plan.lowered or {}).values()) or {"float16"}))
        lost = markdown(provenance.accuracy.sentence(provenance.build_plan.max_error))
        paragraphs.append(f"**It computes in lower precision,** {kinds}. {lost}")
    return "\n\n".join([*paragraphs, _evidence(provenance)])


def with_new_evidence(description: str, provenance: Provenance) -> str:
    """Replace the paragraph about the check, and keep whatever people have written around it."""
    openings = ("**Unverified:**", "**Failed its check**", "Verified against ")
    kept = [text for text in description.split("\n\n") if text and not text.startswith(openings)]
    return "\n\n".join([*kept, _evidence(provenance)])


def _evidence(provenance: Provenance) -> str:
    if provenance.verification is None:
        return "**Unverified:** its outputs haven't been checked."
    reference = REFERENCE_NAMES[provenance.verification.reference]
    if provenance.failed:
        return f"**Failed its check** against {reference}. Don't use it."
    if not provenance.verified:
        return f"**Unverified:** {markdown(' '.join(provenance.verification.caveats))}"
    sentences = [
        f"Verified against {provenance.verification.against}.",
        *filter(None, [provenance.verification.inputs_tried]),
    ]
    if timing := provenance.timing:
        device = markdown(provenance.environment.device or "its device")
        sentences.append(f"A call takes {milliseconds(1e3 * timing.seconds)} on {device}.")
        if timing.reference_seconds:
            sentences.append(f"{timing.peer} takes {milliseconds(1e3 * timing.reference_seconds)}.")
    return " ".join([*sentences, *map(markdown, provenance.verification.caveats)])
