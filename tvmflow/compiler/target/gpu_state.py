"""What an NVIDIA GPU is set to, as far as its machine tells anyone. Timings depend on all of it."""

import os
import re
import subprocess
from contextlib import suppress

from tvmflow.config.machine import Read, read_here

SMI_FIELDS = {
    "driver_version": "driver",
    "clocks.sm": "clock_mhz",
    "clocks.max.sm": "max_clock_mhz",
    "clocks.mem": "memory_clock_mhz",
    "clocks.max.mem": "max_memory_clock_mhz",
    "power.limit": "power_limit_watts",
}
JETSON_GPUS = ("17000000.gpu", "17000000.ga10b", "17000000.gv11b", "gpu-gpc-0")
JETSON_CLOCKS = {"cur_freq": "clock_mhz", "min_freq": "min_clock_mhz", "max_freq": "max_clock_mhz"}


def local_state() -> dict[str, str]:
    return state_in_files(read_here) | _from_smi()


def state_in_files(read: Read) -> dict[str, str]:
    """All that a Jetson tells, and another machine's driver. A Jetson's nvidia-smi knows no clocks."""
    state = {}
    if driver := re.match(r"NVRM version:.*?\s(\d+\.[\d.]+)\s", read("/proc/driver/nvidia/version")):
        state["driver"] = driver[1]
    if release := re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", read("/etc/nv_tegra_release")):
        state["jetson_linux"] = f"{release[1]}.{release[2]}"
    if mode := _power_mode(read):
        state["power_mode"] = mode
    for gpu in JETSON_GPUS:
        for file, name in JETSON_CLOCKS.items():
            if (hertz := read(f"/sys/class/devfreq/{gpu}/{file}").strip()).isdecimal():
                state[name] = str(int(hertz) // 10**6)
    return state


def with_power_mode(gpu: str, read: Read | None = None) -> str:
    """One power mode's timings don't hold for another, so it is part of a device's name."""
    return f"{gpu} ({mode})" if (mode := _power_mode(read or read_here)) else gpu


def _power_mode(read: Read) -> str | None:
    if not (status := re.search(r"pmode:(\d+)", read("/var/lib/nvpmodel/status"))):
        return None
    number = int(status[1])
    named = re.search(rf"^< POWER_MODEL ID={number} NAME=(\S+) >", read("/etc/nvpmodel.conf"), re.MULTILINE)
    return named[1] if named else f"mode {number}"


def _from_smi() -> dict[str, str]:
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip() or "0"
    query = [f"--id={gpu}", f"--query-gpu={','.join(SMI_FIELDS)}", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        line = subprocess.check_output(
            ["nvidia-smi", *query], stderr=subprocess.DEVNULL, text=True, timeout=20
        )
        named = zip(SMI_FIELDS.values(), map(str.strip, line.split(",")), strict=True)
        return {name: value for name, value in named if re.fullmatch(r"[\d.]+", value)}
    return {}
