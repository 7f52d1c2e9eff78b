"""The settings of a tuning run."""

from typing import Literal

from pydantic import AliasChoices, Field, JsonValue

from tvmflow.domain.frozen import Frozen
from tvmflow.domain.plan import DESCENT
from tvmflow.domain.precision import Precision

Space = Literal["auto", "stock"]
Signature = Literal["tensors", "source"]
ExecutorName = Literal["local", "ray"]
Layout = Literal["auto", "channels_last", "channels_first"]


class Settings(Frozen):
    """Every setting in force, with defaults filled in and paths made absolute."""

    model: str
    target: str = "native"
    time: float | None = 180.0
    trials: int | None = None
    task_trials: int | None = None
    tasks: str | None = None
    """A shell pattern: only tasks whose key matches are searched."""
    records: str | None = None
    input: dict[str, tuple[int, ...]] = {}
    axis: dict[str, str] = {}
    """The sizes of each dynamic axis, as `1..128` or `32,64`."""
    arg: dict[str, JsonValue] = {}
    reference: str | None = None
    """`FILE.py:FUNCTION` of the user's own numpy function."""
    signature: Signature = "tensors"
    data: str | None = None
    store_data: bool = False
    space: Space = "auto"
    measure: str = "local"
    executor: ExecutorName = "local"
    nodes: int | None = None
    """The most that a cluster lends to the run."""
    reuse: bool = True
    name: str | None = None
    registers: bool = Field(
        default=True, validation_alias=AliasChoices("register", "registers"), serialization_alias="register"
    )
    alias: str | None = None
    fail_if_slower: float | None = None
    """A fraction: 0.05 for 5%."""
    threads: int | None = 1
    """None for all cores of a remote device, until it has been asked."""
    seed: int = 0
    strategy: str = DESCENT
    layout: Layout = "auto"
    precision: Precision = "model"
    max_error: float | None = None
    error: str | None = None
    """`FILE.py:FUNCTION` of the user's own measure."""
    resolve: bool = True
    strict: bool = False
    remedies: str | None = None
    """`FILE.py:NAME` of the user's own remedies."""
    experiment: str | None = None
    run_name: str | None = None
    tag: dict[str, str] = {}
