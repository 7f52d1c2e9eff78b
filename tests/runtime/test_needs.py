import dataclasses

import pytest

from tvmflow.runtime.needs import MachineThatRuns, Needs

ORIN = Needs(
    target='{"kind": "cuda", "arch": "sm_87"}',
    target_name="cuda-sm_87",
    kind="cuda",
    architecture="aarch64",
    system="linux",
    cpu_features=("neon", "dotprod"),
    threads=4,
    tvm_version="0.27.0",
    ffi_version="0.1.14",
)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"threads": 1, "cpu_features": ("neon",), "tvm_version": "0.27.0.post1"}, None),
        ({"kind": "llvm"}, None),
        ({"target": '{"arch": "sm_75"}'}, None),
        ({"target": '{"arch": "sm_90"}'}, "a GPU of sm_90, and the device has compute capability 8.7"),
        ({"kind": "opencl"}, "finds no opencl device"),
        ({"cpu_features": ("neon", "sve")}, "the device may lack sve"),
        ({"architecture": "x86_64"}, "built for x86_64, and the device is aarch64"),
        ({"tvm_version": "0.26.0"}, "built with TVM 0.26.0"),
    ],
)
def test_a_device_is_known_to_run_what_asks_no_more_than_its_own_model(change, words):
    mismatch = dataclasses.replace(ORIN, **change).mismatch(MachineThatRuns(ORIN))
    assert words in str(mismatch) if words else mismatch is None


class Gpu(MachineThatRuns):
    def __init__(self, capability, driver):
        super().__init__(
            dataclasses.replace(ORIN, target=f'{{"arch": "sm_{capability}"}}', cuda_compiler=driver)
        )


@pytest.mark.parametrize(
    ("arch", "compiler", "capability", "driver", "words"),
    [
        ("sm_80", (12, 8), 86, (12, 2), None),
        ("sm_80", (12, 8), 90, (12, 2), "compiled with CUDA 12.8, and the device has only CUDA 12.2"),
        ("sm_80", (12, 8), 90, (12, 8), None),
        ("sm_87", (13, 0), 87, (12, 6), "compiled with CUDA 13.0, and the device has only CUDA 12.6"),
        ("sm_86", (13, 0), 80, (13, 0), "a GPU of sm_86"),
        ("sm_90a", (13, 0), 90, (13, 0), None),
        ("sm_90a", (13, 0), 100, (13, 0), "a GPU of sm_90a"),
        ("sm_100f", (13, 0), 103, (13, 0), None),
        ("sm_100f", (13, 0), 120, (13, 0), "a GPU of sm_100f"),
        ("sm_75", None, 120, (12, 6), None),
    ],
)
def test_compiled_code_follows_cudas_rules(arch, compiler, capability, driver, words):
    needs = dataclasses.replace(ORIN, target=f'{{"arch": "{arch}"}}').with_cuda_code(compiler)
    mismatch = needs.mismatch(Gpu(capability, driver))
    assert mismatch is None if words is None else words in str(mismatch)
    assert needs.needs_version == (2 if compiler else 1)
