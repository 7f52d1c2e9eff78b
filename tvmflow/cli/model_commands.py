"""The commands for stored models: `models`, `promote`, `verify`, `rebuild` and `export`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tvmflow.cli.shared_options import Json, as_for_tune
from tvmflow.cli.tables import print_table
from tvmflow.cli.watching import watch
from tvmflow.config.options import BY_NAME, parse_options
from tvmflow.errors import InputError

if TYPE_CHECKING:
    from tvmflow.registry.listing import ListedVersion

DATA_HELP = "An .npz of sample inputs, or a folder of them, in place of those stored with the model."
Address = Annotated[
    str, typer.Argument(metavar="MODEL_URI", help="models:/NAME/VERSION, models:/NAME@ALIAS, or NAME.")
]


def register(app: typer.Typer) -> None:
    for command in (models, promote, verify, rebuild, export):
        app.command()(command)


def models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this model.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered versions, with their target, latency and state."""
    from tvmflow.registry.listing import list_versions
    from tvmflow.report import text

    rows = list_versions(name)
    if as_json:
        typer.echo(json.dumps([row.model_dump() for row in rows], indent=2))
        return
    if not rows:
        typer.echo("No compiled model is registered. `tvmflow tune MODEL` makes one.")
        return
    header = ["Name", "Version", "Aliases", "Target", "Latency", "State", "Weights", "Runs here"]
    print_table(text.TextTable(header, [_cells(row) for row in rows]))
    for row in rows:
        if row.missing_files:
            typer.echo(f"{row.model_uri} can't run: {row.missing_files}.")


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

    alias = str(parse_options({"alias": alias}, ()).get("alias", "champion"))
    typer.echo(promote(address, alias, unverified))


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
    from tvmflow.workflows.verify import record_result, verify

    if checked and (measure or data):
        raise InputError("--result records a check that is done, so it takes neither --measure nor --data.")
    result = record_result(address, checked) if checked else verify(address, measure, data)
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
    target: Annotated[str | None, as_for_tune("target")] = None,
    measure: Annotated[str | None, as_for_tune("measure")] = None,
    threads: Annotated[str | None, as_for_tune("threads")] = None,
    time: Annotated[str | None, as_for_tune("time", "Also search for this long. Default: no search.")] = None,
    alias: Annotated[str | None, as_for_tune("alias")] = None,
    axis: Annotated[list[str] | None, as_for_tune("axis", "Other sizes for a dynamic axis.")] = None,
    data: Annotated[str | None, as_for_tune("data", DATA_HELP)] = None,
    store_data: Annotated[bool, typer.Option("--store-data", help=BY_NAME["store_data"].help)] = False,
    as_json: Json = False,
) -> None:
    """Make a new version from a stored model's source, with those of its records that still apply."""
    from tvmflow.workflows.rebuild import rebuild

    options = {"target": target, "measure": measure, "threads": threads, "time": time, "alias": alias}
    inputs = {"axis": axis or None, "data": data, "store_data": store_data or None}
    watch(lambda observer: rebuild(address, options | inputs, observer), as_json)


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

    stored, manifest = export(address, folder, standalone=standalone, runtime=runtime or (), data=data)
    typer.echo(
        f"Exported {stored.uri}, built for {manifest.target_name} ({manifest.architecture}), to {folder}."
    )
    if stored.version and stored.version.state != "verified":
        typer.echo(f"Its state is: {stored.version.state}.")
    if stored.version and stored.version.weights == "seeded":
        typer.echo("Its weights are seeded, not trained.")
    if standalone:
        typer.echo(f"Check it on its machine: make -C {shlex.quote(str(folder))} check")
    else:
        typer.echo(f"Run it: python {shlex.quote(str(folder / EXAMPLE_FILE))}")
