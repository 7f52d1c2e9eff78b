"""An SQLite store that was moved with its files. MLflow knows each file by its old absolute path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import Connection, NullPool, create_engine, text
from sqlalchemy.engine import make_url

from tvmflow.errors import MachineError

LOCATIONS = (
    ("experiments", "artifact_location", "1"),
    ("runs", "artifact_uri", "1"),
    ("logged_models", "artifact_location", "1"),
    ("model_versions", "source", "1"),
    ("model_versions", "storage_location", "1"),
    ("trace_tags", "value", "key = 'mlflow.artifactLocation'"),
)
"""The table, the column and the rows in which MLflow keeps a path."""


def require_in_place(uri: str) -> None:
    if not _is_file(uri):
        return
    with _transaction(uri) as database:
        moves = _moves(database)
    for old, new in moves.items():
        raise MachineError(
            f"This MLflow store has moved: its database looks for its files in {old}, and they are now in "
            f"{new}. Nothing was written. To point it at the new place, run: tvmflow relocate"
        )


def relocate(uri: str) -> dict[Path, Path]:
    """Rewrite the paths, all or none. Return the new place of each old folder. No file is touched."""
    if not _is_file(uri):
        return {}
    with _transaction(uri) as database:
        moves = _moves(database)
        for table, column, rows in LOCATIONS:
            for row, location in database.execute(
                text(f"SELECT rowid, {column} FROM {table} WHERE {rows}")
            ).all():
                if new := _new_location(location, moves, is_experiment=table == "experiments"):
                    update = text(f"UPDATE {table} SET {column} = :new WHERE rowid = :row")
                    database.execute(update, {"new": new, "row": row})
    return moves


def _new_location(location: str | None, moves: dict[Path, Path], is_experiment: bool) -> str | None:
    path = _local(location)
    for old, new in moves.items():
        if path and path.is_relative_to(old):
            moved = new / path.relative_to(old)
            # What another program has written to the old place since the move is left there, and still found.
            if is_experiment or _exists(moved) or not _exists(path):
                return moved.as_uri() if str(location).startswith("file:") else str(moved)
    return None


def _moves(database: Connection) -> dict[Path, Path]:
    """MLflow puts `mlruns` in the working folder, which by default holds the database too."""
    homes = dict.fromkeys([Path(str(database.engine.url.database)).absolute().parent, Path.cwd()])
    moves: dict[Path, Path] = {}
    for number, location in database.execute(
        text("SELECT experiment_id, artifact_location FROM experiments")
    ).all():
        old = _local(location)
        if old is None or old.name != str(number):
            continue
        for new in (home / old.parent.name / old.name for home in homes):
            if new != old and _has_moved(database, old, new):
                moves.setdefault(old.parent, new.parent)
    return moves


def _has_moved(database: Connection, old: Path, new: Path) -> bool:
    """Judge an experiment's folder by its own runs and models, since `new` may be another store's."""
    query = text(
        "SELECT run_uuid FROM runs WHERE experiment_id = :id "
        "UNION ALL SELECT 'models/' || model_id FROM logged_models WHERE experiment_id = :id"
    )
    is_abandoned = old.parent.name == "mlruns" and not _exists(old.parent.parent)
    if not is_abandoned and not _exists(new):
        return False
    held = database.execute(query, {"id": int(old.name)}).scalars().all()
    if is_abandoned and not held:
        return True
    return any(_exists(new / name) and not _exists(old / name) for name in held)


def _local(location: str | None) -> Path | None:
    if location and (location.startswith("file:") or Path(location).is_absolute()):
        return Path(local_file_uri_to_path(location))
    return None


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises in another user's home)


def _is_file(uri: str) -> bool:
    return uri.startswith("sqlite:///") and Path(make_url(uri).database or "").is_file()


@contextmanager
def _transaction(uri: str) -> Iterator[Connection]:
    with create_engine(uri, poolclass=NullPool).begin() as database:
        yield database
