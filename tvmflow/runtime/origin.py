"""Where a model came from. The manifest holds it, except for the version, which exists only later."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .stored import known_fields

VERSION_FILE = "version.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Dataset:
    """One that the training run logged as an input."""

    name: str
    digest: str
    context: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(filter(None, [self.context, self.digest]))})"


@dataclass(frozen=True)
class Origin:
    version: str | None = None
    """Its address in the registry."""
    run_id: str | None = None
    """Of the run that tuned it."""
    training_run_id: str | None = None
    datasets: tuple[Dataset, ...] = ()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Origin":
        datasets = tuple(Dataset(**known_fields(Dataset, one)) for one in stored.get("datasets", ()))
        return replace(cls(**known_fields(cls, stored)), datasets=datasets)

    def with_version_in(self, folder: Path) -> "Origin":
        """The file may be in the middle of its upload, and a model runs as well without it."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            return replace(self, version=json.loads((folder / VERSION_FILE).read_bytes())["version"])
        return self

    def __str__(self) -> str:
        subject = self.version or "The model"
        sentences = [
            f"{subject} was tuned in run {self.run_id}." if self.run_id else f"{subject} names no tuning run."
        ]
        if self.training_run_id:
            datasets = f", with the datasets {', '.join(map(str, self.datasets))}" if self.datasets else ""
            sentences.append(f"It was trained in run {self.training_run_id}{datasets}.")
        return " ".join(sentences)


def write_version(folder: Path, address: str) -> Path:
    path = folder / VERSION_FILE
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, "version": address}), encoding="utf-8")
    return path
