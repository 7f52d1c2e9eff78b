"""With made-up facts of machines whose cores differ."""

from types import SimpleNamespace

import pytest

from tests.support.workers import environment_of
from tvmflow.compiler.rpc.identity import Identity
from tvmflow.config import machine
from tvmflow.config.merge import settings_from
from tvmflow.workflows.preflight.machine import _check_cores


def files_of(capacities):
    files = {machine.CAPACITY.format(cpu): f"{capacity}\n" for cpu, capacity in enumerate(capacities)}
    files["/proc/cpuinfo"] = "".join(f"processor\t: {cpu}\n\n" for cpu in range(8))
    return lambda path: files.get(path, "")


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(machine.host, "usable_cpus", lambda: list(range(8)))
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)


@pytest.mark.parametrize(
    ("capacities", "fast"),
    [([414] * 4 + [1024] * 4, 4), ([325] * 4 + [870] * 3 + [1024], 4), ([1024] * 8, 8), ([], 8)],
)
def test_the_default_is_the_fast_cores_here_and_over_rpc(capacities, fast, eight_cores, monkeypatch):
    monkeypatch.setattr(machine.platform, "system", lambda: "Linux")
    monkeypatch.setattr(machine, "read_here", files_of(capacities))
    assert settings_from({"model": "segnet"}).threads == fast
    board = Identity(SimpleNamespace(read=files_of(capacities), agent={"processors": lambda: 8}))
    assert (board.cores, board.slow_cores) == (fast, 8 - fast)


def test_apples_efficiency_cores_are_left_out(eight_cores, monkeypatch):
    monkeypatch.setattr(machine.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(machine, "sysctl", {"hw.perflevel1.physicalcpu": "2"}.get)
    assert machine.default_threads() == 6


def test_a_run_says_so():
    (finding,) = _check_cores(environment_of().changed(slow_cores=4, threads=4))
    assert finding.status == "warning" and "4 of the device's cores are much slower" in finding.detail
    assert _check_cores(environment_of().changed(slow_cores=0)) == []
