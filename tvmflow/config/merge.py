"""From what the user gave, in all places, to the settings in force."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvmflow.config.device_address import is_remote
from tvmflow.config.machine import default_threads
from tvmflow.config.options import OPTIONS, parse_options
from tvmflow.config.project import project_file, read_options
from tvmflow.config.settings import Settings
from tvmflow.domain.plan import EVOLUTIONARY
from tvmflow.errors import InputError


def settings_from(given: Mapping[str, object], folders: Sequence[Path] = ()) -> Settings:
    """Options given directly win over --config, which wins over the project's file.

    Relative paths are looked for in the working folder, then in `folders`.
    """
    direct = parse_options(given, [Path.cwd(), *folders])
    config = direct.pop("config", None)
    options = over(read_options(Path(str(config))) if config else {}, direct)
    if "model" not in options:
        raise InputError("Name a model to tune, as in `tvmflow tune yolov11n` or `tvmflow tune model.onnx`.")
    if file := project_file(Path(options["model"])):
        project = read_options(file)
        if "model" not in project:
            raise InputError(f"{file} names no model. Add a line such as `model: model.onnx`.")
        options = over(project, options) | {"model": project["model"]}
    _refuse_contradictions(options)
    return Settings.model_validate(_dependent_defaults(options) | options)


def over(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    """Each shape, axis, argument and tag stands by itself."""
    names = (option.name for option in OPTIONS if option.is_repeatable)
    return weaker | stronger | {name: weaker.get(name, {}) | stronger.get(name, {}) for name in names}


def _dependent_defaults(options: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "threads": None if is_remote(options.get("measure", "")) else default_threads()
    }
    if "trials" in options:
        defaults["time"] = None
    if options.get("space") == "stock":
        defaults |= {"reuse": False, "strategy": EVOLUTIONARY}
    if "records" in options:
        defaults["reuse"] = False
        if not options.keys() & {"time", "trials", "task_trials"}:
            defaults |= {"time": None, "trials": 0}
    return defaults


def _refuse_contradictions(options: dict[str, Any]) -> None:
    if "records" in options and options.get("reuse"):
        raise InputError("--records uses only the records that it names, so it can't go with --reuse.")
    if "nodes" in options and options.get("executor") != "ray":
        raise InputError("--nodes counts the nodes of a cluster, so it needs --executor ray.")
    for name, flag in (("max_error", "--max-error"), ("error", "--error")):
        if name in options and options.get("precision", "model") == "model":
            raise InputError(
                f"{flag} is about what lower precision costs, so it needs --precision, such as auto."
            )
    if "alias" in options and not options.get("register", True) and "fail_if_slower" not in options:
        raise InputError("--alias needs a registered version, so it can't go with --no-register.")
    for name, flag in (("alias", "--alias"), ("fail_if_slower", "--fail-if-slower")):
        if name in options and options.get("measure") == "none":
            raise InputError(f"{flag} needs a verified and timed model, so it can't go with --measure none.")
