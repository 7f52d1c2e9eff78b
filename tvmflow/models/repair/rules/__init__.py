"""Rewrites of what TVM's importer lacks or gets wrong, into operators that it gets right."""

from tvmflow.models.repair.rules import (  # noqa: F401  Importing them fills the table.
    arithmetic,
    classical,
    contrib,
    contrib_attention,
    contrib_quantised,
    control,
    convolution,
    indexing,
    integer_products,
    movement,
    normalisation,
    pooling,
    products,
    quantised,
    recurrent,
    resize,
    sampling,
    sequences,
    signal,
    small_weights,
)
from tvmflow.models.repair.rules.registry import EXPAND, OPTIONAL_RESULTS, RULES

__all__ = ["EXPAND", "OPTIONAL_RESULTS", "RULES"]
