"""Find the ONNX model that a zoo name, a path or an address stands for."""

import re
from pathlib import Path

from tvmflow.config.model_address import has_scheme
from tvmflow.config.settings import Settings
from tvmflow.errors import InputError, did_you_mean
from tvmflow.models import pytorch, zoo
from tvmflow.models.hub import from_hub
from tvmflow.models.logged import from_mlflow
from tvmflow.models.onnx_file import Found, read_onnx
from tvmflow.python_address import python_address


def find_onnx(settings: Settings) -> Found:
    given = settings.model
    if given.startswith("hf://"):
        return from_hub(given)
    path = Path(given).expanduser().absolute()
    if has_scheme(given) or _is_file(path / "MLmodel"):
        return from_mlflow(settings)
    if (
        python_address(given)
        or (path.suffix.lower() == ".pt2" and _is_file(path))
        or path.name == pytorch.EXPORTED
    ):
        return pytorch.from_file(settings)
    if not _is_file(path) and (name := zoo.canonical_name(given)):
        return Found(zoo.build(name), name, name)
    if _is_file(path):
        return Found(read_onnx(path), path.stem, str(path))
    raise InputError(_why_not_found(given, path))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from error


def _why_not_found(given: str, path: Path) -> str:
    if re.match(r"[a-z][a-z0-9+-]+://", given):
        return (
            "Of addresses, tvmflow reads hf://OWNER/REPO/FILE.onnx, models:/ and runs:/. "
            "Download this model, and pass its path."
        )
    if path.is_dir():
        inside = sorted(path.glob("*.onnx"))
        hint = f" Did you mean {inside[0]}?" if inside else " Pass an .onnx file."
        return f"{path} is a folder with no project.yaml.{hint}"
    if not path.suffix and Path(given).name == given:
        return (
            f"{given!r} is neither a file nor a model of the zoo, which has {', '.join(zoo.NAMES)}."
            f"{did_you_mean(given, zoo.NAMES)}"
        )
    neighbours = [file.name for file in path.parent.glob("*.onnx")]
    return f"The model file {path} doesn't exist.{did_you_mean(path.name, neighbours) or ' Check the path.'}"
