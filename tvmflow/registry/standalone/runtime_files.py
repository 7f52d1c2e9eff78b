"""TVM's runtime libraries, with their headers and licences: those installed here, or another platform's."""

import importlib.metadata
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tvmflow.errors import InputError
from tvmflow.runtime import Manifest, host
from tvmflow.runtime.needs import tvm_release

TVM, FFI = "apache-tvm", "apache-tvm-ffi"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
HEADERS = {"src/tvm/ffi/c_api.h": "tvm/ffi/c_api.h", "src/dlpack/dlpack.h": "dlpack/dlpack.h"}

Distribution = importlib.metadata.Distribution


def runtime_files(manifest: Manifest, wheels: Sequence[Path]) -> dict[str, bytes]:
    """Return each file by its path in the export."""
    found = _in_wheels(wheels) if wheels else {name: Distribution.from_name(name) for name in (TVM, FFI)}
    if not wheels and (manifest.architecture, manifest.system) != (host.architecture(), host.system()):
        raise _refusal(f"This model is for {manifest.architecture}, and the installed TVM isn't.", manifest)
    for name, version in ((TVM, manifest.tvm_version), (FFI, manifest.ffi_version)):
        if name not in found:
            raise _refusal(f"--runtime names no wheel of {name}.", manifest)
        if tvm_release(found[name].version) != tvm_release(version):
            raise _refusal(f"This model needs {name} {version}, not {found[name].version}.", manifest)

    parts = ("", "_extra", *(["_cuda"] if manifest.kind == "cuda" else ()))
    wanted = {f"lib/libtvm_runtime{part}.so": (TVM, f"tvm/lib/libtvm_runtime{part}.so") for part in parts}
    wanted["lib/libtvm_ffi.so"] = FFI, "tvm_ffi/lib/libtvm_ffi.so"
    wanted |= {path: (FFI, f"tvm_ffi/include/{inner}") for path, inner in HEADERS.items()}
    for name in (TVM, FFI):
        licences = (file for file in found[name].files or () if file.name.startswith(("LICENSE", "NOTICE")))
        wanted |= {f"licenses/{name}/{each.name}": (name, str(each)) for each in licences if _is_own(each)}
    files = {}
    for path, (name, inner) in wanted.items():
        source: Any = found[name].locate_file(inner)  # A path on the disk, or in a wheel.
        if not source.exists():
            raise _refusal(f"That build of {name} has no {inner}.", manifest)
        files[path] = content = source.read_bytes()
        if path.endswith(".so") and content[18] != ELF_MACHINES[manifest.architecture]:
            raise _refusal(f"That build of {name} isn't for {manifest.architecture}.", manifest)
    return files


def _is_own(licence: importlib.metadata.PackagePath) -> bool:
    """The wheels also hold the sources of other projects, which aren't in these libraries."""
    return "3rdparty" not in licence.parts


def _in_wheels(given: Sequence[Path]) -> dict[str, Distribution]:
    """A folder stands for the wheels in it."""
    found: dict[str, Distribution] = {}
    for wheel in (
        each for path in given for each in (sorted(path.glob("*.whl")) if path.is_dir() else [path])
    ):
        if not zipfile.is_zipfile(wheel):
            raise InputError(f"--runtime takes TVM's wheels, or a folder of them, and {wheel} is neither.")
        for each in Distribution.discover(path=[str(wheel)]):
            found[each.name.lower().replace("_", "-")] = each
    return found


def _refusal(problem: str, manifest: Manifest) -> InputError:
    return InputError(
        f"{problem} Fetch the wheels of its runtime, and then add --runtime wheels:\n"
        f"pip download --dest wheels --no-deps --only-binary :all: --python-version 3.12 "
        f"--platform manylinux_2_28_{manifest.architecture} "
        f"{TVM}=={manifest.tvm_version} {FFI}=={manifest.ffi_version}"
    )
