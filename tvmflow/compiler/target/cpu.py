"""What LLVM knows about CPUs, and about the one in this machine."""

import functools
import platform
import re

from tvm.target import Target, codegen

from tvmflow.config.machine import read_here, sysctl
from tvmflow.runtime import cpu_features, host

BOARD = "/proc/device-tree/model"
USUAL_TRIPLES = ("x86_64-linux-gnu", "aarch64-linux-gnu")
SYSTEMS = {
    "apple": "darwin",
    "darwin": "darwin",
    "windows": "windows",
    "android": "android",
    "linux": "linux",
}


def architecture(triple: str) -> str:
    name = host.architecture(triple.partition("-")[0])
    return "arm" if name.startswith(("arm", "thumb")) else name


def system(triple: str) -> str:
    return next((name for word, name in SYSTEMS.items() if word in triple), "none")


def is_this_platform(triple: str) -> bool:
    here = codegen.llvm_get_system_triple()
    return (architecture(triple), system(triple)) == (architecture(here), system(here))


@functools.cache
def names(triple: str) -> tuple[str, ...]:
    """Return the CPUs of a triple, which must be one that LLVM knows."""
    return tuple(map(str, codegen.llvm_get_cpu_archlist(Target({"kind": "llvm", "mtriple": triple}))))


def is_known(name: str, triple: str) -> bool:
    """Some CPUs, such as `apple-m1`, are aliases that LLVM takes but doesn't list."""
    return name in names(triple) or bool(name and codegen.llvm_is_valid_cpu(name, triple))


def triple_of(name: str) -> str | None:
    """Return the likeliest triple for a CPU that was named without one."""
    triples = (str(codegen.llvm_get_system_triple()), *USUAL_TRIPLES)
    return next((triple for triple in triples if is_known(name, triple)), None)


def features(target: Target) -> tuple[str, ...]:
    """Return the instruction set extensions that code generated for an LLVM target may use."""
    enabled = map(str, codegen.llvm_get_cpu_features(target))
    return cpu_features.used_by_code(enabled, architecture(str(target.attrs["mtriple"])))


def missing_here(target: Target) -> tuple[str, ...]:
    """Return the features of a target for this platform that this machine lacks."""
    return tuple(host.missing_features(features(target)))


def this_model() -> str:
    """Name this machine's CPU. Clouds shorten the brand, so LLVM's name for the core is added."""
    name = brand(read_here(host.CPUINFO), read_here(BOARD)) or sysctl("machdep.cpu.brand_string")
    return f"{name or platform.processor() or platform.machine()} ({codegen.llvm_get_system_cpu()})"


def brand(cpuinfo: str, board: str) -> str | None:
    """Name a machine by its files. Arm has no brand in them, but a board's name and its cores' numbers."""
    if board := re.sub(r" Rev [\d.]+$", "", board.strip("\0 \n")):
        return board
    if parts := sorted(set(re.findall(r"^CPU part\s*:\s*(\S+)", cpuinfo, re.MULTILINE))):
        return f"Arm CPU part {' and '.join(parts)}"
    named = re.search(r"^model name\s*:\s*(.+)$", cpuinfo, re.MULTILINE)
    return named[1].strip() if named else None
