"""What a Python source returned, kept as a file. It is run once, since what it reads may change."""

import json

import tvm
import tvm_ffi

from tvmflow.compiler.frontend.importer import Imported
from tvmflow.compiler.frontend.lone_kernel import LoneKernel
from tvmflow.compiler.frontend.python_source import import_python
from tvmflow.domain.frozen import Frozen
from tvmflow.domain.model import ModelFiles, TensorSpec
from tvmflow.errors import InputError
from tvmflow.files import write_atomically

FORMAT_VERSION = 1


class Returned(Frozen):
    """A stored format."""

    format_version: int = FORMAT_VERSION
    function: str
    module_hash: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kernel: str | None
    """The name of the kernel, where the function returned only that."""
    trace: str | None
    module: str
    """With its weights, as TVM's `save_json` writes it."""


def import_returned(files: ModelFiles, function: str) -> Imported:
    if not files.prepared.exists():
        imported = import_python(files.source, function, json.loads(files.arguments))
        write_atomically(files.prepared, as_stored(imported, function))
    stored = json.loads(files.prepared.read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise InputError("A newer tvmflow stored this model. Upgrade tvmflow to work with it.")
    returned = Returned.model_validate(stored)
    parts = (tvm.ir.load_json(returned.module), returned.inputs, returned.outputs)
    if returned.kernel is None:
        return Imported(*parts, module_hash=returned.module_hash)
    return LoneKernel(*parts, returned.kernel, returned.trace, module_hash=returned.module_hash)


def as_stored(imported: Imported, function: str) -> str:
    lone = imported if isinstance(imported, LoneKernel) else None
    return Returned(
        function=function,
        module_hash=str(tvm_ffi.structural_hash(imported.module)),
        inputs=imported.inputs,
        outputs=imported.outputs,
        kernel=lone.kernel if lone else None,
        trace=lone.trace if lone else None,
        module=tvm.ir.save_json(imported.module),
    ).model_dump_json()
