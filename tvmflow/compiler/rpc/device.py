"""A device, for the length of one RPC session."""

import functools
import itertools
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tvm
from numpy.typing import NDArray
from tvm.rpc import RPCSession

from tvmflow.compiler.codegen import linker
from tvmflow.compiler.measure.kernel import BURST_SECONDS
from tvmflow.compiler.measure.rounds import LEAST_SECONDS, calls_for
from tvmflow.domain.environment import Environment


class Device:
    def __init__(self, session: RPCSession, environment: Environment) -> None:
        self.session, self.environment = session, environment
        self.cpu = session.cpu()
        self.processor = session.device(environment.kind) if environment.on_gpu else self.cpu
        """What runs the target's kernels."""
        self._numbers = itertools.count()
        self.agent = self.load(agent_for(environment))
        self.agent["prepare"](environment.threads)

    def read(self, path: str) -> str:
        """Return a file of the device, or nothing if it has no such file."""
        return bytes(self.agent["read"](path)).decode(errors="replace")

    def load(self, library: bytes, suffix: str = ".so") -> tvm.runtime.Module:
        name = f"tvmflow-{next(self._numbers)}{suffix}"
        self.session.upload(bytearray(library), name)
        return self.session.load_module(name)

    def send(self, arrays: Sequence[NDArray[Any]], *, to_cpu: bool = False) -> list[tvm.runtime.Tensor]:
        return [tvm.runtime.tensor(array, self.cpu if to_cpu else self.processor) for array in arrays]

    def timer(
        self, module: tvm.runtime.Module, argument_sets: Sequence[Sequence[object]]
    ) -> Callable[[], float]:
        """Return a function that gives a call's seconds in one short burst, by the device's clock."""
        arguments = (module, len(argument_sets[0]), *itertools.chain(*argument_sets))

        def burst(calls: int) -> Callable[[], float]:
            # A GPU is waited for once in a burst, as in a model.
            number, repeat = (calls, 1) if self.environment.on_gpu else (1, calls)
            evaluate = self.agent.time_evaluator("call_next", self.processor, number=number, repeat=repeat)
            return lambda: max(statistics.median(evaluate(*arguments).results), LEAST_SECONDS)

        return burst(calls_for(BURST_SECONDS, burst(1)()))


@functools.cache
def agent_for(environment: Environment) -> bytes:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        compiled, library = Path(folder, "agent.o"), Path(folder, "agent.so")
        linker.compile_c(Path(__file__).with_name("agent.c"), compiled, environment)
        linker.link([compiled], library, environment)
        return library.read_bytes()
