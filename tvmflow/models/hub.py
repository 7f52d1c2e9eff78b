"""`hf://OWNER/REPO[@REVISION]/FILE.onnx`, through the Hugging Face client and its cache."""

import os
import re
from pathlib import Path, PurePosixPath

from tvmflow.errors import InputError, MachineError
from tvmflow.models.onnx_file import Found, read_onnx

ADDRESS = re.compile(r"hf://(?P<owner>[^/@]+)/(?P<repo>[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.*[^/])")


def from_hub(address: str) -> Found:
    if not (parts := ADDRESS.fullmatch(address)):
        raise InputError(
            f"{address} names no file. Write hf://OWNER/REPO/FILE.onnx, as in .../onnx/model.onnx."
        )
    file = PurePosixPath(parts["file"])

    def download(name: str) -> Path:
        return _download(f"{parts['owner']}/{parts['repo']}", parts["revision"], str(file.parent / name))

    if file.suffix.lower() != ".onnx":
        raise InputError(f"{address} isn't an .onnx file. Many repositories have one, under onnx/.")
    # Most repositories call their file model.onnx, which would be no name for a registered model.
    name = parts["repo"] + file.stem.removeprefix("model") if file.stem.startswith("model") else file.stem
    return Found(read_onnx(download(file.name), beside=download), name, address)


def _download(repo: str, revision: str | None, file: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"The repository {repo} has no file {file}. Check the path on its page.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"The repository {repo} has no revision {revision}. Check it on its page."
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
