"""What a measurement depends on, beyond the kernel itself."""

import hashlib
from typing import Any

from tvmflow.domain.frozen import Frozen
from tvmflow.domain.task import Task

NOT_RECORDED = "not recorded"
"""The device and the versions of imported work whose files don't name them."""
NO_LOOP_VECTORISER = "-vectorize-loops:bool=0"
"""LLVM 22's loop vectoriser can read `x[j % 3, i % 4]` as `x[j % 3, i]`."""


def without_loop_vectoriser(target: dict[str, Any]) -> dict[str, Any]:
    """Vectors that a schedule asks for don't depend on it."""
    if target["kind"] != "llvm" or NO_LOOP_VECTORISER in target.get("cl-opt", ()):
        return target
    return target | {"cl-opt": [*target.get("cl-opt", ()), NO_LOOP_VECTORISER]}


class Environment(Frozen):
    target: str
    """The whole TVM target, as JSON."""
    target_name: str
    """A short label for people, such as `znver4` or `cuda-sm_87`."""
    kind: str
    """The target's kind: `llvm`, `cuda`, `opencl`."""
    architecture: str
    """Of the host code: `x86_64`, `aarch64`."""
    system: str
    """The operating system of the host code: `linux`, `darwin`, `windows`."""
    cpu_features: tuple[str, ...]
    """What the generated host code may use, by LLVM's names."""
    device: str | None
    """The CPU or GPU that times the kernels. None when nothing is run."""
    threads: int
    tvm_version: str
    ffi_version: str
    gpu_state: tuple[tuple[str, str], ...] = ()
    """The driver, clocks and power mode of an NVIDIA GPU when the run began, by name."""
    slow_cores: int = 0
    """How many of the device's cores are much slower than its others."""

    @property
    def on_gpu(self) -> bool:
        return self.kind != "llvm"

    @property
    def key(self) -> str:
        """Equal for two environments exactly when one's timings hold for the other."""
        identity = (self.target, self.device, self.threads, self.tvm_version)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


class Roofline(Frozen):
    """The device's measured limits, on all of the run's threads."""

    gflops: float
    gigabytes_per_second: float

    def peak_of(self, task: Task) -> float:
        return self.gflops * task.multiply_add.speed

    def least_seconds(self, task: Task) -> float:
        """What one call takes if arithmetic or memory, whichever is scarcer, runs at its limit."""
        return max((task.flop or 0) / self.peak_of(task), (task.bytes or 0) / self.gigabytes_per_second) / 1e9
