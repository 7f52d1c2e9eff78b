"""Moving arrays into TVM and out of it, with a copy only where one is needed."""

import importlib
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import engine
from .program import Tensor

ALIGNMENT = 64
"""TVM's generated code assumes it of every argument, unless it is told not to."""
SMALLEST_SHARED_BYTES = 1 << 16
"""Copying less takes no longer than arranging to share it."""
MOST_LOANS = 2
"""Of one output at a time. Further results are copies, or the pool would grow by all that a caller held."""


def dtype_of(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        importlib.import_module("ml_dtypes")  # It teaches numpy bfloat16 and the 8-bit floats.
    return np.dtype(name)


def as_saved(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Give an array of an `.npz` its type back: numpy saves other types than its own as plain bytes."""
    return array.view(dtype_of(dtype)) if array.dtype.kind == "V" else array


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a view of a contiguous array's memory."""
    return array.reshape(-1).view(np.uint8)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an array that a model reads in place."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def _is_plain(spec: Tensor) -> bool:
    """Whether numpy can share this tensor through DLPack."""
    return spec.dtype != "object" and hasattr(np, spec.dtype) and 0 not in spec.shape


class SharedInput:
    """An input on the CPU. The caller's array is read in place if it can be, and else from a reused copy."""

    def __init__(self, spec: Tensor, reads_unaligned: bool) -> None:
        self._dtype, self._reads_unaligned = dtype_of(spec.dtype), reads_unaligned
        self._copy = aligned_empty(spec.shape, self._dtype)
        self._copy_tensor = engine.ffi().from_dlpack(self._copy)

    def send(self, array: NDArray[Any]) -> Any:
        if array.nbytes >= SMALLEST_SHARED_BYTES and self._is_shareable(array):
            return engine.ffi().from_dlpack(array)
        self._copy[...] = array
        return self._copy_tensor

    def _is_shareable(self, array: NDArray[Any]) -> bool:
        flags = array.flags
        is_aligned = flags.aligned if self._reads_unaligned else not array.ctypes.data % ALIGNMENT
        return is_aligned and flags.c_contiguous and flags.writeable and array.dtype == self._dtype


class CopiedInput:
    """An input on an accelerator, or one that numpy can't share."""

    def __init__(self, spec: Tensor, device: Any | None) -> None:
        self._dtype = dtype_of(spec.dtype)
        self._tensor = importlib.import_module("tvm.runtime").empty(spec.shape, spec.dtype, device)

    def send(self, array: NDArray[Any]) -> Any:
        return self._tensor.copyfrom(array.astype(self._dtype, copy=False))


def input_for(spec: Tensor, device: Any | None, reads_unaligned: bool = False) -> SharedInput | CopiedInput:
    return (
        SharedInput(spec, reads_unaligned)
        if device is None and _is_plain(spec)
        else CopiedInput(spec, device)
    )


def place_weight(array: NDArray[Any], device: Any | None) -> Any:
    """Return TVM's tensor for a weight. On the CPU an aligned array of any type is used in place."""
    spec, ffi = Tensor("", array.shape, array.dtype.name), engine.ffi()
    if device is not None or hasattr(np, spec.dtype) or not array.size:
        return input_for(spec, device).send(array)
    # numpy shares only its own types, and a copy by TVM would import TVM's compiler.
    shared = place_weight(bytes_of(array), None)
    view = ffi.get_global_func("runtime.TVMTensorCreateView")
    return view(shared, ffi.Shape(spec.shape), ffi.dtype(spec.dtype), 0)


def as_numpy(tensor: Any, device: Any | None) -> NDArray[Any]:
    """On the CPU it is a view."""
    if device is None and _is_plain(Tensor("", tuple(tensor.shape), str(tensor.dtype))):
        return np.from_dlpack(tensor)
    return np.asarray(tensor.numpy())


class Pool:
    """TVM keeps every buffer that it is given back. They are freed when a model and its results are gone."""

    def __init__(self) -> None:
        weakref.finalize(self, engine.ffi().get_global_func("vm.builtin.memory_manager.clear")).atexit = False


class _Loan:
    """What a result that lies in TVM's memory is a view of."""

    def __init__(self, view: NDArray[Any], pool: Pool) -> None:
        self.__array_interface__ = view.__array_interface__
        self._held = [pool, view]  # A list lets go of its last item first.


class Output:
    """Hands TVM's own memory to the caller, if the manifest says that each call has its own.

    Any other output may be one of the model's constants, or a view of an input.
    """

    def __init__(self, spec: Tensor, device: Any | None, pool: Pool, *, is_fresh: bool) -> None:
        self._viewable = device is None and _is_plain(spec)
        if not self._viewable and spec.dtype != "object":
            importlib.import_module("tvm")  # Its tensors can copy themselves to numpy.
        self._pool, self._is_fresh = pool, is_fresh
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()

    def receive(self, tensor: Any, taken: list[NDArray[Any]]) -> NDArray[Any]:
        """`taken` is memory that the result must not share."""
        if not self._viewable:
            return np.asarray(tensor.numpy())
        view = np.from_dlpack(tensor)
        lends = self._is_fresh and view.nbytes >= SMALLEST_SHARED_BYTES and len(self._loans) < MOST_LOANS
        if not lends or any(np.may_share_memory(view, other) for other in taken):
            return view.copy()
        self._loans.add(loan := _Loan(view, self._pool))
        return np.asarray(loan)
