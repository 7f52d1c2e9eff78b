"""Parsers for single values, as people type them on a command line, in YAML or in Python.

Each raises InputError with a phrase that reads on from the option's name. Pydantic converts and checks the
values, and what is left here is the spellings that it lacks and the words of the messages.
"""

import ast
import json
import math
import operator
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from tvmflow.errors import InputError, did_you_mean

Shape = tuple[int, ...]

MOST_SHOWN = 200
MAX_TAG_VALUE = 8000
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_TIMES = "x*\N{MULTIPLICATION SIGN}"
_EXTENTS = rf"\d+(?:\s*[,{_TIMES}]\s*\d+)*"
_SHAPE = rf"[\[(]\s*(?:\d+(?:[\s,{_TIMES}]+\d+)*\s*,?\s*)?[\])]|{_EXTENTS}"
_SHAPE_THEN_NAME = re.compile(rf"\s*({_SHAPE})[\s,;]+(.+)", re.IGNORECASE | re.DOTALL)


class Unquoted(str):
    """Text that YAML takes for a number or a switch. Only the option knows which of the two was meant."""

    meaning: object

    def __new__(cls, typed: str, meaning: object) -> Self:
        self = super().__new__(cls, typed)
        self.meaning = meaning
        return self


def meant(value: object) -> object:
    """Return a value with YAML's numbers and switches in place of their text. Keys stay text."""
    if isinstance(value, Mapping):
        return {str(key): meant(item) for key, item in value.items()}
    if isinstance(value, list):
        return [meant(item) for item in value]
    return value.meaning if isinstance(value, Unquoted) else value


def shown(value: object) -> str:
    """Quote a value in a message."""
    whole = repr(value)
    return whole if len(whole) <= MOST_SHOWN else f"{whole[:MOST_SHOWN]}..."


def text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"must be text, not {shown(value)}. In YAML, put it in quotes.")
    return str(value).strip()


def _checker(kind: Any, expected: str, *before: Callable[[Any], object]) -> Callable[[object], Any]:
    """Make a parser of a pydantic type. A value first goes through `before`, from left to right."""
    steps = map(BeforeValidator, reversed(before))
    # Its schema is built when it is first used, which `--help` never does.
    adapter = TypeAdapter(Annotated[kind, *steps], config=ConfigDict(defer_build=True))

    def parse(value: object) -> Any:
        try:
            return adapter.validate_python(value)
        except ValidationError:
            raise InputError(f"must be {expected}, not {shown(value)}.") from None

    return parse


def _typed(value: object) -> str:
    """Give Python's and YAML's values the rules of the command line, where True is no number."""
    return str(meant(value)).strip().lower()


def _number(typed: str) -> float:
    """Read `2,000` and `2e3` too, which pydantic doesn't take for integers."""
    return float(typed.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+", typed) else typed)


def _seconds(value: object) -> float:
    """Read `90`, `90s`, `10 min`, `1h30m` or a timedelta."""
    typed = _typed(value.total_seconds() if isinstance(value, timedelta) else value)
    if not re.fullmatch(rf"({_NUMBER}\s*[a-z]+\s*)+", typed):
        return float(typed)
    parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", typed)
    return sum(float(amount) * _UNIT_SECONDS.get(unit, math.nan) for amount, unit in parts)


def _share(typed: str) -> float:
    """Read `5%` or `0.05` as 0.05."""
    if typed.endswith("%"):
        return float(typed[:-1]) / 100
    if float(typed) >= 1:
        raise ValueError("A bare 5 could mean either 5% or five times.")
    return float(typed)


_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]

flag: Callable[[object], bool] = _checker(bool, "true or false", _typed)
duration: Callable[[object], float] = _checker(_Amount, "a duration such as 90s, 10m or 1h30m", _seconds)
fraction: Callable[[object], float] = _checker(_Amount, "a percentage such as 5%", _typed, _share)


def whole_number(least: int, most: int) -> Callable[[object], int]:
    expected = f"a whole number from {least} to {most:,}"
    return _checker(Annotated[int, Field(ge=least, le=most)], expected, _typed, _number)


def choice(*known: str) -> Callable[[object], str]:
    """Case, spaces, `-` and `_` don't matter."""
    names = {_plain(name): name for name in known}
    expected = f"{', '.join(known[:-1])} or {known[-1]}"
    check = _checker(Literal[known], expected, lambda value: names.get(_plain(str(value))))

    def parse(value: object) -> str:
        try:
            return str(check(value))
        except InputError as error:
            raise InputError(f"{error}{did_you_mean(str(value), known)}") from None

    return parse


def shape(value: object) -> Shape:
    if isinstance(value, str) and re.fullmatch(_SHAPE, value.strip(), re.IGNORECASE):
        return tuple(int(extent) for extent in re.findall(r"\d+", value))
    if not isinstance(numbers := meant(value), str):
        extents: Any = numbers if hasattr(numbers, "__iter__") else [numbers]
        if all(
            hasattr(extent, "__index__") and not isinstance(extent, bool) and extent >= 0
            for extent in extents
        ):
            return tuple(operator.index(extent) for extent in extents)
    raise InputError(f"has the shape {shown(value)}. Give every axis a fixed size, as in 1x3x224x224.")


def input_shapes(value: object) -> dict[str, Shape]:
    """Read a mapping, `NAME=SHAPE` pairs in one string, or a list of those."""
    shapes: dict[str, Shape] = {}
    for name, extents in _pairs(value):
        parsed = shape(extents)
        if shapes.setdefault(name, parsed) != parsed:
            raise InputError(f"gives {name!r} two different shapes.")
    return shapes


def sizes_of(text: str) -> Sequence[int]:
    """Read what `axis_sizes` gave."""
    low, is_range, high = text.partition("..")
    return range(int(low), int(high) + 1) if is_range else [int(size) for size in text.split(",")]


def axis_sizes(value: object) -> dict[str, str]:
    """Read `NAME=1..128` and `NAME=32,64`, as text or as a mapping. Sizes may be a range or a list."""

    def normal(given: Any) -> str:
        if isinstance(given, range) and given.step == 1 and given:
            given = f"{given[0]}..{given[-1]}"
        elif isinstance(given, list | tuple | range):
            given = ",".join(map(str, given))
        typed = re.sub(r"\s+", "", str(given)).strip(",;[]()")
        if (ends := re.fullmatch(r"(\d{1,9})(?:\.\.\.?|-)(\d{1,9})", typed)) and int(ends[1]) <= int(ends[2]):
            return f"{int(ends[1])}..{int(ends[2])}"
        if re.fullmatch(r"\d{1,9}(,\d{1,9})*", typed):
            return ",".join(map(str, sorted(set(map(int, typed.split(","))))))
        raise InputError(
            f"has the sizes {shown(given)}. Write a range such as 1..128, or a list such as 32,64."
        )

    pairs = _assignments(value, r"[^\s=,;\d][^\s=,;]*", "sequence_length=1..128")
    return without_repeats([(name, normal(sizes)) for name, sizes in pairs])


def arguments(value: object) -> dict[str, Any]:
    """Read `NAME=VALUE`. Typed text is a Python literal if it can be, and else stays text."""

    def literal(given: object) -> object:
        if isinstance(value, Mapping) or not isinstance(given, str):
            return meant(given)
        try:
            return ast.literal_eval({"true": "True", "false": "False"}.get(given, given))
        except (ValueError, SyntaxError):
            return given

    def plain(name: str, given: object) -> object:
        if not name.isidentifier():
            raise InputError(f"names {name!r}, which can't be an argument of a Python function.")
        try:
            return json.loads(json.dumps(given, allow_nan=False))
        except (TypeError, ValueError):
            raise InputError(f"gives {name} {shown(given)}. Pass numbers, text, or tuples of them.") from None

    pairs = _assignments(value, r"[A-Za-z_]\w*", "tile=16")
    return without_repeats([(name, plain(name, literal(given))) for name, given in pairs])


def tags(value: object) -> dict[str, str]:
    """Read `KEY=VALUE`. Each item of a list is one tag, whatever its value holds."""
    if isinstance(value, list | tuple):
        items = [item if isinstance(item, Mapping) else _tag_of(str(item)) for item in value]
        pairs = [(str(key), given) for item in items for key, given in item.items()]
    else:
        pairs = _assignments(value, r"[\w./-]+", "team=vision")
    for key, given in pairs:
        # MLflow's own rules, which it would apply only once the model has been loaded.
        if not re.fullmatch(r"(?!\.\.|/|\.$)[\w./ :-]{1,250}", key) or posixpath.normpath(key) != key:
            raise InputError(
                f"can't have the key {shown(key)}. Use up to 250 letters, digits and spaces, and _ - . : /."
            )
        if key.startswith(("tvmflow.", "mlflow.")):
            raise InputError(
                f"can't have the key {key!r}, since {key.partition('.')[0]} sets such tags itself."
            )
        if isinstance(given, Mapping | list | tuple) or len(str(given)) > MAX_TAG_VALUE:
            raise InputError(f"must give {key!r} one text of up to {MAX_TAG_VALUE:,} characters.")
    return without_repeats([(key, "" if given is None else str(given)) for key, given in pairs])


def _tag_of(typed: str) -> dict[str, str]:
    key, is_assigned, given = typed.partition("=")
    if not is_assigned:
        raise InputError(f"needs a key and its value, as in team=vision, not {shown(typed)}.")
    return {key.strip(): given}


def _assignments(value: object, name: str, example: str) -> list[tuple[str, object]]:
    """One string may hold several, since `mlflow run` takes each parameter only once."""
    if isinstance(value, Mapping):
        return [(str(key), item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [pair for item in value for pair in _assignments(item, name, example)]
    pairs = [piece.partition("=") for piece in re.split(rf"[,;]\s*(?={name}\s*=)", str(value))]
    if not all(key.strip() and given.strip() for key, _, given in pairs):
        raise InputError(f"needs a name and its value, as in {example}, not {shown(value)}.")
    return [(key.strip(), given.strip()) for key, _, given in pairs]


def without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict, which would otherwise keep the last of a key's values without a word."""
    named: dict[str, Any] = {}
    for name, value in pairs:
        if named.setdefault(name, value) != value:
            raise InputError(f"gives {name!r} twice, with different values.")
    return named


def _pairs(value: object) -> list[tuple[str, object]]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value, object_pairs_hook=without_repeats)
        except json.JSONDecodeError as error:
            raise InputError(f"isn't valid JSON: {error}.") from None
    if isinstance(value, Mapping):
        return [(str(name), extents) for name, extents in value.items()]
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [pair for item in value for pair in _pairs(item)]
    name, *pieces = str(value).split("=")
    if not (pieces and name.strip()):
        raise InputError(
            f"needs an input's name and its shape, as in images=1x3x224x224, not {shown(value)}."
        )
    pairs: list[tuple[str, object]] = []
    for piece in pieces[:-1]:
        if not (match := _SHAPE_THEN_NAME.fullmatch(piece)):
            raise InputError(f"can't be read: {shown(value)}. Write it like ids=1x128,mask=1x128.")
        pairs.append((name.strip(), match[1]))
        name = match[2]
    return [*pairs, (name.strip(), pieces[-1].rstrip(",; "))]


def _plain(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()
