"""`manifest.json`: a program, what it needs of a machine, and what is known of it. A stored format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from . import format1
from .errors import IncompatibleModelError
from .needs import Needs
from .origin import Origin
from .program import FORMAT_VERSION, Program, program_fields, require_known_format
from .stored import known_fields

MANIFEST_FILE = "manifest.json"
COMPILED, PROVENANCE_FILE = "compiled", "provenance.json"
"""In a stored model: the manifest's folder, and the file beside that folder."""
VERIFIED, UNVERIFIED, FAILED = "verified", "unverified", "failed"


@dataclass(frozen=True, kw_only=True)
class Manifest(Needs, Program):
    seeded: bool = False
    state: str = VERIFIED
    """When it was stored."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The source's own."""
    convention: str | None = None
    """The MLflow flavor whose way of being called `predict` keeps."""
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def joining(cls, program: Program, needs: Needs) -> "Manifest":
        return cls(**known_fields(Program, vars(program)), **known_fields(Needs, vars(needs)))

    def as_stored(self) -> dict[str, Any]:
        """A model that was built in an earlier format is written in today's too, as when it is exported."""
        stored = asdict(self)
        built_in, file = stored.pop("format_version"), stored.pop("file")
        return {"format_version": FORMAT_VERSION, "built_in_format": built_in, "library": file, **stored}

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Manifest":
        require_known_format(written_in := stored["format_version"])
        built_in = stored.get("built_in_format", written_in)
        program = program_fields({**stored, "format_version": built_in, "file": stored["library"]})
        origin: dict[str, Any] = {"origin": Origin.of(stored.get("origin", {}))}
        return cls(**known_fields(cls, stored) | program | vars(Needs.of(stored)) | origin)

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_text(json.dumps(self.as_stored(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path, provenance = folder / MANIFEST_FILE, folder.parent / PROVENANCE_FILE
        try:
            stored = json.loads(path.read_bytes())
            manifest = cls.of(stored)
            manifest = replace(manifest, origin=manifest.origin.with_version_in(folder))
            # An export of format 1 has no provenance beside it.
            if stored["format_version"] == 1 and folder.name == COMPILED and provenance.is_file():
                seeded, verified = format1.is_seeded_and_verified(provenance)
                return replace(manifest, seeded=seeded, state=VERIFIED if verified else UNVERIFIED)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise IncompatibleModelError(
                f"Can't read the model's manifest {path}: {error}. Download or copy the model again."
            ) from error
        return manifest


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
