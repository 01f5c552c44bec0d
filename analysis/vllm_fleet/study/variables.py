"""Merges a host's fleet_ variables with their preset, and checks them as a Study."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from vllm_fleet.common.collection_files import resource
from vllm_fleet.common.errors import FleetError
from vllm_fleet.study.builds import Build
from vllm_fleet.study.schema import Model, Service, Study
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.vllm_ci_suite import read_suite, suite_name
from vllm_fleet.study.workloads import Workload

PREFIX = "fleet_"
DEFAULT = "default"
_CLIENT = "fleet-client"
_LOCATING = ("supervisor", "root", "user", "study", "results_dir", "reconnect_timeout", "status_timeout")
PLACE = tuple(PREFIX + name for name in (*_LOCATING, "preset", "suite", "decided"))
SECTIONS: dict[str, type[BaseModel]] = {
    "models": Model,
    "workloads": Workload,
    "builds": Build,
    "variants": Settings,
    "tuned": Settings,
    "serve": Service,
}
_BUILD_DEFAULTS = {
    "version": "vllm_version",
    "source": "vllm_source",
    "sha256": "vllm_sha256",
    "extras": "vllm_extras",
    "python": "python",
    "interpreter": "interpreter",
    "torch_source": "torch_source",
    "packages": "packages",
    "image": "vllm_image",
}


def load_study(variables: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Study:
    """Check a host's variables, and return its study. `overrides` replace whole variables, for a search's round."""
    given = {name.removeprefix(PREFIX): value for name, value in variables.items() if name.startswith(PREFIX)}
    replacing = _decided(given) | dict(overrides or {})
    values = merge(_base(given | replacing), given) | replacing
    for section in SECTIONS.keys() - {"serve"}:  # There, a name alone is an entry.
        if isinstance(values.get(section), dict):
            values[section] = {name: entry for name, entry in values[section].items() if entry is not None}
    values["variants"] = values.get("variants") or {DEFAULT: {}}
    builds = values.pop("builds", None) or {DEFAULT: {}}
    # Builds inherit from other variables, which are checked first so that an error names the one the user wrote.
    common = _validate({**values, "client_build": None})
    inherited = {key: getattr(common, variable) for key, variable in _BUILD_DEFAULTS.items()}
    if isinstance(builds, dict):
        pinned = "vllm_version" in values
        builds = {name: _inherit(inherited, build, version_is_set=pinned) for name, build in builds.items()}
        if all(isinstance(build, dict) and build["image"] for build in builds.values()):
            builds[_CLIENT] = _inherit(inherited, {"image": None, "client_only": True}, version_is_set=pinned)
    study = _validate({**values, "builds": builds})
    for name, model in study.models.items():
        if model.quantize and not model.family:
            study.models[name] = model.model_copy(update={"family": _family_of_source(study, name)})
    return study


def load_place(variables: Mapping[str, Any], overrides: Mapping[str, Any]) -> Study:
    """Return a study with only the variables that say where it is, on its host and on the controller."""
    given = {name.removeprefix(PREFIX): value for name, value in variables.items()}
    given |= _decided(given) | dict(overrides)
    if given.get("suite"):
        given.setdefault("study", suite_name(str(given["suite"])))
    elif given.get("preset"):
        given.setdefault("study", given["preset"])  # Each names its study after itself.
    return _validate({name: given[name] for name in _LOCATING if name in given})


def load_without_suite(variables: Mapping[str, Any], overrides: Mapping[str, Any]) -> Study:
    """Load a study for a report, which needs only the name of its suite. The file may have moved since."""
    if suite := variables.get("fleet_suite"):
        variables = {"fleet_study": suite_name(str(suite)), **variables, "fleet_suite": None, "fleet_preset": None}
    return load_study(variables, overrides)


def merge(base: Any, changes: Any) -> Any:
    """Return `base` with `changes` merged in. Maps merge key by key, and anything else replaces."""
    if isinstance(base, dict) and isinstance(changes, dict):
        return {**base, **{key: merge(base.get(key), value) for key, value in changes.items()}}
    return changes


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that a misspelt word most likely meant."""
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def _family_of_source(study: Study, name: str) -> str:
    """The family of the entry that a checkpoint is made from. It is written out, as a search measures the one alone."""
    model = study.models[name]
    for other_name, other in study.models.items():
        if not other.quantize and (other.id.rstrip("/"), other.revision) == (model.id.rstrip("/"), model.revision):
            return study.family_of(other_name)
    return name


def _inherit(inherited: dict[str, Any], build: Any, *, version_is_set: bool) -> Any:
    if not isinstance(build, dict):
        return build
    values = {**inherited, **build}
    if {"source", "venv", "client_only"} & build.keys():
        values["image"] = build.get("image")
    if values["image"] or values.get("venv"):
        values["extras"] = build.get("extras", [])  # The common ones are for wheels that we install.
    if {"source", "version"} & build.keys():
        values["sha256"] = build.get("sha256")  # The common checksum is another wheel's.
    in_wheel_name = re.search(r"-(\d+\.\d+\.\d+[\w.]*)[^/]*\.whl", str(values["source"]))
    if in_wheel_name and "version" not in build and ("source" in build or not version_is_set):
        values["version"] = in_wheel_name[1]
    return values


def _decided(given: dict[str, Any]) -> dict[str, Any]:
    """Return the variables in fleet_decided. As plain ones in an inventory file, any group_vars would beat them."""
    decided = given.get("decided")
    return decided if isinstance(decided, dict) else {}


def _base(given: dict[str, Any]) -> dict[str, Any]:
    if not given.get("suite"):
        return _preset(given.get("preset"))
    # Example inventories give every group a preset, and naming a suite is the more deliberate act.
    return read_suite(str(given["suite"])).values


def _preset(name: Any) -> dict[str, Any]:
    if name is None:
        return {}
    presets = {path.stem: path for path in resource("inventory/presets").glob("*.yml")}
    if str(name) not in presets:
        raise FleetError(f"fleet_preset: there is no preset {name!r}. Did you mean {nearest(str(name), presets)}?")
    return {key.removeprefix(PREFIX): value for key, value in yaml.safe_load(presets[name].read_text()).items()}


def _validate(values: dict[str, Any]) -> Study:
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        complaints: dict[str, list[str]] = {}
        for detail in error.errors():
            path = _path(detail, values)
            variable = PREFIX + ".".join(path) + ": " if path else ""
            complaints.setdefault(variable, []).append(_complaint(detail, path))
        lines = [variable + ", or ".join(texts) for variable, texts in complaints.items()]
        raise FleetError("\n".join(line if line.endswith((".", "?")) else line + "." for line in lines)) from None


def _path(detail: ErrorDetails, values: Any) -> list[str]:
    """The error's place in what the user wrote, without the labels that pydantic adds for unions."""
    path = []
    for step in detail["loc"]:
        if isinstance(values, dict) and step in values:
            values = values[step]
            path.append(str(step))
    return [*path, str(detail["loc"][-1])] if detail["type"] == "missing" else path


def _complaint(detail: ErrorDetails, path: list[str]) -> str:
    """Say what is wrong with a value, without quoting it, because it may be a secret."""
    if detail["type"] == "extra_forbidden":
        for section in ("models", "workloads"):
            if path[-1] in SECTIONS[section].model_fields and path[0] not in ("models", "workloads", "builds"):
                return f"this key belongs in an entry of {PREFIX}{section}"
        if len(path) == 1:
            return f"there is no such variable. Did you mean {PREFIX}{nearest(path[0], Study.model_fields)}?"
        owner = SECTIONS[path[0]] if len(path) == 3 else Settings
        return f"there is no such key. Did you mean {nearest(path[-1].removeprefix(PREFIX), owner.model_fields)}?"
    if detail["type"] == "missing":
        return "is required"
    if detail["type"] in ("dict_type", "model_type"):
        return "should be a map of `key: value` lines"
    return detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
