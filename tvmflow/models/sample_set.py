"""The samples that calibrate a model of lower precision, choose its tasks, and judge it."""

from collections.abc import Callable
from pathlib import Path

from tvmflow.config.settings import Settings
from tvmflow.domain.build_plan import BuildPlan
from tvmflow.domain.model import by_input_name
from tvmflow.errors import InputError
from tvmflow.models.arrays import HOW_TO_SAVE, Arrays, read_arrays
from tvmflow.models.limits import shape_text

MOST_SAMPLES = 128
MOST_BYTES = 2**30
GENERATED = 8
SUFFIXES = (".npz", ".npy")


def sample_files(data: str) -> list[Path]:
    """`--data` is a file, or a folder with a file for each sample. They come in their names' order."""
    path = Path(data)
    if not path.is_dir():
        return [path]
    files = sorted(
        file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    )
    if not files:
        raise InputError(
            f"The --data folder {path} holds no .npz file. It needs one for each sample. {HOW_TO_SAVE}"
        )
    return files


def sample_set(
    settings: Settings, plan: BuildPlan, completed: Callable[[Arrays, int], Arrays]
) -> tuple[list[Arrays], list[str]]:
    """Return the samples, and notices. Arrays that are no inputs, such as labels, stay for `--error`."""
    if not settings.data:
        return [completed({}, settings.seed + n) for n in range(GENERATED)], []
    files = sample_files(settings.data)
    first = read_arrays(files[0])
    size = sum(array.nbytes for array in first.values())
    count = min(len(files), MOST_SAMPLES, max(2, MOST_BYTES // max(size, 1)))
    samples = []
    for file in (files[n * len(files) // count] for n in range(count)):
        arrays = read_arrays(file)
        if arrays.keys() != first.keys():
            raise InputError(
                f"The sample {file} has the arrays {sorted(arrays)}, and {files[0].name} has "
                f"{sorted(first)}. Save the same arrays in each."
            )
        arrays = by_input_name(arrays, list(plan.inputs))
        free = {(place.tensor, place.axis) for axis in plan.axes for place in axis.inputs}
        for name in arrays.keys() & plan.inputs.keys():
            shape, wanted = arrays[name].shape, plan.inputs[name]
            extents = enumerate(zip(shape, wanted, strict=False))
            if len(shape) != len(wanted) or any(a != b and (name, n) not in free for n, (a, b) in extents):
                raise InputError(
                    f"In the sample {file}, {name!r} has the shape {shape_text(shape)}, "
                    f"and the model is compiled for {shape_text(wanted)}. Give all samples that shape."
                )
        try:
            samples.append(arrays | completed(arrays, settings.seed))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    notice = f"Of the {len(files):,} samples in --data, {count} are used, from evenly spaced places."
    return samples, [notice] if count < len(files) else []
