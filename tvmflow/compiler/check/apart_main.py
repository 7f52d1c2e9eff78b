"""The program of a process that a check sets apart. It imports nothing of tvmflow, as a user's doesn't."""

import contextlib
import faulthandler
import functools
import importlib.util
import json
import os
import pickle
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any


def call_model(
    opening: tuple[str, str | None, str, int], trail: str | None, inputs: dict[str, Any]
) -> list[Any]:
    """`trail` gets each kernel's name just before it runs, and is empty while none is running."""
    model, file = _opened(*opening, trail)
    # Buffers that come anew from the system are poisoned. Reused ones might hold the right values.
    importlib.import_module("tvm_ffi").get_global_func("vm.builtin.memory_manager.clear")()
    if file:
        file.truncate(file.seek(0))
    outputs = list(model(inputs).values())
    if file:
        file.truncate(file.seek(0))
    return outputs


@functools.lru_cache(1)
def _opened(
    loader: str, manifest: str | None, folder: str, threads: int, trail: str | None
) -> tuple[Any, Any]:
    """It uses only what the loaders of all releases have. Without `manifest`, the folder's is read."""
    package = _package(loader)
    described = package.Manifest.of(json.loads(manifest)) if manifest else package.Manifest.read(Path(folder))
    model = package.CompiledModel(described, Path(folder), threads=threads)
    if trail is None:
        return model, None
    Path(trail).parent.mkdir(parents=True, exist_ok=True)
    file = Path(trail).open("wb", buffering=0)  # noqa: SIM115 (the model keeps it)
    model.watch(lambda kernel, starting: starting and file.write(f"{kernel}\n".encode()))
    return model, file


@functools.cache
def _package(folder: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"loader{len(sys.modules)}", Path(folder, "__init__.py"))
    assert spec
    assert spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def main() -> None:
    """Answer each pickled call with its result and None, or with None and what it raised."""
    faulthandler.enable(all_threads=False)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path[:], preload = json.loads(sys.argv[1])
    sys.modules["torch"] = None  # type: ignore[assignment]  # TVM would spend seconds on importing it.
    for module in preload:
        importlib.import_module(module)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(requests)
            reply: tuple[object, object]
            try:
                reply = pkgutil.resolve_name(function)(*arguments), None
            except Exception as error:
                reply = None, (type(error).__name__, str(error), traceback.format_exc())
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
