"""Read a user's YAML, with its values as they were typed and a limit on what its aliases repeat."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import yaml

from tvmflow.config.values import Unquoted
from tvmflow.errors import InputError

MAX_REPEATED_CHARACTERS = 100_000
LONGEST_NUMBER = 100
"""YAML takes quadratic time over a longer one."""
_TAG = "tag:yaml.org,2002:"


def parse_yaml(raw: bytes, name: object) -> object:
    """`name` stands for the file in messages."""
    try:
        # From bytes, YAML reads a byte order mark and UTF-16 itself.
        return yaml.load(raw, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        verdict = "" if isinstance(error, _TooRepetitive) else " isn't valid YAML"
        raise InputError(f"{name}{line}{verdict}: {error.problem}.") from None
    except RecursionError:
        raise InputError(f"{name} nests its values too deeply. Check its brackets.") from None
    except ValueError as error:
        raise InputError(f"{name} isn't valid YAML: {error}.") from None
    except yaml.YAMLError:
        raise InputError(f"{name} isn't text in UTF-8 or UTF-16. Save it as UTF-8.") from None


class _TooRepetitive(yaml.MarkedYAMLError):
    pass


class _Loader(yaml.SafeLoader):
    """It checks the nodes as they are read, before anything has been merged or expanded."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._sizes: dict[yaml.Node, int] = {}
        """The characters in each finished node, with its aliases written out."""
        self._repeated = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        assert node is not None
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(node, event)
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node)
            self._sizes[node] = 1 + sum(self._sizes[part] for pair in node.value for part in pair)
        elif isinstance(node, yaml.SequenceNode):
            self._sizes[node] = 1 + sum(self._sizes[item] for item in node.value)
        else:
            self._sizes[node] = 1 + len(node.value)
        return node

    def _count_alias(self, node: yaml.Node, event: Any) -> None:
        if node not in self._sizes:
            problem = f"the alias *{event.anchor} is inside its own value. Write the value out"
            raise _TooRepetitive(problem=problem, problem_mark=event.start_mark)
        self._repeated += self._sizes[node]
        if self._repeated > MAX_REPEATED_CHARACTERS:
            problem = (
                f"the aliases up to *{event.anchor} repeat more than the limit of "
                f"{MAX_REPEATED_CHARACTERS:,} characters. Use fewer aliases of aliases"
            )
            raise _TooRepetitive(problem=problem, problem_mark=event.start_mark)


def _check_keys(mapping: yaml.MappingNode) -> None:
    """Refuse a repeated key, of which YAML would silently keep the last."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
            if key.tag == f"{_TAG}null":  # An input may be called `null`.
                key.tag = f"{_TAG}str"


def _text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> str:
    return str(loader.construct_scalar(node))


def _whole_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int:
    """YAML 1.1 reads 010 as eight. The command line and YAML 1.2 read ten."""
    is_decimal = re.fullmatch(r"[-+]?[\d_]+", node.value)
    return int(node.value.replace("_", "")) if is_decimal else loader.construct_yaml_int(node)


def _keeping_text(read: Callable[[Any, Any], object]) -> Callable[[Any, Any], str]:
    def construct(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> str:
        typed = _text(loader, node)
        if len(typed) <= LONGEST_NUMBER:
            with suppress(ValueError, LookupError, TypeError):  # It only looks like a number, as 0x_ does.
                return Unquoted(typed, read(loader, node))
        return typed

    return construct


_Loader.add_constructor(f"{_TAG}int", _keeping_text(_whole_number))
_Loader.add_constructor(f"{_TAG}float", _keeping_text(yaml.SafeLoader.construct_yaml_float))
_Loader.add_constructor(f"{_TAG}bool", _keeping_text(yaml.SafeLoader.construct_yaml_bool))
for _kind in ("timestamp", "value", "merge"):  # No option takes a date; the others are a lone = or <<.
    _Loader.add_constructor(f"{_TAG}{_kind}", _text)
