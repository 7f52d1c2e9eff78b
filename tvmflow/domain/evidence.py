"""What a diagnosis rests on."""

from typing import Any, Literal

from pydantic import Field, model_serializer, model_validator

from tvmflow.domain.candidate import Origin
from tvmflow.domain.frozen import Frozen

Ending = Literal["exception", "crash", "timeout"]

_PREFIXES = {
    "rejections": "rejected by ",
    "outputs": "output ",
    "refused": "refused ",
    "harms": "error of ",
    "limits": "",
}
"""In the text form, each item of these fields stands alone, with this before its name."""


class Evidence(Frozen):
    """Journals, tables and users' remedies get it as a flat dict of text, which `model_dump` gives."""

    stage: Literal["prepare", "import", "extract", "compile", "verify", "propose", "build", "run"] | None = (
        None
    )
    kernel: str | None = None
    """The one that was running in the model."""
    node: str | None = None
    """The first that TVM imports wrongly."""
    operator: str | None = None
    error: str | None = None
    ending: Ending | None = None
    signal: str | None = None
    inputs: str | None = None
    """The kind of awkward input that the model was given."""
    details: str | None = None
    """The traceback, or the last that a dead worker printed."""
    mismatch: str | None = None
    """How a kernel's output differs from the unscheduled kernel's."""
    outputs: dict[str, str] = {}
    """How each wrong output of the model differs."""
    refused: dict[str, str] = {}
    """Why each of these nodes can't be compiled."""
    harms: dict[str, str] = {}
    """The error that each lowered task causes alone."""
    schedule: Origin | None = None
    candidates: str | None = None
    """How many failed in each way."""
    rejections: dict[str, int] = {}
    """How many samples each postprocessor rejected."""
    hidden_error: str | None = Field(default=None, serialization_alias="hidden error")
    """The error that a postprocessor took for a rejection."""
    limits: dict[str, str] = {}
    """The budgets that ran out, by option."""
    roofline: str | None = None
    """The share of its roofline that a slow task reaches."""
    target: str | None = None
    """TVM's kind of target."""

    @model_serializer
    def as_text(self) -> dict[str, str]:
        text: dict[str, str] = {}
        for name, value in self:
            if name in _PREFIXES:
                text |= {_PREFIXES[name] + key: str(item) for key, item in value.items()}
            elif value:
                text[type(self).model_fields[name].serialization_alias or name] = str(value)
        return text

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields: dict[str, Any] = {}
        for key, value in given.items():
            if (name := key.replace(" ", "_")) in cls.model_fields:
                fields[name] = value
            else:
                name = next(name for name, prefix in _PREFIXES.items() if key.startswith(prefix))
                fields.setdefault(name, {})[key.removeprefix(_PREFIXES[name])] = value
        return fields
