"""`result.json`: what `make check` found on a device. A stored format."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt, ValidationError

from tvmflow.domain.frozen import Frozen
from tvmflow.domain.outcome import OutputCheck, ReferenceKind, Timing, Verification
from tvmflow.domain.provenance import Provenance
from tvmflow.errors import InputError

MOST_BYTES = 2**20


class _Output(Frozen):
    problem: str
    error: float | None


class _Result(Frozen):
    format_version: Literal[1]
    library_sha256: str
    weights_sha256: str
    reference: ReferenceKind
    device: str = Field(max_length=256)
    threads: PositiveInt
    cases: PositiveInt
    rounds: int
    seconds: float = Field(ge=0, allow_inf_nan=False)
    outputs: tuple[_Output, ...]


def with_result(provenance: Provenance, path: Path) -> Provenance:
    """Return the provenance with the check and the timing in this file."""
    result, library = _read(path), provenance.library
    is_its_own = (result.library_sha256, result.weights_sha256) == (
        library.sha256,
        library.weights_sha256 or "",
    )
    if not is_its_own or len(result.outputs) != len(library.results):
        raise InputError(
            f"{path} is the result of another library or other weights than this version's. "
            "Name the version that was exported, or export this one and run `make check` again."
        )
    outputs = tuple(
        OutputCheck(name=spec.name, agrees=not each.problem, error=each.error, problem=each.problem or None)
        for spec, each in zip(library.results, result.outputs, strict=True)
    )
    tried = f"{result.cases} stored case{'s' * (result.cases > 1)}"
    verification = Verification(reference=result.reference, outputs=outputs, tried=(tried,), standalone=True)
    # A version's latency stands for the threads that it was tuned with.
    has_its_threads = result.threads == provenance.environment.threads or provenance.environment.on_gpu
    is_timed = verification.passed and result.seconds and has_its_threads
    return provenance.changed(
        environment=provenance.environment.changed(device=result.device),
        verification=verification,
        timing=Timing(seconds=result.seconds, rounds=result.rounds) if is_timed else None,
    )


def _read(path: Path) -> _Result:
    try:
        with path.open("rb") as file:
            return _Result.model_validate_json(file.read(MOST_BYTES).decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"--result {path} can't be read: {error.strerror}.") from None
    except (ValidationError, UnicodeDecodeError):
        raise InputError(
            f"{path} isn't a result that this tvmflow reads. Give the result.json that `make check` writes "
            "in the folder of `tvmflow export --standalone`."
        ) from None
