"""What a model needs of a machine, and the one judgement of whether a machine offers it."""

import importlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from . import host
from .cuda_toolkit import Release, driver_release, release_text, use_pip_toolkit, why_no_device
from .errors import NewerFormatError
from .stored import known_fields

NEEDS_VERSION = 2
"""A model states the lowest version that has all its needs, so no release runs one that it can't judge."""
ANY_GPU = 9999
TILES_DENIED = (
    "Linux denies the tile registers of the matrix unit, AMX. That takes Linux 5.16 or later, and a virtual "
    "machine or sandbox that allows it"
)


class Mismatch(NamedTuple):
    needed: str
    found: str

    def __str__(self) -> str:
        return f"{self.needed}, and {self.found}"


class Gpus(NamedTuple):
    """A range of compute capabilities, such as 87 for 8.7, and the least CUDA that its driver must serve."""

    lowest: int
    highest: int
    driver: Release


@dataclass(frozen=True, kw_only=True)
class Needs:
    """A stored format. These are keys of the manifest, of the flavor, and of a version's `needs` tag."""

    needs_version: int = 1
    target: str
    """The whole TVM target, as JSON."""
    target_name: str
    kind: str
    architecture: str
    system: str
    cpu_features: tuple[str, ...]
    threads: int
    tvm_version: str
    ffi_version: str
    tiles: bool = False
    """Since version 2: the system must grant the process the registers of Intel's matrix unit."""
    cuda_compiler: Release | None = None
    """Since version 2: the library holds machine code and PTX from this release of CUDA, not source."""

    def with_cuda_code(self, compiler: Release | None) -> "Needs":
        return replace(self, cuda_compiler=compiler, needs_version=2) if compiler else self

    def with_tiles(self) -> "Needs":
        return replace(self, tiles=True, needs_version=2)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Needs":
        """Take the needs out of a mapping that may hold other keys too."""
        version = stored.get("needs_version", 1)
        if version > NEEDS_VERSION:
            raise NewerFormatError(
                f"states its needs in version {version}, and this tvmflow knows those up to {NEEDS_VERSION}"
            )
        return Needs(**known_fields(Needs, stored) | {"needs_version": version})

    @property
    def compute_capability(self) -> int:
        """The least that a CUDA device must have, such as 87 for sm_87. It is 0 for other targets."""
        stated = re.match(r"sm_(\d+)", json.loads(self.target).get("arch", ""))
        return int(stated[1]) if stated else 0

    @property
    def gpus(self) -> list[Gpus]:
        """The CUDA devices that can run it. The first range that holds a device applies to it."""
        least, compiler = self.compute_capability, self.cuda_compiler or ()
        end_of_family = least // 10 * 10 + 9
        highest = {"a": least, "f": end_of_family}.get(json.loads(self.target)["arch"][-1], ANY_GPU)
        # Machine code runs within its major version, and on any driver of its major release. PTX runs on
        # later GPUs too, but only a driver that is as new as the compiler can read it.
        return [Gpus(least, min(highest, end_of_family), compiler[:1]), Gpus(least, highest, compiler)]

    def mismatch(self, machine: "Machine | None" = None) -> Mismatch | None:
        """Say what a machine lacks, if anything. By default that is this machine."""
        machine = machine or ThisMachine()
        built = "it was built for"
        if self.architecture != machine.architecture:
            return Mismatch(f"{built} {self.architecture}", f"{machine.name} is {machine.architecture}")
        if self.system != machine.system:
            return Mismatch(f"{built} {self.system}", f"{machine.name} runs {machine.system}")
        if missing := machine.missing_features(self.cpu_features):
            return Mismatch(f"{built} {self.target_name}", f"{machine.cpu_lacks} {', '.join(missing)}")
        if tvm_release(self.tvm_version) != tvm_release(machine.tvm_version):
            return Mismatch(
                f"it was built with TVM {self.tvm_version}",
                f"{machine.tvm_version} is installed (pip install apache-tvm=={self.tvm_version} "
                f"apache-tvm-ffi=={self.ffi_version} would load it as it is)",
            )
        if self.tiles and not machine.grants_tiles():
            return Mismatch("its kernels multiply in tiles", TILES_DENIED)
        if self.kind == "llvm":
            return None
        if not machine.has_gpu(self.kind):
            return Mismatch(f"{built} {self.target_name}", machine.no_gpu(self.kind))
        return self._cuda_mismatch(machine) if self.compute_capability else None

    def _cuda_mismatch(self, machine: "Machine") -> Mismatch | None:
        found, driver = machine.compute_capability(self.kind), machine.driver_release()
        fitting = next((each for each in self.gpus if each.lowest <= found <= each.highest), None)
        if fitting is None:
            arch = json.loads(self.target)["arch"]
            return Mismatch(
                f"it needs a GPU of {arch}", f"{machine.name} has compute capability {found / 10:.1f}"
            )
        if driver and driver < fitting.driver:
            return Mismatch(
                f"it was compiled with CUDA {release_text(self.cuda_compiler or ())}",
                f"{machine.name} has only CUDA {release_text(driver)} (to compile with that release, set "
                "CUDA_PATH to its toolkit)",
            )
        return None


class Machine(ABC):
    """What is known of a machine. The first three attributes are the words for it in a message."""

    name, cpu_lacks, tvm = "the device", "its CPU lacks", "its TVM"

    def __init__(self, architecture: str, system: str, tvm_version: str) -> None:
        self.architecture, self.system, self.tvm_version = architecture, system, tvm_version

    @abstractmethod
    def missing_features(self, needed: tuple[str, ...]) -> list[str]: ...

    def grants_tiles(self) -> bool:
        """Another machine can't be asked. There each kernel asks for itself, and raises if it is refused."""
        return True

    @abstractmethod
    def has_gpu(self, kind: str) -> bool: ...

    def no_gpu(self, kind: str) -> str:
        return f"{self.tvm} finds no {kind} device"

    @abstractmethod
    def compute_capability(self, kind: str) -> int: ...

    @abstractmethod
    def driver_release(self) -> Release | None:
        """Return a release of CUDA that the machine serves, and the latest one if that is known."""


class ReachableMachine(Machine):
    """A machine whose GPU can be asked through TVM."""

    @abstractmethod
    def gpu(self, kind: str) -> Any:
        """Return TVM's device of this kind, whether or not it exists."""

    def has_gpu(self, kind: str) -> bool:
        return bool(self.gpu(kind).exist)

    def compute_capability(self, kind: str) -> int:
        return int(self.gpu(kind).compute_version.replace(".", ""))


class ThisMachine(ReachableMachine):
    name, cpu_lacks, tvm = "this machine", "this CPU lacks", "TVM"

    def __init__(self) -> None:
        super().__init__(host.architecture(), host.system(), host.tvm_version())

    def missing_features(self, needed: tuple[str, ...]) -> list[str]:
        return host.missing_features(needed)

    def grants_tiles(self) -> bool:
        return host.ask_for_tiles()

    def gpu(self, kind: str) -> Any:
        use_pip_toolkit()
        return importlib.import_module("tvm").device(kind)

    def has_gpu(self, kind: str) -> bool:
        try:
            return super().has_gpu(kind)
        except (RuntimeError, ValueError):  # This TVM doesn't know the kind, or was built without it.
            return False

    def no_gpu(self, kind: str) -> str:
        return super().no_gpu(kind) + (f". {why_no_device()}" if kind == "cuda" else "")

    def driver_release(self) -> Release | None:
        return driver_release()


class MachineThatRuns(Machine):
    """A machine of which nothing is known but that it meets some other model's needs."""

    cpu_lacks = "the device may lack"

    def __init__(self, needs: Needs) -> None:
        super().__init__(needs.architecture, needs.system, needs.tvm_version)
        self._needs = needs

    def missing_features(self, needed: tuple[str, ...]) -> list[str]:
        return [name for name in needed if name not in self._needs.cpu_features]

    def has_gpu(self, kind: str) -> bool:
        return kind == self._needs.kind

    def compute_capability(self, kind: str) -> int:
        return self._needs.compute_capability

    def driver_release(self) -> Release | None:
        return self._needs.cuda_compiler


def tvm_release(version: str) -> str:
    """Post-releases change packaging alone."""
    return re.sub(r"\.post\d+", "", version)
