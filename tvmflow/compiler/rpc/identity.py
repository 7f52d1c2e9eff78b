"""What a device is, and whether it can run the target's code."""

import functools
import re
from collections.abc import Sequence

import tvm
from tvm.target import Target

from tvmflow.compiler.codegen import cuda
from tvmflow.compiler.rpc.device import Device
from tvmflow.compiler.target import cpu, gpu_state
from tvmflow.compiler.target.describe import host_target
from tvmflow.config.machine import cores_to_use, slow_cores
from tvmflow.runtime import cpu_features, cuda_toolkit, host
from tvmflow.runtime.needs import ReachableMachine


class Identity:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._cpuinfo = device.read(host.CPUINFO)

    @property
    def cores(self) -> int:
        """The physical cores that the server may use, without the slow ones."""
        allowed = int(self._device.agent["processors"]())
        physical = set(
            re.findall(r"^physical id\s*:\s*(\d+)$(?s:.*?)^core id\s*:\s*(\d+)$", self._cpuinfo, re.M)
        )
        return min(cores_to_use(allowed, len(physical)), max(len(self._listed) - self.slow_cores, 1))

    @functools.cached_property
    def slow_cores(self) -> int:
        return slow_cores(self._listed, self._device.read)

    @property
    def _listed(self) -> Sequence[int]:
        listed = re.findall(r"^processor\s*:\s*(\d+)", self._cpuinfo, re.MULTILINE)
        return list(map(int, listed)) or range(int(self._device.agent["processors"]()))

    @property
    def name(self) -> str:
        device, environment = self._device, self._device.environment
        board = cpu.brand(self._cpuinfo, device.read(cpu.BOARD)) or "A board"
        has_gpu = environment.on_gpu and device.processor.exist
        gpu = f"{gpu_state.with_power_mode(device.processor.device_name, device.read)} in " if has_gpu else ""
        return f"{gpu}{board} ({environment.architecture}, over RPC)"

    @property
    def gpu_state(self) -> tuple[tuple[str, str], ...]:
        is_cuda = self._device.environment.kind == "cuda"
        return tuple(gpu_state.state_in_files(self._device.read).items()) if is_cuda else ()

    @property
    def shortfall(self) -> str | None:
        """Say what the target needs and the device lacks, if anything."""
        mismatch = cuda.needs_of(self._device.environment).mismatch(
            _RemoteMachine(self._device, self._cpuinfo)
        )
        return mismatch.found if mismatch else None


class _RemoteMachine(ReachableMachine):
    def __init__(self, device: Device, cpuinfo: str) -> None:
        # It has loaded the agent, which was built for this platform. Its server doesn't tell TVM's version.
        environment = device.environment
        super().__init__(environment.architecture, environment.system, environment.tvm_version)
        self._device, self._flags = device, cpu_features.flags_in(cpuinfo)

    def missing_features(self, needed: tuple[str, ...]) -> list[str]:
        is_emulated = self._flags and not cpu_features.are_of(self._flags, self.architecture)
        return (
            []
            if is_emulated
            else cpu_features.lacking(needed, self.architecture, self._flags, self._features)
        )

    def gpu(self, kind: str) -> tvm.runtime.Device:
        return self._device.session.device(kind)

    def driver_release(self) -> cuda_toolkit.Release:
        """A server tells only the release that its TVM was built for."""
        return cuda_toolkit.release_of(int(self.gpu("cuda").api_version))

    def _features(self) -> set[str]:
        """Return what the device's model of CPU has. Only a TVM with LLVM can name it."""
        try:
            name = str(self._device.session.get_function("target.llvm_get_system_cpu")())
        except AttributeError:
            return set()
        triple = str(host_target(self._device.environment).attrs["mtriple"])
        known = cpu.is_known(name, triple)
        return set(cpu.features(Target({"kind": "llvm", "mtriple": triple, "mcpu": name})) if known else ())
