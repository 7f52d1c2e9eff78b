"""Well-known architectures, written as ONNX graphs with seeded weights."""

import re
from collections.abc import Callable

import onnx

from tvmflow.errors import InputError, did_you_mean
from tvmflow.models.zoo import classifiers, small, yolo
from tvmflow.models.zoo.network import SEEDED_MARK, Network

__all__ = ["NAMES", "build", "canonical_name", "is_seeded"]

_ARCHITECTURES: dict[str, Callable[[Network], onnx.ModelProto]] = {
    "yolov11n": yolo.yolov11n,
    "shufflenetv2": classifiers.shufflenetv2,
    "resnet50": classifiers.resnet50,
    "mobilenetv2": classifiers.mobilenetv2,
    "segnet": small.segnet,
    "segnet3d": small.segnet3d,
    "matmul_add": small.matmul_add,
    "conv_pool": small.conv_pool,
}
NAMES = tuple(_ARCHITECTURES)


def canonical_name(typed: str) -> str | None:
    """The zoo's name for `YOLO11n`, `ResNet-50` or `mobilenet_v2`; None for any other model."""
    return next((name for name in NAMES if _bare(name) == _bare(typed)), None)


def _bare(name: str) -> str:
    return re.sub(r"v(?=\d)", "", re.sub(r"[-_\s]", "", name.lower()))


def build(name: str, seed: int = 0) -> onnx.ModelProto:
    """The same name and seed always give the same model."""
    if (known := canonical_name(name)) is None:
        raise InputError(f"The zoo has no {name!r}; it has {', '.join(NAMES)}.{did_you_mean(name, NAMES)}")
    return _ARCHITECTURES[known](Network(known, seed))


def is_seeded(model: onnx.ModelProto) -> bool:
    return any((entry.key, entry.value) == SEEDED_MARK for entry in model.metadata_props)
