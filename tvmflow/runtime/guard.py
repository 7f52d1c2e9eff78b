"""The checks before native code. Without them a mismatch ends the process, or gives a loader's riddle."""

import json
import re
import shlex
from pathlib import Path

from . import host
from .cuda_toolkit import use_pip_toolkit
from .errors import IncompatibleModelError
from .manifest import Manifest, checksum


def quoted(address: str | None) -> str:
    """Return a model's URI as a command in a message takes it."""
    return shlex.quote(address or "MODEL_URI")


def check(manifest: Manifest, folder: Path, address: str | None = None) -> None:
    """Raise unless the library is whole and can run here. `address` is the model's URI, for the advice."""
    rebuild = f"tvmflow rebuild {quoted(address)} --target native"
    if problem := mismatch(manifest):
        raise IncompatibleModelError(
            f"This model can't run here: {problem}. To build it for this machine, run: {rebuild}"
        )
    if problem := damage(manifest, folder):
        raise IncompatibleModelError(
            f"The model is damaged: {problem}. Download or copy the model again. "
            f"If the stored copy is damaged too, run: {rebuild}"
        )


def damage(manifest: Manifest, folder: Path) -> str | None:
    """Say which of the model's files isn't as it was saved, if any."""
    for name, expected in manifest.files.items():
        if not (folder / name).is_file():
            return f"{folder / name} is missing"
        if checksum(folder / name) != expected:
            return f"{folder / name} doesn't have the checksum that it was saved with"
    return None


def mismatch(manifest: Manifest) -> str | None:
    """Say what the model needs and this machine lacks, if anything."""
    if manifest.architecture != host.architecture():
        return f"it was built for {manifest.architecture}, and this machine is {host.architecture()}"
    if manifest.system != host.system():
        return f"it was built for {manifest.system}, and this machine runs {host.system()}"
    if missing := host.missing_features(manifest.cpu_features):
        return f"it was built for {manifest.target_name}, and this CPU lacks {', '.join(missing)}"
    if _release(manifest.tvm_version) != _release(host.tvm_version()):
        return (
            f"it was built with TVM {manifest.tvm_version}, and {host.tvm_version()} is installed "
            f"(pip install apache-tvm=={manifest.tvm_version} apache-tvm-ffi=={manifest.ffi_version} "
            "would load it as it is)"
        )
    return None if manifest.kind == "llvm" else _device_mismatch(manifest)


def _release(version: str) -> str:
    """Post-releases change packaging alone."""
    return re.sub(r"\.post\d+", "", version)


def _device_mismatch(manifest: Manifest) -> str | None:
    use_pip_toolkit()
    import tvm

    try:
        device = tvm.device(manifest.kind)
        present = device.exist
    except (RuntimeError, ValueError):
        present = False
    if not present:
        return f"it was built for {manifest.target_name}, and TVM finds no {manifest.kind} device"
    built_for = re.match(r"sm_(\d+)", json.loads(manifest.target).get("arch", ""))
    if built_for and int(built_for[1]) > int(device.compute_version.replace(".", "")):
        return (
            f"it needs a GPU of {built_for[0]}, and this one has compute capability {device.compute_version}"
        )
    return None
