"""Products of bytes and of bfloat16, with each instruction, against numpy's exact sums."""

import ctypes
import dataclasses
import itertools
import math
import platform
import random
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tvm import s_tir, tirx

from tests.compiler.lowering.tiled.checking import AVX2, compiled, runs_here
from tests.compiler.lowering.tiled.test_schedules_are_right import seeds
from tests.models.graphs import dims, parse
from tests.support import workers
from tvmflow import models
from tvmflow.compiler.codegen import matrix_unit
from tvmflow.compiler.codegen.cpu import build_for_cpu
from tvmflow.compiler.codegen.words import is_mark, marked
from tvmflow.compiler.expressions import nodes_in
from tvmflow.compiler.lowering.tiled import anchors, words
from tvmflow.compiler.measure.arguments import sample_arguments
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.compiler.schedules.construct import construct
from tvmflow.compiler.target.describe import tvm_target
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.compiler.workload import decode
from tvmflow.config.settings import Settings
from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.candidate import Candidate, Origin
from tvmflow.domain.instructions import INSTRUCTIONS
from tvmflow.domain.model_jobs import Compiled
from tvmflow.domain.plan import GraphPlan
from tvmflow.runtime import IncompatibleModelError, Manifest, guard, host, needs
from tvmflow.runtime.errors import NewerFormatError

CPUS = {
    "sse2": ("x86-64-v2", "pmaddwd"),
    "avx2": ("x86-64-v3", "vpmaddwd"),
    "avx512bw": ("skylake-avx512", "vpmaddwd"),
    "avx2_bytes": ("x86-64-v3", "vpmaddubsw"),
    "avx512bw_bytes": ("skylake-avx512", "vpmaddubsw"),
    "avx_vnni": ("alderlake", "vpdpbusd"),
    "avx512_vnni": ("znver4", "vpdpbusd"),
    "avx512_bf16": ("znver4", "vdpbf16ps"),
    "amx_int8": ("sapphirerapids", "tdpbusd"),
    "amx_bf16": ("sapphirerapids", "tdpbf16ps"),
    "arm_dot": ("cortex-a76", "sdot"),
}
"""For each instruction, a CPU that has it, and its name in assembly."""
LOWER = [name for name, each in INSTRUCTIONS.items() if each.precision != "float32"]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def target_of(name):
    triple = "aarch64" if name == "arm_dot" else "x86_64"
    return f'{{"kind": "llvm", "mcpu": "{CPUS[name][0]}", "mtriple": "{triple}-linux-gnu"}}'


class Case:
    """A seeded convolution or matrix product. Every third has only the extremes of its types."""

    def __init__(self, seed, precision, large=False, small_pairs=False):
        pick, self.values = random.Random(seed).choice, np.random.default_rng(seed)
        self.is_extreme, self.precision = seed % 3 == 2, precision
        inputs, outputs = (
            pick((64, 100, 130) if large else (1, 3, 8, 17, 64, 300)),
            pick((1, 5, 16, 24, 40, 64)),
        )
        rank = pick((0, 0, 1, 2, 2, 3))
        self.size = [pick((1, 1, 2, 3)) for _ in range(rank)]
        self.strides, self.gaps = ([pick((1, 1, 2)) for _ in range(rank)] for _ in range(2))
        self.pads = [pick(range(size)) for size in self.size * 2]
        extents = [pick((5, 6, 9)) for _ in range(rank - 1)] + [
            pick((33, 40, 70) if large else (5, 7, 16, 33))
        ]
        self.shape = (pick((1, 2)), inputs, *extents) if rank else (*pick(((), (2,))), extents[-1], inputs)
        self.weight_shape = (outputs, inputs, *self.size) if rank else (inputs, outputs)
        self.types = pick(list(itertools.product(("uint8", "int8"), repeat=2)))
        self.zeros = pick(("none", "inputs", "both", "each column", "at run time"))
        self.small_pairs = small_pairs
        if small_pairs:
            self.types, self.zeros = (self.types[0], "int8"), pick(("none", "inputs"))

    @classmethod
    def of(cls, seed, name, large=False):
        """One that this instruction takes."""
        return cls(seed, INSTRUCTIONS[name].precision, large, INSTRUCTIONS[name].needs_small_pairs)

    def weights(self):
        w = self.integers(self.types[1], self.weight_shape)
        if self.small_pairs:
            by_input = w.swapaxes(0, 1) if self.size else w
            firsts = by_input[:-1:2].astype("int64")
            by_input[1::2] = by_input[1::2].clip(-128 - firsts, 128 - firsts)
        return w

    def integers(self, dtype, shape):
        limits = np.iinfo(dtype)
        if self.is_extreme:
            return np.asarray(self.values.choice([limits.min, limits.max, limits.max], shape), dtype)
        return np.asarray(self.values.integers(limits.min, limits.max, shape, dtype, endpoint=True))

    def prepared(self, folder):
        """Return the model's files, its inputs, and what it must give."""
        window = (
            f"<strides = {self.strides}, dilations = {self.gaps}, pads = {self.pads}>" if self.size else ""
        )
        operator, plan = "Conv" if self.size else "MatMul", None
        if self.precision == "bfloat16":
            x, w = (
                self.values.standard_normal(shape, "float32") for shape in (self.shape, self.weight_shape)
            )
            model = parse(f"(float{dims(*x.shape)} x) => (y) {{ [n] y = {operator}{window}(x, w) }}", w=w)
            plan = BuildPlan(inputs={"x": x.shape}, precision="bfloat16", lowered={"n": "bfloat16"})
            inputs, exact = (
                {"x": x},
                self.sums(*(a.astype(ml_dtypes.bfloat16).astype("float64") for a in (x, w))),
            )
        else:
            x, w = self.integers(self.types[0], self.shape), self.weights()
            columns = w.shape[1:] if self.zeros == "each column" and not self.size else ()
            a = self.integers(x.dtype, ()) * (self.zeros != "none")
            b = self.integers(w.dtype, columns) * (self.zeros not in ("none", "inputs"))
            inputs = {"x": x} | ({"a": np.asarray(a)} if self.zeros == "at run time" else {})
            declared = ", ".join(
                f"{v.dtype}{dims(*v.shape) if v.ndim else ''} {name}" for name, v in inputs.items()
            )
            weights = {name: value for name, value in {"w": w, "a": a, "b": b}.items() if name not in inputs}
            model = parse(f"({declared}) => (y) {{ y = {operator}Integer{window}(x, w, a, b) }}", **weights)
            exact = self.sums(x.astype("int64") - a, w.astype("int64") - b)
        (folder / "net.onnx").write_bytes(model.SerializeToString())
        return (
            models.load(Settings(model=str(folder / "net.onnx")), plan=plan).save(folder / "model"),
            inputs,
            exact,
        )

    def sums(self, x, w):
        if not (rank := len(self.size)):
            return x @ w
        x = np.pad(x, [(0, 0), (0, 0), *zip(self.pads[:rank], self.pads[rank:], strict=True)])
        reach = [(size - 1) * gap + 1 for size, gap in zip(self.size, self.gaps, strict=True)]
        windows = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, 2 + rank)))
        windows = windows[(..., *(slice(None, None, step) for step in (*self.strides, *self.gaps)))]
        return np.moveaxis(np.tensordot(windows, w, ([1, *range(-rank, 0)], range(1, w.ndim))), -1, 1)


def assert_exact(case, folder, target="native", seed=None, variant=None, graph=None, **library):
    files, inputs, exact = case.prepared(folder)
    built = dataclasses.replace(compiled(files, folder, target, graph, seed, variant), **library)
    (found,) = open_model(Compiled(folder, built), workers.environment_of(target))(inputs).values()
    if case.precision == "int8":
        np.testing.assert_array_equal(found, exact.astype("int32"), strict=True)
    else:
        np.testing.assert_allclose(
            found, exact, atol=2e-6 * math.prod(case.weight_shape) / min(case.weight_shape)
        )


def offer_only(monkeypatch, instruction):
    """Lower as for a CPU that has this instruction."""
    monkeypatch.setitem(INSTRUCTIONS, instruction.name, instruction)
    monkeypatch.setattr(anchors, "instructions_for", lambda *_, **__: [instruction])
    monkeypatch.setattr(words, "LEAST_FILLED", 0)
    unit = VectorUnit(instruction.lanes or 8, 32, 2**19)
    monkeypatch.setattr(VectorUnit, "of", lambda _: unit)


def test_every_instruction_has_a_cpu_here():
    assert {name for name, each in INSTRUCTIONS.items() if each.code} == CPUS.keys()


@pytest.mark.parametrize("seed", seeds(3, 24))
def test_integer_products_are_exact_for_any_shape_sign_and_zero_point(seed, tmp_path):
    assert_exact(Case(seed, "int8"), tmp_path, seed=seed or None)


@pytest.mark.parametrize("seed", seeds(3, 18))
def test_so_are_those_whose_weights_have_small_pairs(seed, tmp_path):
    target = AVX2 if runs_here(AVX2) else "native"
    assert_exact(Case(seed, "int8", small_pairs=True), tmp_path, target, seed or None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_layer_with_one_pair_that_would_saturate_shares_no_kernel_with_its_like(order, tmp_path):
    """The pairs add up to 128 and -128, which fit 16 bits when they are multiplied by 255."""
    safe = np.tile(np.int8([[127, -64], [1, -64]]), (8, 8))
    weights = {"safe": safe, "above": safe.copy(), "below": safe.copy()}
    weights["above"][-1, 0], weights["below"][-1, -1] = 2, -65
    names = list(weights)[::order]
    nodes = " ".join(f"[{name}] y_{name} = MatMulInteger(x, {name})" for name in names)
    model = parse(f"(uint8[8,16] x) => ({', '.join(f'y_{name}' for name in names)}) {{ {nodes} }}", **weights)
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    files = models.load(Settings(model=str(tmp_path / "net.onnx"))).save(tmp_path / "model")
    tasks = workers.extract(files, AVX2, GraphPlan()).tasks
    assert {node: [each.name for each in task.variants] for task in tasks for node in task.cores} == {
        "safe": ["avx2_bytes"],
        "above": ["avx2"],
        "below": ["avx2"],
    }
    if runs_here(AVX2):
        built, x = Compiled(tmp_path, compiled(files, tmp_path, AVX2)), np.full((8, 16), 255, "uint8")
        found = open_model(built, workers.environment_of(AVX2))({"x": x})
        for name, values in weights.items():
            np.testing.assert_array_equal(found[f"y_{name}"], x.astype("int32") @ values)


@pytest.mark.parametrize("seed", seeds(0, 3))
def test_tvms_own_pipeline_gives_the_same(seed, tmp_path):
    assert_exact(Case(seed, ("int8", "int8", "bfloat16")[seed]), tmp_path, graph=workers.STOCK)


@pytest.mark.parametrize("seed", seeds(0, 3))
@pytest.mark.parametrize("name", LOWER)
def test_the_plain_form_of_each_instruction(name, seed, tmp_path, monkeypatch):
    offer_only(monkeypatch, dataclasses.replace(INSTRUCTIONS[name], code=""))
    assert_exact(
        Case.of(seed + 3 * LOWER.index(name), name),
        tmp_path,
        seed=seed or None,
        uses_tiles=False,
    )


@pytest.mark.parametrize("seed", seeds(0, 3))
@pytest.mark.parametrize("name", CPUS)
def test_each_instruction_that_this_cpu_has(name, seed, tmp_path):
    if not runs_here(target_of(name)):
        pytest.skip("This CPU lacks it.")
    case = Case.of(seed, name, large=INSTRUCTIONS[name].uses_tiles)
    assert_exact(case, tmp_path, target_of(name), seed or None, variant=name)


class Computed:
    """A seeded product of two inputs in bfloat16, or attention."""

    precision = "bfloat16"

    def __init__(self, seed, attends=False):
        pick, self.values, self.attends = random.Random(seed).choice, np.random.default_rng(seed), attends
        self.batch, self.rows = pick(((), (1,), (3,))), pick((33, 48) if attends else (1, 7, 40))
        self.depth, self.columns = (pick((17, 32, 64) if attends else (1, 5, 32, 67)) for _ in range(2))
        self.weight_shape = (1000 if attends else self.depth, 1)  # A probability may round the other way.

    def prepared(self, folder):
        shapes = {"a": (self.rows, self.depth), "b": (self.depth, self.columns), "c": (self.columns, 20)}
        inputs = {
            name: self.values.uniform(-1, 1, (*self.batch, *shape)).astype("float32")
            for name, shape in shapes.items()
        }
        declared = ", ".join(f"float{dims(*x.shape)} {name}" for name, x in inputs.items())
        nodes = (
            "[n] s = MatMul(a, b) p = Softmax(s) [m] y = MatMul(p, c)"
            if self.attends
            else "[n] y = MatMul(a, b)"
        )
        (folder / "net.onnx").write_bytes(parse(f"({declared}) => (y) {{ {nodes} }}").SerializeToString())
        shapes = {name: x.shape for name, x in inputs.items()}
        plan = BuildPlan(inputs=shapes, precision="bfloat16", lowered=dict.fromkeys("nm", "bfloat16"))

        def rounded(x):
            return x.astype(ml_dtypes.bfloat16).astype("float64")

        exact = rounded(inputs["a"]) @ rounded(inputs["b"])
        if self.attends:
            exact = rounded(np.exp(exact) / np.exp(exact).sum(-1, keepdims=True)) @ rounded(inputs["c"])
        return (
            models.load(Settings(model=str(folder / "net.onnx")), plan=plan).save(folder / "model"),
            inputs,
            exact,
        )


@pytest.mark.parametrize("seed", seeds(1, 6))
@pytest.mark.parametrize("attends", [False, True])
@pytest.mark.parametrize("name", ["avx512_bf16", "plain_bfloat16"])
def test_two_computed_tensors_are_multiplied_in_bfloat16(name, attends, seed, tmp_path, monkeypatch):
    """Without the instruction, it is in its plain form."""
    if name == "plain_bfloat16" or not runs_here(target_of(name)):
        offer_only(monkeypatch, dataclasses.replace(INSTRUCTIONS[name], code=""))
    assert_exact(Computed(seed, attends), tmp_path, seed=seed or None, variant=name)


@on_x86
@pytest.mark.parametrize("seed", seeds(0, 4))
def test_two_computed_tensors_on_emulated_tiles(seed, tmp_path, monkeypatch, emulator):
    granted = emulate_tiles(monkeypatch, "amx_bf16").replace("global i32 0", "global i32 1")
    monkeypatch.setattr(matrix_unit, "SUPPORT", granted)
    used = ctypes.c_int.in_dll(emulator, "emulated_products")
    used.value = 0
    case = Computed(seed)
    case.rows += 16  # A lone row gives the schedule no loop over rows, and keeps the plain form.
    assert_exact(case, tmp_path, uses_tiles=False)
    assert used.value


@pytest.mark.parametrize("attends", [False, True])
def test_every_product_of_computed_tensors_gets_the_instruction(attends, tmp_path):
    target = target_of("avx512_bf16")
    (task,) = workers.extract(Computed(5, attends).prepared(tmp_path)[0], target, GraphPlan()).tasks[:1]
    schedule, environment = (
        s_tir.Schedule(decode(task.variants[0].workloads[0])),
        workers.environment_of(target),
    )
    construct(schedule, {}, environment)
    marks = [
        block
        for block in nodes_in(marked(schedule.mod["main"]).body, s_tir.SBlock)
        if is_mark(getattr(block.body, "value", None))
    ]
    assert len(marks) == 1 + attends
    assert "vdpbf16ps" in build_for_cpu(schedule.mod, tvm_target(environment)).inspect_source("asm")


def test_attention_stores_no_sum_before_it_is_complete(tmp_path):
    case, target = Computed(5, attends=True), target_of("avx512_bf16")
    case.depth, case.columns = 64, 1500
    (task,) = workers.extract(case.prepared(tmp_path)[0], target, GraphPlan()).tasks[:1]
    schedule = s_tir.Schedule(decode(task.variants[0].workloads[0]))
    construct(schedule, {}, environment := workers.environment_of(target))
    assembly = build_for_cpu(schedule.mod, tvm_target(environment)).inspect_source("asm")
    loops = re.findall(r"^(\.LBB\w+):((?:(?!\n\.LBB).)*?)\tjne\t\1$", assembly, re.M | re.S)
    products = [body for _, body in loops if body.count("vdpbf16ps") >= 12]
    assert len(products) == 2
    assert not any(re.search(r"vmov\w+\t%zmm\d+, .*\(", body) for body in products)


def workload_of(name, folder, target):
    case = Case.of(1, name, large=True)
    case.zeros = "none"
    tasks = workers.extract(case.prepared(folder)[0], target, GraphPlan()).tasks
    return next(each.workloads[0] for task in tasks for each in task.variants if each.name == name)


@pytest.mark.parametrize("name", CPUS)
def test_its_cpu_gets_each_instruction(name, tmp_path):
    environment = workers.environment_of(target_of(name))
    schedule = s_tir.Schedule(decode(workload_of(name, tmp_path, target_of(name))))
    construct(schedule, {}, environment)
    assembly = build_for_cpu(schedule.mod, tvm_target(environment)).inspect_source("asm")
    assert CPUS[name][1] in assembly and f"tvmflow_{name}" not in assembly.replace(".file", "")


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    library = tmp_path_factory.mktemp("tiles") / "tiles.so"
    source = Path(__file__).with_name("emulated_tiles.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def emulate_tiles(monkeypatch, name):
    def instruction(name, *operands):
        arguments = (tirx.const(each, "int32") if isinstance(each, int) else each for each in operands)
        return tirx.Evaluate(tirx.call_extern("int32", f"emulated_{name}", *arguments))

    offer_only(monkeypatch, INSTRUCTIONS[name])
    monkeypatch.setattr(matrix_unit, "tile_instruction", instruction)
    return "\n".join(line for line in matrix_unit.SUPPORT.splitlines() if "ldtilecfg" not in line)


@on_x86
@pytest.mark.parametrize("seed", seeds(1, 8))
@pytest.mark.parametrize("name", ["amx_int8", "amx_bf16"])
def test_the_matrix_units_code_on_emulated_tiles(name, seed, tmp_path, monkeypatch, emulator):
    granted = emulate_tiles(monkeypatch, name).replace("global i32 0", "global i32 1")
    monkeypatch.setattr(matrix_unit, "SUPPORT", granted)
    used = ctypes.c_int.in_dll(emulator, "emulated_products")
    used.value = 0
    assert_exact(Case.of(seed, name, large=True), tmp_path, seed=seed or None, uses_tiles=False)
    assert used.value


@on_x86
def test_where_tiles_are_denied_the_loader_refuses_and_so_does_a_bare_kernel(tmp_path, monkeypatch, emulator):
    if host.ask_for_tiles():
        pytest.skip("This system grants them.")
    monkeypatch.setattr(matrix_unit, "SUPPORT", emulate_tiles(monkeypatch, "amx_int8"))
    workload = workload_of("amx_int8", tmp_path, "native")
    built = workers.build(workload, Candidate(origin=Origin.CONSTRUCTED), tmp_path)
    with pytest.raises(RuntimeError, match="Linux denies the tile registers"):
        workers.run_kernel(built.library, tmp_path / "kernel.so", *sample_arguments(workload))

    library = compiled(models.saved_files(tmp_path / "model"), tmp_path)
    manifest = Compiled(tmp_path, library).manifest(workers.environment_of())
    with pytest.raises(IncompatibleModelError, match=r"Linux denies the tile registers.*tvmflow rebuild"):
        guard.check(manifest, tmp_path)
    monkeypatch.setattr(needs, "NEEDS_VERSION", 1)
    with pytest.raises(NewerFormatError):
        Manifest.of(manifest.as_stored())


def test_a_kernels_check_draws_bytes_from_their_whole_range(tmp_path):
    data, weights, *_ = sample_arguments(workload_of("avx2", tmp_path, target_of("avx2")))
    for array in (data, weights):
        limits = np.iinfo(array.dtype)
        assert array.min() <= limits.min + 1 and array.max() == limits.max


def test_it_draws_small_pairs_up_to_their_limit(tmp_path):
    _, weights, *_ = sample_arguments(workload_of("avx2_bytes", tmp_path, AVX2))
    sums = weights.reshape(-1, 2).sum(1)
    assert (sums.min(), sums.max(), weights.min(), weights.max()) == (-128, 128, -128, 127)
