"""Compiling a library's CUDA kernels for its target, whatever GPU this machine has."""

import contextlib
import hashlib
import io
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tvm

from tvmflow.compiler.target.describe import host_target, tvm_target
from tvmflow.config.machine import usable_cores
from tvmflow.domain.environment import Environment
from tvmflow.files import creating
from tvmflow.runtime import cuda_toolkit
from tvmflow.runtime.needs import Needs

LENGTH = struct.Struct("<Q")


def compiler_for(environment: Environment) -> cuda_toolkit.Release | None:
    """Return the release that compiles the target's kernels here. Without one, a library holds source."""
    nvcc = cuda_toolkit.find_compiler() if environment.kind == "cuda" else None
    return cuda_toolkit.compiler_release(nvcc) if nvcc else None


def needs_of(environment: Environment) -> Needs:
    """Return what any library needs that is built here for this environment."""
    return Needs.of(dict(environment)).with_cuda_code(compiler_for(environment))


def pack_compiled(
    module: tvm.runtime.Module, folder: Path, environment: Environment, scratch: Path | None
) -> Path:
    """Return the object with a library's imported modules, in which code replaces each CUDA source.

    TVM does that only where its CUDA runtime loads, and then with fast math.
    """
    sources = [each.inspect_source() for each in module._collect_from_import_tree(lambda m: m.kind == "cuda")]
    with ThreadPoolExecutor(usable_cores()) as pool:
        code = pool.map(lambda source: _compiled(source, environment, scratch), sources)
        compiled = dict(zip(map(str.encode, sources), code, strict=True))
    packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module).numpy().tobytes()
    as_object = tvm.get_global_func("codegen.codegen_blob")
    blob = as_object(_with_code(packed, compiled), False, str(host_target(environment)), "")
    blob.write_to_file(str(path := folder / "imports.o"))
    return path


def _compiled(source: str, environment: Environment, scratch: Path | None) -> bytes:
    """The code is kept, so that a model holds its kernels as they were timed."""
    arch = str(tvm_target(environment).attrs["arch"])
    if scratch is None:
        return cuda_toolkit.compile_source(source, arch)
    identity = repr((source, arch, compiler_for(environment)))
    kept = scratch / "objects" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.fatbin"
    with contextlib.suppress(OSError):
        return kept.read_bytes()
    code = cuda_toolkit.compile_source(source, arch)
    with contextlib.suppress(OSError), creating(kept) as draft:  # Losing it costs only time.
        draft.write_bytes(code)
    return code


def _with_code(packed: bytes, compiled: dict[bytes, bytes]) -> bytes:
    """The layout is that of TVM's `PackImportsToBytes`: the tree of imports, then each module's bytes."""
    stream = io.BytesIO(packed[LENGTH.size :])

    def take(width: int = 1) -> bytes:
        return stream.read(width * LENGTH.unpack(stream.read(LENGTH.size))[0])

    modules = len(take(LENGTH.size)) // LENGTH.size - 1
    take(LENGTH.size)
    parts = [packed[LENGTH.size : LENGTH.size + stream.tell()]]
    for _ in range(modules):
        parts.append(_sized(kind := take()))
        if kind == b"cuda":  # It holds its format, its table of functions, and its code.
            content = take()
            source = next(each for each in compiled if content.endswith(_sized(each)))
            functions = content.removeprefix(_sized(b"cuda")).removesuffix(_sized(source))
            parts.append(_sized(_sized(b"fatbin") + functions + _sized(compiled[source])))
        elif kind != b"_lib":
            parts.append(_sized(take()))
    return _sized(b"".join(parts))


def _sized(content: bytes) -> bytes:
    return LENGTH.pack(len(content)) + content
