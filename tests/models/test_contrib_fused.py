"""The operators that ONNX Runtime's optimiser and model builders write give its values, with no part."""

import random

import numpy as np
import pytest

from tests.models.graphs import assert_same, dims, load, parse, run, run_prepared

M = "com.microsoft."


def assert_compiled(nodes, outputs, inputs, folder, **weights):
    """An input that is a tuple is a shape, of floats."""
    values = np.random.default_rng(1)
    inputs = {
        name: values.standard_normal(x, "float32") if isinstance(x, tuple) else x
        for name, x in inputs.items()
    }
    kinds = {"float32": "float"}
    declared = ", ".join(
        f"{kinds.get(x.dtype.name, x.dtype.name)}{dims(*x.shape)} {name}" for name, x in inputs.items()
    )
    model = parse(f"({declared}) => ({outputs}) {{ {nodes} }}", **weights)
    assert_same(run_prepared(load(model, folder, strict=True), inputs), run(model, inputs))


@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"Sigmoid"',
        '"Tanh"',
        '"LeakyRelu", activation_params = [0.2]',
        '"Clip", activation_params = [0.0, 0.5]',
        '"HardSigmoid", activation_params = [0.3, 0.4]',
    ],
)
@pytest.mark.parametrize("added", ["", ", z"])
def test_a_fused_convolution(activation, added, tmp_path):
    nodes = f"y = {M}FusedConv<pads = [1, 1, 1, 1], activation = {activation}>(x, w, b{added})"
    assert_compiled(nodes, "y", {"x": (1, 3, 5, 5), "z": (1, 4, 5, 5)}, tmp_path, w=(4, 3, 3, 3), b=(4,))


@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"Softsign"',
        '"LeakyRelu", activation_alpha = 0.2',
        '"Selu", activation_alpha = 1.2, activation_gamma = 0.7',
        '"ScaledTanh", activation_alpha = 1.2, activation_beta = 0.7',
        '"HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4',
    ],
)
def test_a_fused_product(activation, tmp_path):
    nodes = f"y = {M}FusedGemm<transB = 1, alpha = 0.5, activation = {activation}>(x, w, b)"
    assert_compiled(nodes, "y", {"x": (2, 3)}, tmp_path, w=(4, 3), b=(4,))


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("y = SimplifiedLayerNormalization<epsilon = 0.01>(x, g)", "y"),
        (f'y, "", "", s = {M}SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, z, g, b)', "y, s"),
        (f"y = {M}SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, z, g)", "y"),
    ],
)
def test_a_simplified_normalisation(nodes, outputs, tmp_path):
    assert_compiled(nodes, outputs, {"x": (2, 3, 8), "z": (2, 3, 8)}, tmp_path, g=(8,), b=(8,))


@pytest.mark.parametrize("seed", range(8))
def test_a_rotary_embedding(seed, tmp_path):
    pick = random.Random(seed).choice
    shape, half = pick([(2, 3, 32), (2, 2, 3, 16)]), pick([8, 4])
    places = pick([np.array([5]), np.array([[0, 4, 2], [9, 1, 1]])])
    partly = ", rotary_embedding_dim = 8, num_heads = 2" * (half == 4)
    nodes = f"y = {M}RotaryEmbedding<interleaved = {seed % 2}{partly}>(x, places, c, s)"
    assert_compiled(nodes, "y", {"x": shape, "places": places}, tmp_path, c=(10, half), s=(10, half))


@pytest.mark.parametrize("seed", range(8))
def test_attention_with_a_past(seed, tmp_path):
    pick = random.Random(seed).choice
    length, masks = pick([1, 3]), pick([True, False])
    inputs = {
        "x": (2, length, 8),
        "past": (2, 2, 2, 4, 4),
        "mask": np.int32(np.arange(4 + length) != [[1], [2]]),
    }
    mask = "mask" if masks else '""'
    nodes = f"y, present = {M}Attention<num_heads = 2, unidirectional = {seed % 2}>(x, w, b, {mask}, past)"
    assert_compiled(nodes, "y, present", inputs, tmp_path, w=(8, 24), b=(24,))


@pytest.mark.parametrize("seed", range(12))
def test_multi_head_attention(seed, tmp_path):
    pick = random.Random(seed).choice
    length, past = pick([1, 3]), pick([0, 4])
    keys = length if past or seed % 2 else 5
    inputs = {"q": (2, length, 8), "k": (2, keys, 8), "v": (2, keys, 8), "extra": (1, 2, length, keys + past)}
    inputs |= {"mask": np.int32(np.arange(keys + past) != [[9], [1]]), "pk": (2, 2, 4, 4), "pv": (2, 2, 4, 4)}
    optional = ", ".join(pick([name, '""']) for name in ("b", "mask", "extra")) + ", pk, pv" * bool(past)
    outputs = "y, nk, nv" if past else "y"
    nodes = (
        f"{outputs} = {M}MultiHeadAttention<num_heads = 2, unidirectional = {seed % 2}>(q, k, v, {optional})"
    )
    assert_compiled(nodes, outputs, inputs, tmp_path, b=(24,))


@pytest.mark.parametrize("seed", range(18))
def test_group_query_attention(seed, tmp_path):
    pick = random.Random(seed).choice
    batch, length, past, ends = [(2, 4, 0, [3, 3]), (2, 1, 5, [5, 3]), (1, 3, 4, [6])][seed % 3]
    options = pick(["", ", softcap = 2.0", ", local_window_size = 2", ", scale = 0.3"])
    options += pick(["", ", do_rotary = 1", ", do_rotary = 1, rotary_interleaved = 1"])
    inputs = pick(
        [
            {"q": (batch, length, 128)},
            {"q": (batch, length, 64), "k": (batch, length, 32), "v": (batch, length, 32)},
        ]
    )
    operands = "q, k, v" if "k" in inputs else 'q, "", ""'
    inputs |= {"pk": (batch, 2, past, 16), "pv": (batch, 2, past, 16), "ends": np.int32(ends)}
    nodes = f"""y, nk, nv = {M}GroupQueryAttention<num_heads = 4, kv_num_heads = 2{options}>(
        {operands}, pk, pv, ends, total{", c, s" * ("rotary" in options)})"""
    assert_compiled(nodes, "y, nk, nv", inputs, tmp_path, total=np.int32(past + length), c=(12, 8), s=(12, 8))
