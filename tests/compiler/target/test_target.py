import json
import platform

import pytest
import tvm

from tvmflow.compiler.target import cpu
from tvmflow.compiler.target.describe import describe_target, host_target, tvm_target
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.errors import InputError

ORIN = "nvidia/jetson-agx-orin-64gb"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 machine")


def describe(target, measure="none", threads=2):
    return describe_target(DescribeTarget(target=target, threads=threads, measure=measure))


def test_native_is_this_cpu_with_the_threads_of_the_run():
    environment = describe("native", "local", threads=3)
    assert environment.target_name == tvm.target.codegen.llvm_get_system_cpu()
    assert environment.target_name in environment.device
    assert tvm_target(environment).attrs["num-cores"] == 3
    assert not cpu.missing_here(tvm_target(environment))
    assert describe("llvm -mcpu=native", "local", threads=3) == environment


@on_x86
def test_native_leaves_out_what_the_model_has_and_the_machine_lacks(monkeypatch):
    monkeypatch.setattr(tvm.target.codegen, "llvm_get_system_cpu", lambda: "bdver2")
    lacking = cpu.missing_here(tvm_target(describe("bdver2")))
    if not lacking:
        pytest.skip("this CPU has all that Piledriver has")
    assert not set(lacking) & set(describe("native", "local").cpu_features)
    with pytest.raises(InputError, match=f"{lacking[0]}.*--measure none"):
        describe("bdver2", "local")


@pytest.mark.parametrize(
    "text",
    [
        "llvm -mcpu=x86-64-v3",
        "  llvm --mcpu x86-64-v3 -num-cores 2 ",
        '{"kind": "llvm", "mcpu": "x86-64-v3"}',
    ],
)
def test_all_spellings_of_a_cpu_give_one_environment(text):
    environment = describe(text)
    assert environment == describe("x86-64-v3")
    assert {"avx2", "fma"} <= set(environment.cpu_features)
    assert not {"avx512f", "macrofusion"} & set(environment.cpu_features)
    assert environment.device is None


def test_old_style_options_get_their_types():
    environment = describe("llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+dotprod -fast-math -num-cores=6")
    config = json.loads(environment.target)
    assert (config["mattr"], config["fast-math"], config["num-cores"]) == (["+neon", "+dotprod"], True, 6)
    assert (environment.architecture, environment.system) == ("aarch64", "linux")
    assert "dotprod" in environment.cpu_features


def test_a_tag_brings_its_host():
    environment = describe(ORIN)
    assert (environment.kind, environment.target_name) == ("cuda", "cuda-sm_87")
    assert environment.architecture == "aarch64"
    assert host_target(environment).attrs["mcpu"] == "cortex-a78"


@pytest.mark.parametrize("text", ["cuda -arch=sm_80", "cuda", "opencl", "metal"])
def test_gpu_targets_have_the_limits_that_candidates_are_checked_against(text):
    attributes = tvm_target(describe(text)).attrs
    assert attributes["max_threads_per_block"] >= 256
    assert attributes["max_shared_memory_per_block"] >= 16384


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "can't be read"),
        ("llvm '-mcpu", "can't be read"),
        ("natve", "Did you mean 'native'"),
        ("nvidia/jetson-agx-orin-46gb", "Did you mean 'nvidia/jetson-agx-orin"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylak", "Did you mean 'skylake'"),
        ("llvm -mcp=skylake", "Did you mean 'mcpu'"),
        ("llvm -mcpu", "needs a value"),
        ("llvm -mattr=+avx2 -mattr=+fma", "gives 'mattr' twice"),
        ('{"kind": "llvm", "mcpu": "skylake", "mcpu": "znver3"}', "gives 'mcpu' twice"),
        ("llvm -num-cores=many", "whole number"),
        ("llvm -mtriple=foo-bar", "doesn't know the triple"),
        ("llvm -mattr=+warp9", "doesn't know the feature"),
        ("llvm -mattr=avx2", "needs a sign"),
        ("cuda -arch=87", "no CUDA architecture"),
        ("{'kind': 'llvm'}", "isn't valid JSON"),
        ('{"mcpu": "skylake"}', "has the kind None"),
        ('{"kind": "llvm", "mcpu": 3}', "doesn't know the CPU"),
        ('{"kind": "llvm", "cores": 2}', "Unknown config option 'cores'"),
        ('{"kind": "cuda", "host": "cuda"}', "must be of the kind llvm"),
        ("qcom/hexagon-v68", "tvmflow compiles for"),
    ],
)
def test_a_bad_target_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        describe(text)


@on_x86
@pytest.mark.parametrize("text", [ORIN, "cortex-a76", "opencl"])
def test_a_target_that_cannot_run_here_says_what_to_do(text):
    if text == "opencl" and tvm.device("opencl").exist:
        pytest.skip("this machine has an OpenCL device")
    with pytest.raises(InputError, match="--measure none"):
        describe(text, "local")


@pytest.mark.parametrize(
    ("cpuinfo", "board", "expected"),
    [
        ("model name\t: AMD EPYC\n", "", "AMD EPYC"),
        ("CPU part\t: 0xd0b\n", "Raspberry Pi 5 Model B Rev 1.0\0", "Raspberry Pi 5 Model B"),
        ("model name\t: ARMv8\nCPU part\t: 0xd0b\nCPU part\t: 0xd05\n", "", "Arm CPU part 0xd05 and 0xd0b"),
        ("", "", None),
    ],
)
def test_a_machine_is_named_on_arm_too(cpuinfo, board, expected):
    assert cpu.brand(cpuinfo, board) == expected


@pytest.mark.parametrize("text", ["apple-m1", "llvm -mtriple=arm64-apple-darwin -mcpu=apple-m1"])
def test_apples_cpus_are_known_by_their_usual_names(text):
    environment = describe(text)
    assert environment.architecture == "aarch64" and {"neon", "dotprod"} <= set(environment.cpu_features)
