"""The commands for stored models: `models`, `promote`, `rollback`, `verify`, `rebuild` and `export`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tvmflow.cli.shared_options import Json, RunName, Tags, as_for_tune
from tvmflow.cli.tables import print_table, printable
from tvmflow.cli.watching import watch
from tvmflow.config.options import BY_NAME

if TYPE_CHECKING:
    from tvmflow.registry.listing import ListedVersion

DATA_HELP = "An .npz of one or more samples, or a folder of them, in place of those stored with the model."
Address = Annotated[
    str, typer.Argument(metavar="MODEL_URI", help="models:/NAME/VERSION, models:/NAME@ALIAS, or NAME.")
]


def register(app: typer.Typer) -> None:
    for command in (models, promote, rollback, verify, rebuild, export):
        app.command()(command)


def models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this model.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered versions, with their target, latency and state, and the moves of their aliases."""
    from tvmflow.registry.listing import list_versions
    from tvmflow.report import text

    rows = list_versions(name)
    if as_json:
        typer.echo(json.dumps([row.model_dump(mode="json") for row in rows], indent=2))
        return
    if not rows:
        typer.echo("No compiled model is registered. `tvmflow tune MODEL` makes one.")
        return
    header = ["Name", "Version", "Aliases", "Target", "Latency", "State", "Weights", "Runs here"]
    print_table(text.TextTable(header, [_cells(row) for row in rows]))
    for row in rows:
        if row.missing_files:
            typer.echo(f"{row.model_uri} can't run: {row.missing_files}.")
    if moves := _moves(rows, only_last=name is None):
        typer.echo()
        print_table(text.TextTable(["Alias", "Moved", "From", "To", "By", "Why"], moves))


def _moves(rows: "list[ListedVersion]", only_last: bool) -> list[list[str]]:
    """The newest come first."""
    moves = sorted((move for row in rows for move in row.alias_moves), key=lambda move: move.time)
    last = {(move.name, move.alias): move for move in moves}
    unrecorded = [
        [
            f"{row.name}@{alias}",
            "unknown",
            "-",
            str(row.version),
            "-",
            "moved by another program, or before moves were recorded",
        ]
        for row in rows
        for alias in row.aliases
        if (row.name, alias) not in last or last[row.name, alias].version != row.version
    ]
    return unrecorded + [
        [
            f"{move.name}@{move.alias}",
            f"{move.time.astimezone():%Y-%m-%d %H:%M}",
            *(str(each or "-") for each in (move.previous, move.version, move.user)),
            move.why,
        ]
        for move in reversed(moves)
        if not only_last or move is last[move.name, move.alias]
    ]


def _cells(row: "ListedVersion") -> list[str]:
    from tvmflow.report import text

    return [
        " ".join(filter(None, [row.name, row.function])),
        str(row.version),
        ",".join(row.aliases) or "-",
        row.target,
        text.milliseconds(row.latency_ms),
        row.state or "-",
        " ".join([row.weights or "-", row.model_sha256[:8], *row.model_sha256.split("-")[1:]]),
        "yes" if row.runs_here else "no",
    ]


def promote(
    address: Address,
    alias: Annotated[str, typer.Option(metavar="ALIAS", help="The alias to move.")] = "champion",
    unverified: Annotated[bool, typer.Option("--unverified", help="Even if it was never checked.")] = False,
) -> None:
    """Point an alias at a version."""
    from tvmflow.workflows.promote import promote

    typer.echo(str(promote(address, alias, unverified)))


def rollback(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The registered model.")],
    alias: Annotated[str, typer.Option(metavar="ALIAS", help="The alias to move.")] = "champion",
) -> None:
    """Move an alias back to the version that it named before."""
    from tvmflow.workflows.promote import rollback

    typer.echo(str(rollback(name, alias)))


def verify(
    address: Address,
    measure: Annotated[
        str | None, typer.Option(metavar="WHERE", help="local, or rpc://HOST:PORT/KEY for a remote device.")
    ] = None,
    data: Annotated[str | None, as_for_tune("data", DATA_HELP)] = None,
    checked: Annotated[
        Path | None,
        typer.Option("--result", metavar="FILE", help="Run nothing, and record this result of `make check`."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check and time a model on this machine or a remote device, and mark its version with the result."""
    from tvmflow.domain.model import SEEDED_NOTICE
    from tvmflow.domain.outcome import REFERENCE_NAMES, inputs_tried
    from tvmflow.report import text
    from tvmflow.workflows.verify import verify

    result = verify(address, measure=measure, data=data, result=checked)
    verb = "agrees" if all(output.agrees for output in result.outputs) else "DISAGREES"
    kinds = (*result.also, result.reference)
    lines = [f"{result.model_uri} {verb} with {' and '.join(REFERENCE_NAMES[kind] for kind in kinds)}."]
    if tried := inputs_tried(result.checked_on):
        lines.append(tried)
    if result.latency_ms:
        lines.append(f"A call takes {text.milliseconds(result.latency_ms)} on {result.device}.")
    if result.reference_latency_ms:
        lines.append(f"{result.peer} takes {text.milliseconds(result.reference_latency_ms)}.")
    lines += [*result.notices, *([SEEDED_NOTICE] if result.weights == "seeded" else [])]
    typer.echo("\n".join(lines), err=as_json)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    raise typer.Exit(0 if result.verified else 1)


def rebuild(
    address: Address,
    target: Annotated[
        list[str] | None, as_for_tune("target", "As for tune. Repeat it for a version of each.")
    ] = None,
    measure: Annotated[str | None, as_for_tune("measure")] = None,
    threads: Annotated[str | None, as_for_tune("threads")] = None,
    time: Annotated[str | None, as_for_tune("time", "Also search for this long. Default: no search.")] = None,
    alias: Annotated[str | None, as_for_tune("alias")] = None,
    axis: Annotated[list[str] | None, as_for_tune("axis", "Other sizes for a dynamic axis.")] = None,
    data: Annotated[str | None, as_for_tune("data", DATA_HELP)] = None,
    store_data: Annotated[bool, typer.Option("--store-data", help=BY_NAME["store_data"].help)] = False,
    run_name: RunName = None,
    tag: Tags = None,
    as_json: Json = False,
) -> None:
    """Make a new version from a stored model's source, with those of its records that still apply."""
    from tvmflow.workflows.rebuild import rebuild_for

    options = {"measure": measure, "threads": threads, "time": time, "alias": alias, "run_name": run_name}
    inputs = {"axis": axis or None, "data": data, "store_data": store_data or None, "tag": tag or None}
    watch(lambda observer: rebuild_for(address, target or [None], options | inputs, observer), as_json)


def export(
    address: Address,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or an empty folder.")],
    standalone: Annotated[
        bool,
        typer.Option("--standalone", help="Add TVM's runtime, C code and a check, so it needs no Python."),
    ] = False,
    runtime: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="WHEEL", help="A wheel of TVM for another platform, or a folder of them. Repeatable."
        ),
    ] = None,
    data: Annotated[
        str | None, as_for_tune("data", "Sample inputs for the check, to store in the folder.")
    ] = None,
) -> None:
    """Write the library, its loader, and an example that runs it with TVM's runtime alone."""
    from tvmflow.workflows.export import EXAMPLE_FILE, export

    done = export(address, folder, standalone=standalone, runtime=runtime or (), data=data)
    typer.echo(f"Exported {done.model_uri}, built for {done.target} ({done.architecture}), to {folder}.")
    typer.echo(printable(str(done.origin)))
    if done.state != "verified":
        typer.echo(f"Its state is: {done.state}.")
    if done.seeded:
        typer.echo("Its weights are seeded, not trained.")
    if standalone:
        typer.echo(f"Check it on its machine: make -C {shlex.quote(str(folder))} check")
    else:
        typer.echo(f"Run it: python {shlex.quote(str(folder / EXAMPLE_FILE))}")
