"""A slice of `benchmarks/differential.py`, and proof that it can fail."""

import pytest

from tests.differential.recipes import RECIPES, random_case
from tests.differential.shrinking import shrunk
from tests.differential.trial import FAULTS, Trial, handle
from tvmflow.compiler.lowering import legalise
from tvmflow.models.repair import padded, rules
from tvmflow.models.repair.operators import IMPORTED


@pytest.mark.parametrize(
    "seeds", [range(6), *(pytest.param(range(n, n + 25), marks=pytest.mark.scenario) for n in (6, 31))]
)
def test_random_graphs_give_onnx_runtimes_values(seeds):
    verdicts = {seed: handle(Trial(seed=seed)) for seed in seeds}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.kind in FAULTS} == {}
    assert sum(verdict.kind == "right" for verdict in verdicts.values()) >= 0.8 * len(seeds)


def test_a_nan_behind_an_attentions_mask_is_no_fault():
    operators = ("MultiHeadAttention", "GroupQueryAttention")
    operators = tuple(f"com.microsoft.{name}" for name in operators)
    assert {handle(Trial(seed=seed, operators=operators)).kind for seed in range(2)} == {"right"}


def test_every_operator_that_we_take_has_a_recipe():
    too_new_for_onnx_runtime = {"Log1p", "Expm1", "LogCumSumExp"}
    compute_nothing = {"OptionalHasElement", "SequenceEmpty", "SequenceLength", "SequenceMap"}
    taken = {*IMPORTED, *rules.RULES, *padded.REWRITES}
    assert taken - RECIPES.keys() == too_new_for_onnx_runtime | compute_nothing


@pytest.mark.scenario
@pytest.mark.parametrize(
    ("operator", "kernel", "kind"),
    [
        ("ArgMax", "relax.argmax", "wrong"),
        ("Relu", "relax.nn.relu", "wrong"),
        ("Div", "relax.divide", "crashed"),
    ],
)
def test_a_fault_of_tvms_own_kernel_is_found_and_shrunk(operator, kernel, kind, monkeypatch):
    monkeypatch.delitem(legalise.KERNELS, kernel)
    operators = (operator, "Abs")
    seed = next(seed for seed in range(40) if handle(Trial(seed=seed, operators=operators)).kind == kind)
    case = shrunk(random_case(seed, operators), lambda case: handle(Trial(seed=seed, case=case)).kind == kind)
    assert [node.op_type for node in case.model.graph.node] == [operator]
