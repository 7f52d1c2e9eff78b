"""From a PyTorch module to an ONNX file, by PyTorch's own exporter, with its outputs for the check."""

import contextlib
import importlib
import inspect
import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
import onnx

from tvmflow.config.settings import Settings
from tvmflow.domain.model import by_input_name
from tvmflow.domain.resizing import resized, shapes_at
from tvmflow.errors import InputError
from tvmflow.models.arrays import Arrays, read_arrays, write_arrays
from tvmflow.models.input_shapes import check_input_names, declared_axes
from tvmflow.models.pytorch.sources import MODEL_FILE, PROBLEM_FILE, RESULTS_FILE, Order, is_module
from tvmflow.models.rows import Rows
from tvmflow.models.sample_set import sample_files
from tvmflow.models.sizes.axes import axes_of
from tvmflow.python_address import python_address
from tvmflow.user_code import call_function

torch: Any = importlib.import_module("torch")
tree: Any = importlib.import_module("torch.utils._pytree")

BATCH = "batch_size"


def export(value: Any, settings: Settings, folder: Path, has_rows: bool = False) -> None:
    """`value` is a module or an exported program, alone or with its example inputs.

    If the examples are a table that `has_rows`, the first is enough.
    """
    if not is_module(value):
        raise InputError(
            f"The function returned a {type(value).__name__}. It must return a PyTorch module and its "
            "example inputs. To return TVM's objects from a file that uses PyTorch, import tvm there."
        )
    model, *rest = value if isinstance(value, tuple | list) else [value]
    is_program = isinstance(model, torch.export.ExportedProgram)
    module = model.module() if is_program else model
    given = rest[0] if len(rest) == 1 else rest or (_stored_examples(model) if is_program else None)
    examples, by_position = _examples(module, model if is_program else None, given, settings)
    modes = {} if is_program else {part: part.training for part in module.modules()}
    try:
        for part in modes:
            part.training = False
        _write(model, examples, by_position, settings, folder / MODEL_FILE)
        examples = _fitted(
            examples, onnx.load(folder / MODEL_FILE, load_external_data=False), settings, has_rows
        )
        with torch.no_grad():
            arguments, keywords = _call_of(examples, by_position)
            outputs = [y for y in tree.tree_leaves(module(*arguments, **keywords)) if y is not None]
    finally:
        for part, mode in modes.items():
            part.training = mode
    results = {f"#output{number}": torch.as_tensor(y).numpy() for number, y in enumerate(outputs)}
    write_arrays(examples | results, folder / RESULTS_FILE)


def _stored_examples(program: Any) -> Any:
    arguments, keywords = program.example_inputs or ((), {})
    return dict(zip(_names(None, program), [*arguments, *keywords.values()], strict=False)) or None


def _names(module: Any, program: Any) -> list[str]:
    if program is not None:
        return [str(name) for name in program.graph_signature.user_inputs]
    parameters = inspect.signature(module.forward).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _examples(module: Any, program: Any, given: Any, settings: Settings) -> tuple[Arrays, int]:
    """Return the inputs by name, and how many of them are passed by position. `--data` comes first."""
    names = _names(module, program)
    if settings.data:
        given = read_arrays(sample_files(settings.data)[0])
        given = by_input_name(given, names[: len(given)])
        given = {name: x for name, x in given.items() if name in names or not settings.error}
    if given is None:
        raise InputError(
            "A PyTorch module needs example inputs. Return them with it, or pass them with --data."
        )
    if not isinstance(given, Mapping):
        items = given if isinstance(given, tuple | list) else [given]
        given = {names[n] if n < len(names) else f"input{n}": x for n, x in enumerate(items)}
        names = list(given)
    elif program is not None or settings.data:
        check_input_names(given, names or list(given), "--data")
    if others := [name for name, x in given.items() if not isinstance(x, torch.Tensor | np.ndarray)]:
        raise InputError(
            f"The example input {others[0]!r} is no tensor. Fix it inside a module that wraps this one."
        )
    ordered = [*(name for name in names if name in given), *(name for name in given if name not in names)]
    arrays = {name: x.detach().cpu().numpy() if torch.is_tensor(x := given[name]) else x for name in ordered}
    if not any(each.dtype == torch.float64 for each in module.parameters()):  # numpy's default has 64 bits.
        arrays = {name: x.astype(np.float32) if x.dtype == np.float64 else x for name, x in arrays.items()}
    if program is not None:
        return arrays, program.call_spec.in_spec.child(0).num_children
    return arrays, next((n for n, name in enumerate(ordered) if names[n : n + 1] != [name]), len(ordered))


def _call_of(examples: Arrays, by_position: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
    tensors = [(name, torch.tensor(x)) for name, x in examples.items()]
    return tuple(x for _, x in tensors[:by_position]), dict(tensors[by_position:])


def _write(model: Any, examples: Arrays, by_position: int, settings: Settings, path: Path) -> None:
    """A module's first axis stays open where it can, so that the model takes a larger batch."""
    if isinstance(model, torch.export.ExportedProgram):
        # Once it has been saved and loaded, the exporter fails on its dynamic axes. So it is traced again.
        traced = {node.name: node.meta["val"] for node in model.graph.find_nodes(op="placeholder")}
        extents = ((name, *each) for name in examples for each in enumerate(traced[name].shape))
        model, attempts = (
            model.module(),
            [{(name, axis) for name, axis, n in extents if not isinstance(n, int)}],
        )
    else:
        first, asked = (
            {(name, 0) for name, x in examples.items() if x.ndim},
            _asked_places(examples, settings),
        )
        attempts = [first | asked, asked]
    for number, places in enumerate(attempts, start=1):
        # PyTorch takes an extent of 1 for a constant.
        shapes = {
            name: tuple(max(n, 2) if (name, axis) in places else n for axis, n in enumerate(x.shape))
            for name, x in examples.items()
        }
        arguments, keywords = _call_of(resized(examples, shapes), by_position)
        dynamic = torch.export.ShapesCollection()
        for name, x in zip(examples, [*arguments, *keywords.values()], strict=True):
            dynamic[x] = {axis: torch.export.Dim.DYNAMIC for own, axis in places if own == name}
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                program = torch.export.export(model, arguments, keywords, dynamic_shapes=dynamic)
                exported = torch.onnx.export(program, input_names=list(examples), verbose=False)
            break
        except Exception as error:
            if number == len(attempts):
                cause = shorten(f"{type(error).__name__}: {error.__cause__ or error}", 600)
                raise InputError(f"PyTorch can't export the module to ONNX. {cause}") from error
    _name_ends(exported.model.graph)
    exported.save(path, external_data=True)


def _asked_places(examples: Arrays, settings: Settings) -> set[tuple[str, int]]:
    places = set()
    for axis in settings.axis.keys() - {BATCH}:
        name, _, index = axis.rpartition(":")
        if name not in examples or not (
            index.lstrip("-").isdecimal() and abs(int(index) + 0.5) < examples[name].ndim
        ):
            raise InputError(
                f"--axis names {axis!r}, but a module's axes have no names. Write {BATCH} for the first, or "
                f"INPUT:INDEX with one of the inputs {', '.join(examples)}."
            )
        # Inputs that are alike up to that axis, such as tokens and their mask, share it.
        end = int(index) % examples[name].ndim + 1
        places |= {
            (own, end - 1) for own, x in examples.items() if x.shape[:end] == examples[name].shape[:end]
        }
    return places


def _name_ends(graph: Any) -> None:
    """PyTorch's own names come from its trace, and would change with the module's last layer."""
    batch = next(
        (str(x.shape[0]) for x in graph.inputs if len(x.shape) and not isinstance(x.shape[0], int)), None
    )
    for x in graph.inputs:
        x.shape = type(x.shape)([BATCH if str(extent) == batch else extent for extent in x.shape])
    for number, y in enumerate(graph.outputs):
        y.name = y.name if y in graph.inputs else f"output{number}" if len(graph.outputs) > 1 else "output"


def _fitted(examples: Arrays, model: onnx.ModelProto, settings: Settings, has_rows: bool) -> Arrays:
    """Give the examples shapes that the compiled model will take."""
    declared = declared_axes(model.graph)
    shapes = {name: x.shape for name, x in examples.items()}
    if settings.data:
        examples = Rows.of(shapes, declared, settings.input).sample(examples, 0)
        shapes = {name: x.shape for name, x in examples.items()}
    elif has_rows:
        shapes |= {
            name: (1, *shapes[name][1:]) for name in shapes if list(declared[name] or ())[:1] == [BATCH]
        }
    shapes |= {name: own for name, own in settings.input.items() if len(own) == len(shapes.get(name, ()))}
    axes = axes_of(declared, settings.axis, shapes)
    sizes = {axis.name: axis.sizes[-1] for axis in axes if axis.size_in(shapes) not in axis.sizes}
    if (
        (settings.axis or settings.signature == "source")
        and BATCH not in settings.axis
        and not settings.input
    ):
        shapes |= {
            name: (1, *shapes[name][1:]) for name in shapes if list(declared[name] or ())[:1] == [BATCH]
        }
    return resized(examples, shapes_at(shapes, axes, sizes))


def _logged(folder: str, settings: Settings) -> Any:
    """Its example inputs are the logged ones, or else made from its signature."""
    mlflow = importlib.import_module("mlflow")
    if (archive := Path(folder, "data", "model.pt2")).is_file() and not archive.with_suffix(".pth").exists():
        return torch.export.load(archive)
    module = importlib.import_module("mlflow.pytorch").load_model(folder, map_location="cpu")
    described = mlflow.models.Model.load(folder)
    if (example := described.load_input_example(folder)) is not None:
        return module, example.to_numpy(np.float32) if hasattr(example, "to_numpy") else example
    schema = described.signature and described.signature.inputs
    if settings.data or not schema:
        return module
    if not schema.is_tensor_spec():
        return module, np.random.default_rng(0).uniform(-1, 1, (2, len(schema.inputs)))
    shapes = ([2 if n < 0 else n for n in spec.shape] for spec in schema.inputs)
    random = np.random.default_rng(0)
    return module, [
        (2 * random.random(s)).astype(spec.type) for s, spec in zip(shapes, schema.inputs, strict=True)
    ]


def _loaded(order: Order) -> Any:
    if address := python_address(order.settings.model) if order.kind == "function" else None:
        return call_function(Path(order.path), address.name, order.settings.arg)
    if order.kind == "pt2":
        os.environ.pop("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", None)
        os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    try:
        return torch.export.load(order.path) if order.kind == "pt2" else _logged(order.path, order.settings)
    except Exception as error:
        why = shorten(f"{type(error).__name__}: {error}", 400)
        raise InputError(f"PyTorch {torch.__version__} can't load {order.settings.model}. {why}") from error


def main(folder: Path) -> None:
    order = Order.model_validate_json(sys.stdin.buffer.read())
    try:
        export(_loaded(order), order.settings, folder, has_rows=order.kind != "function")
    except InputError as error:
        (folder / PROBLEM_FILE).write_text(str(error), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
