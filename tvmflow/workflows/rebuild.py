"""`tvmflow rebuild`: a new version from a stored model's own source and records."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tvmflow.config.merge import settings_from
from tvmflow.config.settings import Settings
from tvmflow.domain.failure import Fault
from tvmflow.domain.jobs import DescribeTarget
from tvmflow.domain.provenance import Provenance
from tvmflow.domain.summary import Summary
from tvmflow.errors import InputError
from tvmflow.execution.executor import Executor
from tvmflow.execution.faults import result_of
from tvmflow.execution.local.pool import LocalExecutor
from tvmflow.execution.temporary import temporary_folder
from tvmflow.registry import flavor, model_versions, tags
from tvmflow.registry.download import fetched, locate
from tvmflow.registry.stored_source import source_options
from tvmflow.runtime.manifest import PROVENANCE_FILE
from tvmflow.tracking.store import reaching_store
from tvmflow.workflows.objects import ModelUri, address_of, as_files
from tvmflow.workflows.observer import Observer
from tvmflow.workflows.progress import python_observer
from tvmflow.workflows.tune import run_tuning

Target = str | Mapping[str, object]


def rebuild(
    model_uri: ModelUri, target: Target | Sequence[Target] | None = None, **options: object
) -> Summary | list[Summary]:
    """Make a new version from a stored model's source. Without `time` or `trials` there is no search.

    It takes the options of `tune`. A list of targets gives a list of summaries, one for each run.
    """
    is_list = isinstance(target, list | tuple)
    targets = list(target) if isinstance(target, list | tuple) else [target]
    with as_files(options) as given:
        summaries = list(rebuild_for(address_of(model_uri), targets, given, python_observer()))
    return summaries if is_list else summaries[0]


def rebuild_for(
    address: str, targets: Sequence[object], options: Mapping[str, object], observer: Observer
) -> Iterator[Summary]:
    """Run `tune` on the stored source, once for each target."""
    given = {name: value for name, value in options.items() if value is not None}
    observer.preparing("Fetching the model")
    stored = locate(address)
    with (
        fetched(stored, PROVENANCE_FILE, flavor.SOURCE, flavor.RECORDS) as folder,
        temporary_folder() as temporary,
    ):
        provenance = flavor.read_provenance(folder)
        if provenance.source is None:
            raise InputError(
                f"{stored.uri} was built by its author's own script, so it holds no source. "
                "Run that script for the new target."
            )
        name = stored.version.name if stored.version else provenance.name
        source = source_options(provenance, folder, temporary, str(given.get("data", "")))
        common = source | _defaults(provenance, folder, given) | {"name": name} | given
        for settings in _settings_of_each(common, targets):
            summary = run_tuning(settings, observer, origin=provenance)
            if summary.model_uri and (version := locate(summary.model_uri).version):
                with reaching_store() as client:
                    model_versions.set_tags(client, version, {tags.REBUILT_FROM: stored.uri})
            yield summary


def _settings_of_each(common: Mapping[str, object], targets: Sequence[object]) -> list[Settings]:
    """Every target is checked before any is built. An alias names one version, so it goes to the first."""
    if not targets:
        raise InputError("The list of targets is empty. Name one or more.")
    first = settings_from({**common, "target": targets[0]})
    if len(targets) == 1:
        return [first]
    others = {**common, "alias": None, "fail_if_slower": None}
    each = [first, *(settings_from({**others, "target": target}) for target in targets[1:])]
    distinct = [one for number, one in enumerate(each) if all(one.target != x.target for x in each[:number])]
    with LocalExecutor(workers=1) as executor:
        return [_where_it_runs(executor, one, may_only_compile="measure" not in common) for one in distinct]


def _where_it_runs(executor: Executor, settings: Settings, may_only_compile: bool) -> Settings:
    job = DescribeTarget(target=settings.target, threads=settings.threads, measure="none")
    result_of(executor.run(job), "Reading the target")
    if settings.measure != "local":
        return settings
    here = executor.run(dataclasses.replace(job, measure="local"))
    needs_check = settings.alias or settings.fail_if_slower is not None
    if isinstance(here, Fault) and here.exit_status and may_only_compile and not needs_check:
        return settings.changed(measure="none")
    result_of(here, "Reading the target")
    return settings


def _defaults(provenance: Provenance, folder: Path, given: Mapping[str, object]) -> dict[str, object]:
    defaults: dict[str, object] = {}
    if provenance.library.kernels_with_record:
        defaults["records"] = str(folder / flavor.RECORDS)
    if not given.keys() & {"time", "trials"}:
        defaults["trials"] = 0
    return defaults
