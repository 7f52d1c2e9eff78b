"""How long earlier records take to find among 1,000 runs, in SQLite and on a team's server.

    python -m benchmarks.look_up [--runs 1000] [--store sqlite|server]

The server is `mlflow server` on loopback, with PostgreSQL and proxied artifacts. The runs are made up, and
as large as YOLO11n's. They are of several models and machines, so that each search of the look-up finds
its fill. Exits with 1 on a miss.
"""

import argparse
import dataclasses
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import mlflow
import sqlalchemy

from tests.support.postgres import postgres
from tests.support.server import Server
from tests.support.synthetic_run import ENVIRONMENT, SyntheticRun
from tvmflow.journal.folder import RunFolder
from tvmflow.tracking import opening, reuse
from tvmflow.tracking.run_writer import RunWriter

MAX_SECONDS = 2.0
MODELS = 10
MACHINES = (ENVIRONMENT, ENVIRONMENT.model_copy(update={"device": "Another CPU"}), None)
"""None stands for imported work."""


@contextmanager
def empty_store(kind: str) -> Iterator[str]:
    """Make it the store of this process, and give its database's address."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        if kind == "server":
            database = stack.enter_context(postgres())
            address, artifacts = stack.enter_context(Server(database, folder)).url, None
        else:
            database = address = f"sqlite:///{folder / 'mlflow.db'}"
            artifacts = str(folder / "artifacts")
        os.environ |= {"MLFLOW_TRACKING_URI": address, "TVMFLOW_HOME": name}
        os.environ["MLFLOW_EXPERIMENT_ID"] = mlflow.MlflowClient().create_experiment("look-up", artifacts)
        yield database


def track(run: SyntheticRun) -> str:
    run_id = opening.open_run(run.settings, run.model, run.environment)
    folder, client = RunFolder.of(run_id), mlflow.MlflowClient()
    run.write(folder.journal, run_id)
    writer = RunWriter(run_id, folder, owns_run=True, on_progress=lambda: None)
    writer.read()
    writer.push(client)
    writer.upload_essentials(client)
    return run_id


def multiply(database: str, originals: list[str], count: int) -> None:
    """Copy the runs' rows in SQL, which is far quicker than logging. A copy shares its original's files."""
    engine, schema = sqlalchemy.create_engine(database), sqlalchemy.MetaData()
    names = ("runs", "tags", "params", "latest_metrics", "metrics")
    tables = [sqlalchemy.Table(name, schema, autoload_with=engine) for name in names]
    with engine.begin() as connection:
        for table in tables:  # Or each copy would scan the table.
            sqlalchemy.Index(f"by_run_{table.name}", table.c.run_uuid).create(connection)
        for number in range(count - len(originals)):
            changes = {
                "run_uuid": sqlalchemy.literal(f"{number:032x}"),
                "start_time": tables[0].c.start_time + 60_000 * (number + 1),
            }
            for table in tables:
                columns = [changes.get(column.name, column) for column in table.c]
                rows = sqlalchemy.select(*columns).where(
                    table.c.run_uuid == originals[number % len(originals)]
                )
                connection.execute(table.insert().from_select(table.c.keys(), rows))
        for table in tables:
            connection.execute(sqlalchemy.text(f"DROP INDEX by_run_{table.name}"))
        if engine.name == "postgresql":  # As its autovacuum does to a store that grows over weeks.
            connection.execute(sqlalchemy.text("ANALYZE"))
    engine.dispose()


def look_up_seconds(kind: str, count: int) -> float:
    """Return the time of the first look-up, which is the only one that a run makes."""
    wanted = SyntheticRun(tasks=73, trials=10, retry_every=100)
    with empty_store(kind) as database:
        originals = [
            track(dataclasses.replace(wanted, tasks=wanted.tasks + model, environment=machine))
            for machine in MACHINES
            for model in range(MODELS if machine is ENVIRONMENT else 4)
        ]
        multiply(database, originals, count)
        times = []
        for _ in range(5):
            started = time.perf_counter()
            found = reuse.earlier_work(None, ENVIRONMENT, wanted.model)
            times.append(time.perf_counter() - started)
            assert sum(record.environment == ENVIRONMENT.key for record in found.records) >= wanted.tasks
            assert not found.notices, found.notices
    print(f"{kind}, {count:,} runs: first look-up {times[0]:.2f} s, median {statistics.median(times):.2f} s")
    return times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--store", choices=["sqlite", "server"])
    options = parser.parse_args()
    kinds = [options.store] if options.store else ["sqlite", "server"]
    results = {kind: look_up_seconds(kind, options.runs) for kind in kinds}
    for kind, seconds in results.items():
        print(f"{'met   ' if seconds < MAX_SECONDS else 'MISSED'} {kind} (limit {MAX_SECONDS:g} s)")
    sys.exit(max(results.values()) >= MAX_SECONDS)


if __name__ == "__main__":
    main()
