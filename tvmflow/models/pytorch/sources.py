"""Where a PyTorch model comes from: a Python function, a `.pt2` file, MLflow, or the caller's own process."""

import ast
import importlib.util
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Literal

from tvmflow.config.settings import Settings
from tvmflow.domain.frozen import Frozen
from tvmflow.errors import InputError, MachineError
from tvmflow.models.arrays import read_arrays
from tvmflow.models.onnx_file import Found, read_onnx
from tvmflow.models.python_file import default_name, parse_source
from tvmflow.python_address import PythonAddress, python_address

MODEL_FILE, RESULTS_FILE, PROBLEM_FILE = "model.onnx", "by_pytorch.npz", "problem.txt"
EXPORTED = "exported.pt2.d"
"""The name of the folder that `save_module` fills."""
LIBRARIES = {"torch", "torchvision", "torchaudio", "timm", "transformers"}
INSTALL = (
    "Install the extra, with: pip install '.[torch]' in tvmflow's folder, or pip install torch onnxscript"
)
CODE_INSIDE = re.compile(r"aotinductor/|custom_obj|opaque_obj")
"""PyTorch would load a library, or unpickle an object, for such an entry of a `.pt2` file."""


class Order(Frozen):
    kind: Literal["function", "pt2", "logged"]
    path: str
    settings: Settings


def is_its_file(address: PythonAddress) -> bool:
    """A file that imports TVM as well returns TVM's objects, as after TVM's own importer."""
    nodes = list(ast.walk(parse_source(Path(address.file).expanduser())[1]))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {name.partition(".")[0] for name in modules}
    return "tvm" not in packages and bool(packages & LIBRARIES)


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    first = value[0] if isinstance(value, tuple | list) and value else value
    return torch is not None and isinstance(first, torch.nn.Module | torch.export.ExportedProgram)


def save_module(value: object, settings: Settings, folder: Path) -> Path:
    """Export what a function may return, in this process. Return what stands for it as the model."""
    _require_libraries()
    from tvmflow.models.pytorch.export import export

    (folder / EXPORTED).mkdir()
    export(value, settings, folder / EXPORTED)
    return folder / EXPORTED


def from_file(settings: Settings) -> Found:
    address, path = python_address(settings.model), Path(settings.model).expanduser().absolute()
    if path.name == EXPORTED:
        return _found(path, path.parent.name, f"a PyTorch {path.parent.name}")
    if address is None:
        _require_plain(path)
        return _exported(Order(kind="pt2", path=str(path), settings=settings), path.stem, str(path))
    path = Path(address.file).expanduser().absolute()
    name, order = default_name(path, address.name), Order(kind="function", path=str(path), settings=settings)
    return _exported(order, name, f"{path}:{address.name}", address.name)


def from_logged(folder: Path, settings: Settings, *, may_unpickle: bool) -> Found:
    """A model in the store is loaded as MLflow itself loads it."""
    if not may_unpickle:
        if not (archive := folder / "data" / "model.pt2").is_file() or archive.with_suffix(".pth").exists():
            raise InputError(
                f"{folder} holds a pickled module, and tvmflow unpickles nothing that only a path names. If "
                "you trust it, give its models:/ or runs:/ address, or a FILE.py:FUNCTION that loads it."
            )
        _require_plain(archive)
    path = folder if may_unpickle else archive
    return _exported(
        Order(kind="logged" if may_unpickle else "pt2", path=str(path), settings=settings), "", ""
    )


def _require_plain(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} isn't a .pt2 archive. Save it with torch.export.save.") from error
    if any(map(CODE_INSIDE.search, names)) or not any(name.endswith(".json") for name in names):
        raise InputError(
            f"{path} holds pickled objects or compiled code, and tvmflow loads neither from a path. If you "
            "trust it, pass FILE.py:FUNCTION that returns what torch.export.load gives."
        )


def _require_libraries() -> None:
    if missing := [name for name in ("torch", "onnxscript") if importlib.util.find_spec(name) is None]:
        raise InputError(f"A PyTorch model needs {' and '.join(missing)}. {INSTALL}")


def _exported(order: Order, name: str, source: str, function: str | None = None) -> Found:
    """PyTorch takes much memory and prints much, and the user's code may crash."""
    _require_libraries()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder, command = Path(temporary), [sys.executable, "-P", "-m", f"{__package__}.export", temporary]
        done = subprocess.run(
            command, input=order.model_dump_json().encode(), capture_output=True, check=False
        )
        if (folder / PROBLEM_FILE).exists():
            raise InputError((folder / PROBLEM_FILE).read_text(encoding="utf-8"))
        if done.returncode:
            last = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise MachineError(
                f"The export from PyTorch ended with status {done.returncode}. {''.join(last)}"
            )
        return _found(folder, name, source, function)


def _found(folder: Path, name: str, source: str, function: str | None = None) -> Found:
    model, results = read_onnx(folder / MODEL_FILE), folder / RESULTS_FILE
    examples = dict(
        zip((value.name for value in model.graph.input), read_arrays(results).values(), strict=False)
    )
    return Found(model, name, source, function=function, examples=examples, by_pytorch=results.read_bytes())
