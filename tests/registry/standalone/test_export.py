"""`export --standalone`, `make check` and `verify --result`, as a user runs them."""

import dataclasses
import json
import platform
import shutil
import subprocess

import pytest

from tests.registry.releases import FinishedRun, scale_of
from tests.runtime.libraries import affine, build
from tests.support.commands import run_command
from tvmflow.errors import InputError
from tvmflow.registry import model_versions
from tvmflow.registry.standalone import feature_bits
from tvmflow.registry.standalone.folder import standalone_files
from tvmflow.runtime import cpu_features


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(affine(), tmp_path_factory.mktemp("affine"))


@pytest.fixture(scope="module")
def checked(client, built, tmp_path_factory):
    """The folder of an unverified version, after it was moved and checked with a C compiler alone."""
    FinishedRun(client, built, agrees=None).release(name="board")
    first, tools = tmp_path_factory.mktemp("export") / "first", tmp_path_factory.mktemp("tools")
    run_command("export", "models:/board/1", first, "--standalone")
    folder = first.rename(first.with_name("on the board"))
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.name != "cases.bin") < 10e6
    for name in ("make", "cc", "as", "ld"):
        (tools / name).symlink_to(shutil.which(name))
    subprocess.run([tools / "make", "check"], cwd=folder, env={"PATH": str(tools)}, check=True)
    return folder


def rewritten(folder, tmp_path, **changes):
    result = json.loads((folder / "result.json").read_text()) | changes
    (tmp_path / "result.json").write_text(json.dumps(result).replace(", ", ",\r\n"), encoding="utf-8-sig")
    return tmp_path / "result.json"


@pytest.mark.scenario
def test_a_result_marks_its_own_version_and_no_other(client, checked, tmp_path):
    FinishedRun(client, build(affine(3), tmp_path / "other"), agrees=None).release(name="board")
    result = checked / "result.json"
    assert "another library" in run_command("verify", "models:/board/2", "--result", result, status=2)
    assert "isn't a result" in run_command(
        "verify", "models:/board/1", "--result", checked / "cases.bin", status=2
    )
    assert {version.state for version in model_versions.versions(client, "board")} == {"unverified"}

    assert "is now @champion" in run_command("verify", "models:/board/1", "--result", result)
    version = model_versions.find(client, "board", 1)
    assert (version.state, version.tags["tvmflow.checked_by"], scale_of("board")) == (
        "verified",
        "make check",
        2,
    )
    assert "standalone export" in version.description

    wrong = rewritten(checked, tmp_path, outputs=[{"problem": "1 of 6 values differ", "error": 1}] * 2)
    assert "@champion was removed" in run_command("verify", "models:/board/1", "--result", wrong, status=1)
    assert model_versions.find(client, "board", 1).state == "failed"


@pytest.mark.scenario
def test_the_example_is_also_a_cpp_program(checked):
    subprocess.run(
        ["c++", "-x", "c++", "example.c", "-x", "none", "tvmflow.o", "-ldl", "-pthread"],
        cwd=checked,
        check=True,
    )
    printed = subprocess.run([checked / "a.out", checked], capture_output=True, text=True, check=True).stdout
    assert printed == "y float32 (2, 3)\npositive bool (2, 3)\n"


@pytest.mark.scenario
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_an_older_cpu_is_refused_before_any_kernel_runs(checked):
    done = subprocess.run(
        ["qemu-x86_64", "-cpu", "Nehalem", "./compare"],
        cwd=shutil.copytree(checked, checked.with_name("old")),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3 and "this CPU lacks" in done.stderr
    assert " avx2" in done.stderr and "sse4.2" not in done.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parts": {"part.onnx": "0"}}, "A part of it runs in ONNX Runtime"),
        ({"format_version": 1}, "first release.*tvmflow rebuild net"),
        ({"kind": "cuda"}, "CUDA source.*tvmflow rebuild net"),
        ({"system": "darwin"}, "for Linux"),
        ({"cpu_features": ("avx10.2",)}, "can't ask a CPU for avx10.2"),
        ({"tvm_version": "0.26.0"}, "needs apache-tvm 0.26.0(?s:.*)pip download .* apache-tvm==0.26.0"),
        (
            {"architecture": "x86_64" if platform.machine() == "aarch64" else "aarch64", "cpu_features": ()},
            "installed TVM isn't(?s:.*)pip download .*--platform manylinux_2_28_",
        ),
    ],
)
def test_what_needs_python_or_another_runtime_is_refused_with_the_fix(built, changes, message):
    with pytest.raises(InputError, match=message):
        standalone_files(dataclasses.replace(built.manifest, **changes), built.folder, "net", ())


def test_a_runtime_that_is_no_wheel_is_refused(built, tmp_path):
    with pytest.raises(InputError, match="names no wheel of apache-tvm"):
        standalone_files(built.manifest, built.folder, "net", [tmp_path])
    with pytest.raises(InputError, match="is neither"):
        standalone_files(built.manifest, built.folder, "net", [built.folder / "model.so"])


@pytest.mark.parametrize("architecture", feature_bits.WORDS)
def test_the_c_side_can_ask_for_every_feature_that_linux_names(architecture):
    features = tuple(cpu_features.LINUX_FLAGS[architecture])
    bits = feature_bits.bits_of(features, architecture)
    assert len({(word, bit) for _, word, bit in bits}) == len(bits) >= len(features)
