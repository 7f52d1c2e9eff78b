"""The options of `tune`: one table for the command line, `mlflow run`, project.yaml and Python."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from tvmflow.config import values
from tvmflow.config.settings import ExecutorName, Layout, Signature, Space
from tvmflow.domain.plan import STRATEGIES
from tvmflow.domain.precision import Precision
from tvmflow.errors import InputError, did_you_mean
from tvmflow.python_address import python_address

MAX_COUNT = 10**9
MAX_THREADS = 4096
MAX_RUN_NAME = 250
_FILE_SUFFIXES = (".onnx", ".pt2", ".npz", ".py", ".yaml", ".yml")
_LAYOUT_NICKNAMES = {"nhwc": "channels_last", "nchw": "channels_first"}


@dataclass(frozen=True)
class Option:
    name: str
    metavar: str | None
    """None for a switch, which also has a `--no-` form."""
    parse: Callable[[object], object]
    help: str
    names_file: bool = False
    """Its value may be a relative path."""

    @property
    def is_repeatable(self) -> bool:
        """Its value is a dict, to which each use of the option adds."""
        return "=" in (self.metavar or "")

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def _target(value: object) -> str:
    return json.dumps(values.meant(value), default=str) if isinstance(value, Mapping) else values.text(value)


def _one_of(literal: object) -> Callable[[object], str]:
    return values.choice(*get_args(literal))


def _measure(value: object) -> str:
    from tvmflow.config.device_address import without_credentials  # It loads the jobs, which slows `--help`.

    if re.search(r"[:/@]|^rpc", typed := str(value).strip(), re.IGNORECASE):
        return without_credentials(typed)
    return values.choice("local", "none")(value)


def _strategy(value: object) -> str:
    address = python_address(str(value))
    return values.text(value) if address and address.name else values.choice(*STRATEGIES)(value)


def _layout(value: object) -> str:
    named = _LAYOUT_NICKNAMES.get(str(value).strip().lower(), value)
    return _one_of(Layout)(named)


def _model_name(value: object) -> str:
    name = values.text(value)
    if re.search(r'[/\\:@?#"]', name) or name in (".", ".."):
        raise InputError(f"can't be {name!r}: a model's address has no room for any of / \\ : @ ? # \".")
    return name


def _run_name(value: object) -> str:
    if len(name := values.text(value)) > MAX_RUN_NAME:
        raise InputError(f"has {len(name):,} characters, and MLflow takes at most {MAX_RUN_NAME}.")
    return name


def alias_name(value: object) -> str:
    alias = values.text(value).removeprefix("@")
    if not re.fullmatch(r"[\w-]{1,255}", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias.lower()):
        raise InputError(
            f"can't be {alias!r}. Use letters, digits, - and _; MLflow reserves `latest`, `v1` and such."
        )
    return alias


_count = values.whole_number(0, MAX_COUNT)

MODEL = Option(
    "model",
    "MODEL",
    values.text,
    "A zoo name, an .onnx or .pt2 file, hf://OWNER/REPO/FILE.onnx, a models:/ or runs:/ address, "
    "FILE.py:FUNCTION, or a folder with a project.yaml.",
    names_file=True,
)
OPTIONS = (
    Option("target", "TARGET", _target, "native (the default), cuda, a TVM tag, JSON, or 'llvm -mcpu=...'."),
    Option(
        "time", "TIME", values.duration, "Most time for search: 90s, 10m, 2h. Default: 3m, unless --trials."
    ),
    Option("trials", "N", _count, "Most trials in all. 0 compiles with no search."),
    Option("task_trials", "N", _count, "Most trials for each task."),
    Option("tasks", "PATTERN", values.text, "Search only the tasks whose key matches, as in 'conv2d*'."),
    Option(
        "records", "RUN|DIR", values.text, "Use exactly the records of this run or folder.", names_file=True
    ),
    Option(
        "input", "NAME=SHAPE", values.input_shapes, "Fix an input's shape: images=1x3x224x224. Repeatable."
    ),
    Option(
        "axis", "NAME=SIZES", values.axis_sizes, "The sizes of a dynamic axis: 1..128, or 32,64. Repeatable."
    ),
    Option("arg", "NAME=VALUE", values.arguments, "An argument of the FILE.py:FUNCTION. Repeatable."),
    Option(
        "reference",
        "FILE.py:FUNCTION",
        values.text,
        "Check against your numpy function too.",
        names_file=True,
    ),
    Option("signature", "tensors|source", _one_of(Signature), "source keeps how the MLflow model is called."),
    Option(
        "data", "PATH", values.text, "An .npz of sample inputs by name, or a folder of them.", names_file=True
    ),
    Option(
        "store_data", None, values.flag, "Store the --data samples with the version, for all who read it."
    ),
    Option("space", "auto|stock", _one_of(Space), "stock is TVM's own pipeline and rules."),
    Option(
        "measure",
        "WHERE",
        _measure,
        "local; rpc://HOST:PORT/KEY for an RPC tracker's devices; or none, to only compile.",
    ),
    Option("executor", "local|ray", _one_of(ExecutorName), "ray spreads the work over a cluster."),
    Option("nodes", "N", values.whole_number(1, MAX_COUNT), "Most nodes of the cluster to reserve."),
    Option("reuse", None, values.flag, "Start from the records and remedies of earlier runs in the store."),
    Option("name", "NAME", _model_name, "The registered model's name. Default: the model's own."),
    Option("register", None, values.flag, "Register the model. With --no-register it is only logged."),
    Option("alias", "ALIAS", alias_name, "Give this alias to the new version, if it is verified."),
    Option("fail_if_slower", "5%", values.fraction, "Fail if this much slower than the alias's version."),
    Option("threads", "N", values.whole_number(1, MAX_THREADS), "Threads of the model. Default: all cores."),
    Option("seed", "N", values.whole_number(0, 2**31 - 1), "Seeds the search and the sample inputs."),
    Option(
        "strategy",
        "NAME",
        _strategy,
        "descent, evolutionary, replay-trace, or FILE.py:FUNCTION for a MetaSchedule strategy.",
        names_file=True,
    ),
    Option("layout", "NAME", _layout, "auto, channels_last or channels_first."),
    Option(
        "precision",
        "NAME",
        _one_of(Precision),
        "model (the default), float16, bfloat16, int8, or auto: the fastest mix within --max-error.",
    ),
    Option(
        "max_error", "1%", values.fraction, "Most that lower precision may change an output. For auto: 1%."
    ),
    Option("error", "FILE.py:FUNCTION", values.text, "Your own measure of that error.", names_file=True),
    Option("resolve", None, values.flag, "Retry failed tasks. With --no-resolve they are only diagnosed."),
    Option("strict", None, values.flag, "Allow no default schedule, and no part in ONNX Runtime."),
    Option("remedies", "FILE.py:NAME", values.text, "Your own remedies, tried first.", names_file=True),
    Option("experiment", "NAME", values.text, "The MLflow experiment."),
    Option(
        "run_name", "NAME", _run_name, "The MLflow run's name. Default: the model, the target and its id."
    ),
    Option("tag", "KEY=VALUE", values.tags, "A tag of the MLflow run. Repeatable."),
    Option("config", "FILE", values.text, "A YAML file of options. Those given here win.", names_file=True),
)
BY_NAME = {option.name: option for option in (MODEL, *OPTIONS)}


def parse_options(given: Mapping[str, object], folders: Sequence[Path]) -> dict[str, object]:
    """Check each option, and leave out the empty ones.

    A relative path is looked for in `folders`, in order.
    """
    parsed: dict[str, object] = {}
    for key, value in given.items():
        option, negated = _find(key)
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        try:
            result = option.parse(value)
            if option.names_file and result not in (STRATEGIES if option.name == "strategy" else ()):
                result = _locate(str(result), folders)
        except InputError as error:
            raise InputError(f"{option.flag} {error}") from None
        result = not result if negated else result
        if parsed.setdefault(option.name, result) != result:
            raise InputError(f"{option.flag} is given twice, with different values.")
    return parsed


def _find(key: str) -> tuple[Option, bool]:
    name = key.strip().lower().lstrip("-").replace("-", "_")
    name = "tag" if name == "tags" else name  # As in MLflow's Python functions.
    if name in BY_NAME:
        return BY_NAME[name], False
    if (switch := BY_NAME.get(name.removeprefix("no_"))) and switch.metavar is None:
        return switch, True
    hint = did_you_mean(name, BY_NAME) or " `tvmflow tune --help` lists the options."
    raise InputError(f"There is no option {key!r}.{hint}")


def _locate(typed: str, folders: Sequence[Path]) -> str:
    """Make a path absolute, so that it means the same to workers and to a resume. Leave names alone."""
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", typed):
        return typed
    name = address.file if (address := python_address(typed)) else typed
    try:
        candidates = [folder / Path(name).expanduser() for folder in folders]
        found = [path for path in candidates if path.exists()]
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"can't be {typed!r}, which is no usable path: {error}.") from None
    if not found and Path(name).name == name and Path(name).suffix.lower() not in _FILE_SUFFIXES:
        return typed
    return f"{(found or candidates)[0].absolute()}{typed.removeprefix(name)}"
