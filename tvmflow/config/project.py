"""Files of options: a folder's project.yaml, and what --config names."""

from pathlib import Path

from tvmflow.config.options import parse_options
from tvmflow.config.values import meant, shown
from tvmflow.config.yaml_file import parse_yaml
from tvmflow.errors import InputError

FORMAT_VERSION = 1
FILE_NAMES = ("project.yaml", "project.yml")
MAX_BYTES = 2**20


def project_file(model: Path) -> Path | None:
    """Return the file of options that a MODEL argument stands for, if it does."""
    if model.suffix.lower() in (".yaml", ".yml"):
        return model
    return next((model / name for name in FILE_NAMES if (model / name).is_file()), None)


def read_options(path: Path) -> dict[str, object]:
    """Read a file of options. Its relative paths start at its own folder."""
    content = _load(path)
    content.pop("sweep", None)
    options = _parse(content, path)
    if "config" in options:
        raise InputError(f"In {path}: one file of options can't name another. Use --config for the second.")
    return options


def read_sweep(path: Path) -> dict[str, list[object]]:
    """Return the values to try for each option under `sweep:`, with their paths made absolute."""
    grid = _load(path).get("sweep") or {}
    if not isinstance(grid, dict):
        raise InputError(f"In {path}: sweep must list values for each option, as in `seed: [0, 1, 2]`.")
    arms: dict[str, list[object]] = {}
    for key, listed in grid.items():
        if key == "arg" and isinstance(listed, dict):  # Each argument is an axis of the grid.
            for name, values in listed.items():
                each = values if isinstance(values, list) else [values]
                arms[f"{key}.{name}"] = [_parse({key: {name: value}}, path)[key] for value in each]
            continue
        for value in listed if isinstance(listed, list) else [listed]:
            for name, parsed in _parse({str(key): value}, path).items():
                arms.setdefault(name, []).append(parsed)
    return arms


def _parse(content: dict[str, object], path: Path) -> dict[str, object]:
    try:
        return parse_options(content, [path.parent])
    except InputError as error:
        raise InputError(f"In {path}: {str(error).removeprefix('--')}") from None


def _load(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MiB, so it is no file of options.")
    content = parse_yaml(raw, path)
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold one `option: value` on each line, such as `time: 10m`.")
    content = {str(key): value for key, value in (content or {}).items()}
    version = meant(content.pop("format_version", FORMAT_VERSION))
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format_version {shown(version)}, but this tvmflow reads {FORMAT_VERSION}. "
            "Upgrade it."
        )
    return content
