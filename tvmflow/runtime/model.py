"""A compiled model that can be called."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import buffers, engine, guard, pickling, self_check, verdict
from . import threads as calling
from .arguments import Arrays, Router, exact_reader
from .errors import IncompatibleModelError
from .interpreter import Function, Interpreter, is_numpys
from .manifest import UNVERIFIED, Manifest
from .origin import Origin
from .parts import as_array
from .program import Tensor
from .results import results_of

log = logging.getLogger("tvmflow")


class CompiledModel:
    """Call it with a dict of arrays by name, or with one array. It returns a dict of arrays by name.

    Any number of threads may call it. Their calls run one after another, each on all of `threads`.
    """

    def __init__(
        self, manifest: Manifest, folder: Path, *, threads: int | None = None, address: str | None = None
    ) -> None:
        guard.check(manifest, folder, address)
        self.manifest = manifest
        self.address = address
        """The URI that it was loaded from, where that is known."""
        self.threads = calling.choose(threads, manifest.threads)
        self._device = device = engine.open_device(manifest.kind)
        self._pool = pool = buffers.Pool()
        self._inputs = [
            [buffers.input_for(spec, device, entry.reads_unaligned) for spec in entry.inputs]
            for entry in manifest.entries
        ]
        self._outputs = [
            [buffers.Output(spec, device, pool, is_fresh=spec.name in entry.fresh) for spec in entry.outputs]
            for entry in manifest.entries
        ]
        self._exact = exact_reader(manifest.entries[0])
        self._route = Router(manifest, address)
        self._names = [tuple(spec.name for spec in entry.outputs) for entry in manifest.entries]
        library = engine.open_library(folder / manifest.file, manifest.kind)
        self._machine = machine = engine.open_machine(library, device)
        self._interpreter = Interpreter(
            manifest,
            folder,
            partial(function_of, machine),
            partial(buffers.place_weight, device=device),
            partial(buffers.as_numpy, device=device),
            self.threads,
        )
        self._files = pickling.held(folder, manifest.files)
        self._perform: Callable[[Callable[[], list[Arrays]], int], list[Arrays]] = calling.run_serial
        if self._files[manifest.file].find(b"TVMBackendParallelLaunch") >= 0:
            self._perform = calling.run_pooled if calling.join_pool(library) else calling.run

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """With -1 for an extent that callers choose."""
        return self.manifest.open_inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.manifest.open_results

    @property
    def metadata(self) -> dict[str, Any]:
        """The source's own, such as the names of its classes."""
        return self.manifest.metadata

    @property
    def origin(self) -> Origin:
        """Its version, the run that tuned it, and the run that trained it with its datasets."""
        return self.manifest.origin

    def __call__(self, inputs: Any) -> dict[str, NDArray[Any]]:
        if exact := self._exact(inputs):
            return self._results(0, self._perform(lambda: [self._run(0, exact)], self.threads)[0])
        runs, join = self._route(inputs)
        returned = self._perform(lambda: [self._run(*run) for run in runs], self.threads)
        return join([self._results(run[0], arrays) for run, arrays in zip(runs, returned, strict=True)])

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<CompiledModel for {self.manifest.target_name}: {inputs} -> {outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        files = {name: file[:] for name, file in self._files.items()}
        return pickling.call_of(from_files, self.manifest.as_stored(), files, self.threads, self.address)

    def watch(self, watcher: Callable[[str, bool], None]) -> None:
        """From now on, call `watcher(name, starting)` around each kernel and each part that it runs."""
        device = self._device  # Holding the model instead would make a cycle that TVM keeps alive.

        def instrument(_function: object, name: str, starting: bool, *_values: object) -> int:
            if not name.startswith("vm.builtin."):
                if device is not None:
                    device.sync()
                watcher(str(name), bool(starting))
            return 0

        self._machine["set_instrument"](instrument)
        self._interpreter.watcher = watcher

    def _results(self, number: int, arrays: Arrays) -> dict[str, NDArray[Any]]:
        return results_of(self._names[number], arrays, self.manifest.entries[number].input_errors)

    def _run(self, number: int, arrays: Arrays) -> Arrays:
        tensors = [slot.send(array) for slot, array in zip(self._inputs[number], arrays, strict=True)]
        returned = self._interpreter.run(number, tensors)
        results: Arrays = []
        for output, tensor in zip(self._outputs[number], returned, strict=True):
            results.append(as_array(tensor).copy() if is_numpys(tensor) else output.receive(tensor, results))
        return results


def from_files(
    manifest: dict[str, Any], files: dict[str, bytes], threads: int, address: str | None
) -> CompiledModel:
    """Pickles name this function, so its name and arguments are a stored format."""
    with tempfile.TemporaryDirectory(prefix="tvmflow-", ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return CompiledModel(Manifest.of(manifest), Path(folder), threads=threads, address=address)


def function_of(machine: Any, name: str) -> Function:
    function = machine[name]
    return lambda *tensors: flatten(function(*tensors))


def flatten(returned: Any) -> Iterator[Any]:
    """Yield the tensors of a result, which may be nested tuples."""
    ffi = engine.ffi()
    if isinstance(returned, ffi.Tensor):
        yield returned
    elif isinstance(returned, ffi.Shape):
        yield ffi.from_dlpack(np.array(returned, np.int64))
    else:
        for part in returned:
            yield from flatten(part)


def load(
    folder: str | os.PathLike[str],
    *,
    threads: int | None = None,
    address: str | None = None,
    state: str | None = None,
    origin: Origin | None = None,
) -> CompiledModel:
    """Load the library that a folder's `manifest.json` describes. This runs the library's code.

    `state` and `origin` are what the registry says. A model that was never checked is checked now.
    """
    folder, name, subject = Path(folder), guard.quoted(address), address or "This model"
    manifest = Manifest.read(folder)
    manifest = replace(manifest, origin=origin or manifest.origin)
    state = verdict.usable_state(manifest, folder, name, state)
    model = CompiledModel(manifest, folder, threads=threads, address=address)
    if state == UNVERIFIED:
        if manifest.expected is None:
            log.warning("%s is unverified, and holds no reference outputs that loading could check.", subject)
        elif problem := self_check.problem(model, manifest, folder / manifest.expected):
            raise IncompatibleModelError(
                f"This model was stored unverified, and it gives wrong results here: {problem}. "
                f"To build and check it on this machine, run: tvmflow rebuild {name}"
            )
    if manifest.seeded:
        log.warning("%s has seeded weights, not trained ones: its predictions mean nothing.", subject)
    return model
