"""What a library from a user's own script returns. Its executable doesn't say."""

import tvm

from tvmflow.compiler.measure.samples import samples_for
from tvmflow.domain.model import TensorSpec
from tvmflow.domain.model_jobs import DescribeOutputs
from tvmflow.errors import InputError
from tvmflow.runtime import buffers, engine, weights
from tvmflow.runtime.model import function_of


def describe_outputs(job: DescribeOutputs) -> tuple[TensorSpec, ...]:
    folder, library = job.compiled.folder, job.compiled.library
    device = engine.open_device(job.environment.kind)
    machine = engine.open_machine(engine.open_library(folder / library.file), device)
    inputs = [
        tvm.runtime.tensor(array, device) for array in samples_for(library.inputs, job.samples).values()
    ]
    (step,) = library.entries[0].steps
    name, weight_count = step.function, len(step.weights or ())
    if not machine.implements_function(name):
        raise InputError(f"The executable has no function `{name}`. Give the model's entry point that name.")
    arity = machine["get_function_arity"](name)
    if arity != len(inputs) + weight_count:
        raise InputError(
            f"`{name}` takes {arity} arguments, but there are {len(inputs)} in input_example and "
            f"{weight_count} in weights. If the weights were detached, pass them: weights=params['{name}']."
        )
    placed = {key: buffers.place_weight(array, device) for key, array in weights.read(library, folder)}
    try:
        returned = list(function_of(machine, name)(*inputs, *(placed[key] for key in step.weights or ())))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"`{name}` refuses input_example or weights: {error}") from error
    return tuple(
        TensorSpec(name=f"output{index}", shape=tuple(tensor.shape), dtype=str(tensor.dtype))
        for index, tensor in enumerate(returned)
    )
