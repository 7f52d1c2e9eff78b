"""The base of all values that are validated, compared and stored."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
"""A finite time, as JSON can hold. What wasn't measured is None, never zero or a sentinel."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())
