"""A stored model's signature and input example."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

from tvmflow.runtime import Manifest, Tensor

# MLflow parses `input_example.json` at every load. So large inputs get only the serving example, of zeros.
MOST_REAL_VALUES = 50_000
MOST_ZEROS = 4_000_000


def add_signature_and_example(model: Model, manifest: Manifest, samples: Path | None, folder: Path) -> None:
    """MLflow's schemas hold neither a model without inputs nor types from outside numpy."""
    types = {one.dtype for one in (*manifest.inputs, *manifest.outputs)}
    if not manifest.inputs or not all(hasattr(np, dtype) for dtype in types - {"object"}):
        return
    batched = [one.name for one in manifest.results if manifest.batched]
    outputs = None if "object" in types else _schema(manifest.open_results, batched)
    # MLflow drops what a schema doesn't list, so the loader would never see a value for a constant input.
    inputs = None if manifest.constant_inputs else _schema(manifest.open_inputs, manifest.batched)
    model.signature = ModelSignature(inputs, outputs)
    values = sum(math.prod(spec.shape) for spec in manifest.inputs)
    if values > MOST_ZEROS:
        return
    example = _example(manifest, samples if values <= MOST_REAL_VALUES else None)
    text = json.dumps(example, separators=(",", ":"))
    (folder / "serving_input_example.json").write_text(f'{{"inputs":{text}}}', encoding="utf-8")
    if values > MOST_REAL_VALUES:
        return
    (folder / "input_example.json").write_text(text, encoding="utf-8")
    model.saved_input_example_info = {
        "type": "ndarray",
        "artifact_path": "input_example.json",
        "serving_input_path": "serving_input_example.json",
    }


def _schema(tensors: tuple[Tensor, ...], batched: Sequence[str]) -> Schema:
    shapes = ((-1, *one.shape[1:]) if one.name in batched else one.shape for one in tensors)
    return Schema(
        [TensorSpec(np.dtype(one.dtype), shape, one.name) for one, shape in zip(tensors, shapes, strict=True)]
    )


def _example(manifest: Manifest, samples: Path | None) -> dict[str, Any]:
    saved = {}
    if samples:
        with np.load(samples) as arrays:
            saved = dict(arrays)
    values = manifest.entries[0].values
    filled = {spec.name: np.full(spec.shape, values.get(spec.name, 0), np.int32) for spec in manifest.inputs}
    return {name: saved.get(name, array).tolist() for name, array in filled.items()}
