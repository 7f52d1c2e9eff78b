"""A container's CPU quota, from files laid out as Linux has them: setting a real one takes privileges."""

import psutil
import pytest

from tvmflow.config.merge import settings_from
from tvmflow.runtime import host, threads

CORES = 16
V2 = "30 20 0:26 / {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 20 0:27 {root} {top}/cpu,cpuacct ro,nosuid master:9 - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 20 0:28 / {top}/cpuset rw - cgroup cgroup rw,cpuset"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


MACHINES = {
    "v2 container": ("0::/", [V2], "/", {"cpu.max": "250000 100000"}, 3),
    "v2 without a quota": ("0::/", [V2], "/", {"cpu.max": "max 100000"}, CORES),
    "v2 service in a slice": (
        "0::/a.slice/b.service",
        [V2],
        "/",
        {"a.slice/cpu.max": "200000 100000", "a.slice/b.service/cpu.max": "800000 100000"},
        2,
    ),
    "v1 container": ("4:cpu,cpuacct:/docker/f0", [V1], "/docker/f0", v1("cpu,cpuacct", 50000), 1),
    "v1 group inside a container": (
        "4:cpu,cpuacct:/docker/f0/job",
        [V1],
        "/docker/f0",
        v1("cpu,cpuacct", -1) | v1("cpu,cpuacct/job", 400000),
        4,
    ),
    "v1 group of another name": ("4:cpu,cpuacct:/", [V1], "/docker/f0", v1("cpu,cpuacct", 200000), 2),
    "v1 beside v2": (
        "5:cpuset:/other\n4:cpu,cpuacct:/job:1\n0::/",
        [V2, CPUSET, V1],
        "/",
        v1("cpu,cpuacct/job:1", 300000) | v1("cpu,cpuacct/other", 100000),
        3,
    ),
    "v1 without a quota": ("4:cpu,cpuacct:/", [V1], "/", v1("cpu,cpuacct", -1), CORES),
    "more quota than cores": ("4:cpu,cpuacct:/", [V1], "/", v1("cpu,cpuacct", 6400000), CORES),
    "no control groups": (None, [], "/", {}, CORES),
}


@pytest.mark.parametrize(("own", "mounts", "root", "files", "expected"), MACHINES.values(), ids=MACHINES)
def test_tuning_and_loading_stay_within_the_quota(tmp_path, monkeypatch, own, mounts, root, files, expected):
    top = tmp_path / "control groups"
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{content}\n")
    if own:
        (tmp_path / "cgroup").write_text(f"{own}\n")
        listed = "\n".join(["20 1 8:1 / / rw - ext4 /dev/sda1 rw", *mounts, ""])
        (tmp_path / "mountinfo").write_text(listed.format(top=str(top).replace(" ", r"\040"), root=root))
    monkeypatch.setattr(host, "PROCESS", tmp_path)
    monkeypatch.setattr(host, "usable_cpus", lambda: list(range(CORES)))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: CORES)
    assert settings_from({"model": "m"}).threads == expected
    assert threads.choose(64, 64) == expected
