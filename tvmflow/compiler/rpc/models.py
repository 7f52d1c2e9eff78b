"""Checking and timing whole models on a device. The references that they must match run on this machine."""

import functools
from collections.abc import Callable, Iterator, Sequence

import tvm

from tvmflow.compiler.accuracy.error import Scorer
from tvmflow.compiler.check.model_check import check_outputs
from tvmflow.compiler.check.references import Outputs
from tvmflow.compiler.check.repeatable import repeatable
from tvmflow.compiler.measure.model_timing import MODEL, REFERENCE, EachEntry, sides_of, timing_of, with_tasks
from tvmflow.compiler.measure.profile import Watched, by_task
from tvmflow.compiler.measure.rounds import LEAST_SECONDS
from tvmflow.compiler.measure.samples import Arrays, samples_by_entry
from tvmflow.compiler.rpc.device import Device
from tvmflow.domain.model_jobs import CheckModel, Compiled, ProfileModel, TimeModel
from tvmflow.domain.outcome import Timing, Verification
from tvmflow.domain.precision_jobs import MeasureError
from tvmflow.runtime.arguments import Router
from tvmflow.runtime.interpreter import Interpreter, is_numpys
from tvmflow.runtime.parts import as_array
from tvmflow.runtime.program import TVM
from tvmflow.runtime.results import results_of

INSTRUMENT = "tvmflow.instrument"


class _Model:
    def __init__(self, compiled: Compiled, device: Device) -> None:
        library, path = compiled.library, compiled.folder / compiled.library.file
        self._device, self._library = device, library
        executable = device.load(path.read_bytes(), path.suffix)
        processors = [device.processor, device.cpu] if device.environment.on_gpu else [device.cpu]
        self.machine = machine = tvm.runtime.vm.VirtualMachine(executable, processors).module
        self._interpreter = Interpreter(
            library,
            compiled.folder,
            lambda name: functools.partial(_call, machine, name),
            lambda weight: device.send([weight])[0],
            lambda tensor: tensor.numpy(),
        )
        self._route = Router(library)

    def __call__(self, inputs: Arrays) -> Outputs:
        runs, join = self._route(inputs)
        return list(join([self._run(*run) for run in runs]).values())

    def prepare(self, inputs: Arrays) -> list[str]:
        """Leave each step's arguments on the device, and return the functions that a call invokes.

        A part for ONNX Runtime runs on this machine, so no timing includes it.
        """
        self(inputs)
        entries = (self._library.entries[number] for number, _ in self._route(inputs)[0])
        return [step.function for entry in entries for step in entry.steps if step.kind == TVM]

    def timer(self, inputs: Arrays) -> Callable[[], float]:
        """The device times each step, so that the link adds nothing."""
        functions = self.prepare(inputs)
        evaluate = self.machine.time_evaluator("invoke_stateful", self._device.processor, number=1)
        return lambda: max(sum(float(evaluate(name).median) for name in functions), LEAST_SECONDS)

    def watched(self, inputs: Sequence[Arrays]) -> Watched:
        functions, agent = [name for each in inputs for name in self.prepare(each)], self._device.agent
        agent["offer_instrument"](INSTRUMENT)
        self.machine["set_instrument"](INSTRUMENT)

        def run() -> list[tuple[str, float]]:
            for name in functions:
                self.machine["invoke_stateful"](name)
            lines = (line.rpartition(" ") for line in bytes(agent["take_marks"]()).decode().splitlines())
            return [(kernel, int(nanoseconds) / 1e9) for kernel, _, nanoseconds in lines]

        return run

    def _run(self, number: int, arrays: Outputs) -> Arrays:
        entry, returned = (
            self._library.entries[number],
            self._interpreter.run(number, self._device.send(arrays)),
        )
        outputs = [as_array(value) if is_numpys(value) else value.numpy() for value in returned]
        return results_of([spec.name for spec in entry.outputs], outputs, entry.input_errors)


def _call(machine: tvm.runtime.Module, name: str, *tensors: object) -> Iterator[tvm.runtime.Tensor]:
    """RPC can't return a tuple, so the virtual machine keeps a function's arguments and its result."""
    machine["set_input"](name, *tensors)
    machine["invoke_stateful"](name)
    return _outputs(machine, name)


def _outputs(machine: tvm.runtime.Module, name: str, *position: int) -> Iterator[tvm.runtime.Tensor]:
    arity = machine["get_output_arity"](name, *position)
    if arity < 0:
        yield machine["get_output"](name, *position)
    for index in range(arity):
        yield from _outputs(machine, name, *position, index)


def check_model(job: CheckModel, device: Device) -> Verification:
    with repeatable(job.compiled, job.environment) as compiled:
        return check_outputs(job, _Model(compiled, device))


def measure_error(job: MeasureError, device: Device) -> float:
    with repeatable(job.compiled, job.environment) as compiled:
        return Scorer(job).error(_Model(compiled, device))


def time_model(job: TimeModel, device: Device) -> Timing:
    """ONNX Runtime isn't on the device, so only a rival gives a reference time."""
    inputs = samples_by_entry(job.compiled.library, job.model.samples)
    models = {name: _Model(compiled, device) for name, compiled in sides_of(job).items()}
    timers = {name: EachEntry(map(model.timer, inputs)) for name, model in models.items()}
    timing = timing_of(job, timers, inputs, share_threads=True)
    if job.rival and job.by_task and not job.environment.on_gpu:
        return with_tasks(timing, job, models[MODEL].watched(inputs), models[REFERENCE].watched(inputs))
    return timing


def profile_model(job: ProfileModel, device: Device) -> dict[str, float]:
    if job.environment.on_gpu:
        raise NotImplementedError("over RPC, only kernels on a CPU can be timed inside the model.")
    inputs = samples_by_entry(job.compiled.library, job.model.samples)
    return by_task(_Model(job.compiled, device).watched(inputs), job)
