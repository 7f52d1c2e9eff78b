"""PyTorch models, as ONNX models: `sources` has a process of its own run `export`, which imports PyTorch."""

from tvmflow.models.pytorch.sources import (
    EXPORTED,
    from_file,
    from_logged,
    is_its_file,
    is_module,
    save_module,
)

__all__ = ["EXPORTED", "from_file", "from_logged", "is_its_file", "is_module", "save_module"]
