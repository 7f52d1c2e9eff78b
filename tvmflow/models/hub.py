"""`hf://OWNER/REPO[@REVISION]/FILE.onnx`, through the Hugging Face client and its cache."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tvmflow.errors import InputError, MachineError
from tvmflow.models.onnx_file import Found, read_onnx

if TYPE_CHECKING:
    from huggingface_hub import HfUri

HOW_TO_WRITE = "Write hf://OWNER/REPO/FILE.onnx, as in .../onnx/model.onnx."


def from_hub(address: str) -> Found:
    place = _parse(address)
    file = PurePosixPath(place.path_in_repo)
    path = _download(place, str(file))
    # The client's cache keeps a file as snapshots/COMMIT/FILE, and knows that commit offline too.
    commit = path.parents[len(file.parts) - 1].name
    # The weights must be those of the graph's commit, even if its branch moves meanwhile.
    pinned = replace(place, revision=commit)
    model = read_onnx(path, beside=lambda name: _download(pinned, str(file.parent / name)))
    # Most repositories call their file model.onnx, which would be no name for a registered model.
    repo = place.id.partition("/")[2]
    name = repo + file.stem.removeprefix("model") if file.stem.startswith("model") else file.stem
    return Found(model, name, address, hub_commit=commit)


def _parse(address: str) -> "HfUri":
    from huggingface_hub import errors, parse_hf_uri

    try:
        place = parse_hf_uri(address)
    except errors.HfUriError as error:
        raise InputError(f"{address} isn't an address on the hub: {error.msg} {HOW_TO_WRITE}") from None
    if place.is_bucket:
        raise InputError(f"{address} is in a bucket, which has no commits. Download it, and pass its path.")
    if not place.path_in_repo:
        raise InputError(f"{address} names no file. {HOW_TO_WRITE}")
    if not place.path_in_repo.lower().endswith(".onnx"):
        raise InputError(f"{address} isn't an .onnx file. Many repositories have one, under onnx/.")
    return place


def _download(place: "HfUri", file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    repo, revision = place.id, place.revision
    try:
        return Path(hf_hub_download(repo, file, repo_type=place.type, revision=revision))
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(
            f"The repository {repo} has no file {file}{f' at {revision}' if revision else ''}. "
            "Check the path on its page."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"The repository {repo} has no revision {revision}. Check it on its page, "
            "and write a / in a branch's name as %2F."
        ) from error
    except ValueError as error:
        raise InputError(f"{repo}/{file} isn't a valid address on the hub: {error}") from error
    except Exception as error:
        # The client reports a refusal as a file missing from its cache, with the answer as the cause.
        statuses = {
            getattr(getattr(each, "response", None), "status_code", 0) for each in (error, error.__cause__)
        }
        if statuses & {401, 403, 404}:
            raise InputError(
                f"The hub has no {file} in {repo}, or none that you may read. Check both names; "
                "for a private or gated repository, run `hf auth login`."
            ) from error
        raise MachineError(
            f"Can't download {file} from {repo} ({type(error).__name__}). "
            "Check the network and the disk, or download it yourself and pass its path."
        ) from error
