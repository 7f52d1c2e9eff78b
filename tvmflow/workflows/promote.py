"""`tvmflow promote`: point an alias at a version."""

import shlex

from tvmflow.errors import InputError, MachineError
from tvmflow.registry import interface, model_versions
from tvmflow.registry.download import locate, missing_files, provenance_of
from tvmflow.runtime.manifest import FAILED, VERIFIED
from tvmflow.tracking.store import reaching_store


def promote(address: str, alias: str = model_versions.CHAMPION, allow_unverified: bool = False) -> str:
    """Return a sentence that says what changed."""
    version = locate(address).version
    if version is None:
        raise InputError(f"{address} isn't a registered version, so it can't have an alias.")
    if version.state == FAILED:
        raise InputError(
            f"{version.uri} failed its check, so it can't be promoted. Rebuild it, or tune again."
        )
    if version.state != VERIFIED and not allow_unverified:
        raise InputError(
            f"{version.uri} is unverified. Check it on its device: "
            f"tvmflow verify {shlex.quote(version.uri)}\n"
            "To promote it as it is, add --unverified."
        )
    with reaching_store() as client:
        if problem := missing_files(client, version):
            raise MachineError(
                f"{version.uri} can't be promoted: {problem}. Restore them, or tune the model again."
            )
        before = model_versions.named_by(client, version.name, alias)
        is_new = before is not None and before.number != version.number
        own = provenance_of(client, version) if is_new and version.compiled else None
        difference = interface.difference(client, own, before) if own and before else None
        client.set_registered_model_alias(version.name, alias, str(version.number))
    sentence = f"{version.name}@{alias} is now version {version.number}"
    if before and before.number != version.number:
        sentence += f"; it was version {before.number}"
    sentence += ". Its weights are seeded, not trained." if version.weights == "seeded" else "."
    return sentence + (
        f"\nWarning: callers of the alias may now fail, since {difference}." if difference else ""
    )
