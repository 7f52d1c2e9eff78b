"""What this machine's NVIDIA GPU is set to, as far as it tells. Timings depend on all of it."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")
SMI_FIELDS = {
    "driver_version": "driver",
    "clocks.sm": "clock_mhz",
    "clocks.max.sm": "max_clock_mhz",
    "clocks.mem": "memory_clock_mhz",
    "clocks.max.mem": "max_memory_clock_mhz",
    "power.limit": "power_limit_watts",
}
DEVFREQ_FILES = {"cur_freq": "clock_mhz", "min_freq": "min_clock_mhz", "max_freq": "max_clock_mhz"}


def gpu_state() -> dict[str, str]:
    """A Jetson's nvidia-smi, where it has one, knows no clocks. Nothing here needs root."""
    return _from_smi() | _from_jetson()


def _from_smi() -> dict[str, str]:
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip() or "0"
    query = f"--query-gpu={','.join(SMI_FIELDS)}"
    values = _output("nvidia-smi", f"--id={gpu}", query, "--format=csv,noheader,nounits").split(",")
    if len(values) != len(SMI_FIELDS):
        return {}
    named = zip(SMI_FIELDS.values(), map(str.strip, values), strict=True)
    return {name: value for name, value in named if re.fullmatch(r"[\d.]+", value)}


def _from_jetson() -> dict[str, str]:
    release = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", _text(ROOT / "etc/nv_tegra_release"))
    if not release:
        return {}
    state = {"jetson_linux": f"{release[1]}.{release[2]}"}
    if mode := re.search(r"Power Mode: *(\S+)", _output("nvpmodel", "-q")):
        state["power_mode"] = mode[1]
    for folder in sorted(ROOT.glob("sys/class/devfreq/*")):
        # Older releases name the GPU by its chip, as in 17000000.ga10b.
        if re.search(r"gpu|\.g[a-z]\d+b$", folder.name):
            hertz = {name: _text(folder / file).strip() for file, name in DEVFREQ_FILES.items()}
            return state | {
                name: str(int(value) // 10**6) for name, value in hertz.items() if value.isdigit()
            }
    return state


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=20, check=True
        ).stdout
    return ""


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""
