"""With stand-ins for NVIDIA's programs, files and device."""

from types import SimpleNamespace

import pytest

from tests.support.tracked import history_of
from tests.support.workers import environment_of
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.domain.model import ModelInfo
from tvmflow.journal.events import RunStarted
from tvmflow.native import gpu_state, target
from tvmflow.tracking.tags import run_tags


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_state, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    return install


def test_a_machine_that_tells_nothing_has_no_state(install):
    assert gpu_state.gpu_state() == {}
    install("nvidia-smi", "#!/bin/sh\necho 1, 2, 3, 4, 5, 6; exit 9")
    assert gpu_state.gpu_state() == {}


def test_the_visible_gpus_driver_and_clocks_are_read(install, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    install("nvidia-smi", "#!/bin/sh\n[ $1 = --id=3 ] && echo '580.65.06, 345, 1980, 2619, 2620, [N/A]'")
    assert gpu_state.gpu_state() == {
        "driver": "580.65.06",
        "clock_mhz": "345",
        "max_clock_mhz": "1980",
        "memory_clock_mhz": "2619",
        "max_memory_clock_mhz": "2620",
    }


def test_a_jetsons_power_mode_is_on_the_run_and_keeps_records_apart(install, monkeypatch):
    assert environment_of("cuda").gpu_state == ()
    monkeypatch.setattr(target.tvm, "device", lambda kind: SimpleNamespace(exist=True, device_name="Orin"))
    install("etc/nv_tegra_release", "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic")
    install("sys/class/devfreq/15340000.vic/cur_freq", "1000000\n")
    install("sys/class/devfreq/17000000.gpu/cur_freq", "306000000\n")

    def environment_in(mode):
        install("nvpmodel", f"#!/bin/sh\necho 'NV Power Mode: {mode}'; echo 0")
        return target.describe_target(DescribeTarget(target="cuda -arch=sm_87", threads=1, measure="local"))

    fastest = environment_in("MAXN")
    assert fastest.key != environment_in("15W").key
    model = ModelInfo(name="net", source="net", sha256="0", weights="none")
    start = RunStarted(run_id="run", settings={}, model=model, environment=fastest, versions={})
    assert run_tags(history_of([start]).state).items() >= {
        ("tvmflow.device", "Orin (MAXN)"),
        ("tvmflow.gpu.power_mode", "MAXN"),
        ("tvmflow.gpu.jetson_linux", "36.4.3"),
        ("tvmflow.gpu.clock_mhz", "306"),
    }
