"""The operators of `ai.onnx.ml` that are plain arithmetic. Trees, text and maps run in ONNX Runtime."""

import numpy as np

from tvmflow.models.repair.node import Node
from tvmflow.models.repair.rules.registry import LACKING, Rewritten, rule
from tvmflow.models.repair.tensor import Refusal, Tensor, concat

UNUSUAL = "uses options that tvmflow can't rewrite."


@rule("ai.onnx.ml.Scaler", note=LACKING)
def scaler(node: Node) -> Rewritten:
    x = node.x if node.x.dtype == np.float64 else node.x.cast(np.float32)
    offset, scale = (np.float32(node[name]) for name in ("offset", "scale"))
    return ((x - offset) * scale).cast(np.float32)


@rule("ai.onnx.ml.Normalizer", note=LACKING)
def normaliser(node: Node) -> Rewritten:
    """A row of zeros stays as it is."""
    x, last = node.x.cast(np.float32), [node.x.rank - 1]
    size = x.reduce({"MAX": "Max", "L1": "L1", "L2": "L2"}[node.get("norm", "MAX")], last)
    return x.where(size.equals(0), x / size)


@rule("ai.onnx.ml.Binarizer", note=LACKING)
def binariser(node: Node) -> Rewritten:
    return (node.x > float(node.get("threshold", 0))).cast(node.x.dtype)


@rule("ai.onnx.ml.Imputer", note=LACKING)
def imputer(node: Node) -> Rewritten:
    x, kind = node.x, "int64" if node.x.is_integer else "float"
    missing = node.get(f"replaced_value_{kind}", 0)
    return x.replace(
        x.op("IsNaN") if np.isnan(missing) else x.equals(missing), node[f"imputed_value_{kind}s"]
    )


@rule("ai.onnx.ml.ArrayFeatureExtractor", note=LACKING)
def feature_extractor(node: Node) -> Rewritten:
    x = node.x if node.x.rank > 1 else node.x.unsqueeze(0)
    return x.take(x.rank - 1, node.tensor(1).reshape(node.tensor(1).size))


@rule("ai.onnx.ml.FeatureVectorizer", note=LACKING)
def feature_vectoriser(node: Node) -> Rewritten:
    rows = [_rows(x) for x in node.tensors]
    widths = zip(rows, node["inputdimensions"], strict=True)
    return concat([x.pad([0], [width - x.shape[1]]) for x, width in widths], 1)


@rule("ai.onnx.ml.LinearRegressor", note=LACKING)
def linear_regressor(node: Node) -> Rewritten:
    if node.get("post_transform", "NONE") != "NONE":
        raise Refusal(UNUSUAL)
    return _linear(node, node.get("targets", 1))


@rule("ai.onnx.ml.LinearClassifier", note=LACKING)
def linear_classifier(node: Node) -> Rewritten:
    labels, transform = node["classlabels_ints"], node.get("post_transform", "NONE")
    if (
        not labels
        or len(node["intercepts"] or ()) != len(labels)
        or transform not in ("NONE", "SOFTMAX", "LOGISTIC")
    ):
        raise Refusal(UNUSUAL)
    scores = _linear(node, len(labels))
    # As in ONNX Runtime, a NaN never beats an earlier class.
    is_first = node.builder.constant(np.arange(len(labels)) == 0, np.bool_)
    ranked = scores.where(scores.op("IsNaN").op("Not").op("Or", is_first), -np.inf)
    label = node.builder.constant(labels, np.int64).take(0, ranked.op("ArgMax", axis=1, keepdims=0))
    if transform == "NONE":
        return [label, scores]
    return [label, scores.op("Softmax", axis=1) if transform == "SOFTMAX" else scores.op("Sigmoid")]


def _rows(x: Tensor) -> Tensor:
    return x.cast(np.float32).reshape(x.shape[0] if x.rank > 1 else 1, -1)


def _linear(node: Node, outputs: int) -> Tensor:
    scores = _rows(node.x) @ np.reshape(node["coefficients"], (outputs, -1)).T
    return scores + node["intercepts"] if node["intercepts"] else scores
