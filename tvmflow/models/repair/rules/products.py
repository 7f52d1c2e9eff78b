"""Matrix products."""

import math
from collections import Counter

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.integer_products import product_in_integers
from tvmflow.models.repair.rules.registry import Rewritten, rule
from tvmflow.models.repair.rules.small_weights import LOWEST, product_with_dequantised
from tvmflow.models.repair.tensor import Tensor

Term = tuple[Tensor, str]
"""An operand of an Einsum, with a letter for each axis."""

FIRST_SPARE_LETTER = 0x100


@rule("MatMul", note=None)
def matrix_product(node: Node) -> Rewritten:
    return product_in_integers(*node.tensors) or product_with_dequantised(*node.tensors)


@rule("Gemm")
def gemm(node: Node) -> Rewritten:
    a, b, bias = node.x, node.tensor(1), node.optional(2)
    is_quantised = b.quantised and (a.quantised or b.quantised.integers.dtype in LOWEST)
    if a.rank == 2 and a.size and b.size and (bias is None or node["beta"]) and not is_quantised:
        return None
    product = (a.transposed if node["transA"] else a) @ (b.transposed if node["transB"] else b)
    product = product if node["alpha"] == 1 else product * node["alpha"]
    return product if bias is None or not node["beta"] else product + bias * node["beta"]


@rule("Einsum", note="Rewrote {nodes} as matrix products.")
def einsum(node: Node) -> Rewritten:
    given, arrow, result = node["equation"].replace(" ", "").partition("->")
    operands = list(zip(node.tensors, given.split(","), strict=True))
    hidden = [x.rank - len(letters) + 3 if "..." in letters else 0 for x, letters in operands]
    spare = "".join(chr(FIRST_SPARE_LETTER + index) for index in range(max(hidden)))
    if not arrow:
        result = "..." + "".join(
            sorted(c for c, count in Counter(given).items() if c.isalpha() and count == 1)
        )
    result = result.replace("...", spare)
    terms = [
        _diagonal(x, letters.replace("...", spare[len(spare) - count :]))
        for (x, letters), count in zip(operands, hidden, strict=True)
    ]
    term = terms[0]
    for index in range(1, len(terms)):
        term = _contract(term, terms[index], result + "".join(letters for _, letters in terms[index + 1 :]))
    return _arranged(_summed(term, result), result)


def _diagonal(x: Tensor, letters: str) -> Term:
    for letter in sorted(set(letters)):
        while letters.count(letter) > 1:
            first = letters.index(letter)
            second = letters.index(letter, first + 1)
            others = [axis for axis in range(x.rank) if axis not in (first, second)]
            side = x.shape[first]
            pairs = x.transpose(*others, first, second).reshape(*(x.shape[a] for a in others), side * side)
            x = pairs.take(-1, np.arange(side) * (side + 1))
            letters = "".join(letters[axis] for axis in others) + letter
    return x, letters


def _summed(term: Term, needed: str) -> Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return x.reduce("Sum", axes, keep=False), "".join(letter for letter in letters if letter in needed)


def _arranged(term: Term, order: str) -> Tensor:
    return term[0].transpose(*map(term[1].index, order))


def _contract(left: Term, right: Term, needed: str) -> Term:
    left, right = _summed(left, needed + right[1]), _summed(right, needed + left[1])
    sizes: dict[str, int] = {}
    for x, letters in (left, right):
        sizes |= {c: n for c, n in zip(letters, x.shape, strict=True) if sizes.get(c, 1) == 1}
    batch = "".join(c for c in left[1] if c in right[1] and c in needed)
    inner = "".join(c for c in left[1] if c in right[1] and c not in needed)
    rows, columns = ("".join(c for c in term[1] if c not in batch + inner) for term in (left, right))

    def matrices(term: Term, *groups: str) -> Tensor:
        order = "".join(groups)
        full = _arranged(term, order).expand([sizes[c] for c in order])
        return full.reshape(*(math.prod(sizes[c] for c in group) for group in groups))

    product = matrices(left, batch, rows, inner) @ matrices(right, batch, inner, columns)
    return product.reshape(*(sizes[c] for c in batch + rows + columns)), batch + rows + columns
