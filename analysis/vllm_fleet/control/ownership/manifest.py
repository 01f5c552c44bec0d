"""Reads a root's manifest, works one out for a root that has none, and adds what a plan will make."""

import json
import re
from dataclasses import asdict, make_dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import cast, get_type_hints

from pydantic import TypeAdapter

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.hostpaths import (
    AGENT_UNIT,
    NEEDRESTART_RULE,
    WATCHDOG_UNIT,
    HostPaths,
    measured_unit,
    model_marker,
    served_unit,
)
from vllm_fleet.contract.action_results import Work
from vllm_fleet.contract.checkpoints import QUANTIZER
from vllm_fleet.contract.formats import FORMAT_VERSION, MANIFEST_FORMAT
from vllm_fleet.contract.manifest import Manifest, PathRole, RootFacts
from vllm_fleet.contract.plan import ServingPlan, StudyPlan
from vllm_fleet.migrations import migrate

_UNIT_NAMES = (AGENT_UNIT, WATCHDOG_UNIT, measured_unit("*"), served_unit("*"))
_BUILD_NAME = re.compile(rf"([0-9][\w.+]*|{QUANTIZER})-[0-9a-f]{{12}}")
# pydantic takes no TypedDict of the standard library, but it does take a dataclass.
_StoredManifest = make_dataclass("Manifest", get_type_hints(Manifest).items())


def parse_manifest(text: str, path: Path) -> Manifest | None:
    """The manifest in this text, or None if it is damaged. Teardown removes what it names, so all of it is checked."""
    try:
        document = migrate(MANIFEST_FORMAT, json.loads(text), path)
        manifest = cast(Manifest, asdict(TypeAdapter(_StoredManifest).validate_python(document)))
    except (ValueError, DamagedFile):
        return None
    if all(map(_is_below_the_root, manifest["paths"])) and all(map(_has_our_name, manifest["outside"])):
        return manifest
    return None


def _is_below_the_root(text: str) -> bool:
    path = Path(text)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _has_our_name(text: str) -> bool:
    return Path(text).is_absolute() and "vllm-fleet" in Path(text).name


def adopt(facts: RootFacts, paths: HostPaths) -> Manifest:
    """A manifest for a root that has none, of what points into it or lies in it with our name or marker."""
    found = [paths.root / entry for entry in facts["entries"]]
    made = {path: role for path, role in _fixed_paths(paths).items() if path in found}
    made |= {path: "build" for path in found if path.parent == paths.builds and _BUILD_NAME.fullmatch(path.name)}
    made |= {path: "model" for path in found if path.parent == paths.models and model_marker(path) in found}
    units = (unit["name"] for unit in facts["units"] if unit["root"] == str(paths.root))
    return {
        "format": MANIFEST_FORMAT,
        "format_version": FORMAT_VERSION,
        "machine": None,
        "name": facts["planned_name"],
        "former_names": [],
        "units": sorted(unit for unit in units if any(fnmatch(unit, pattern) for pattern in _UNIT_NAMES)),
        "accounts": sorted(name for name, home in facts["account_homes"].items() if home == str(paths.home)),
        "paths": _relative(made, paths),
        "outside": [path for path in facts["headed_files"] if path == str(NEEDRESTART_RULE)],
    }


def units_of(plan: StudyPlan | ServingPlan) -> list[str]:
    return [AGENT_UNIT, WATCHDOG_UNIT, *(unit["unit"] for unit in plan["units"].values())] if plan["systemd"] else []


def with_work(manifest: Manifest, work: Work) -> Manifest:
    assert all(map(_has_our_name, work["outside"])), f"no manifest may name {work['outside']}"
    plan = work["plan"]
    paths = HostPaths(plan["paths"]["root"])
    made = _fixed_paths(paths)
    made |= {Path(build["folder"]): "build" for build in plan["builds"].values()}
    # Only what is to be downloaded: a model that is there may be in a folder of the user's.
    made |= {Path(model["path"]): "model" for model in work["missing"]["models"]}
    made |= {Path(order["path"]): "model" for order in work["missing"]["checkpoints"]}
    if quantizer := work["missing"]["quantizer"]:
        made[Path(quantizer["folder"])] = "build"
    accounts = [plan["user"]] if plan["user"] and "account" in work["steps"] else []
    return {
        **manifest,
        "units": sorted({*manifest["units"], *work["units"]}),
        "accounts": sorted({*manifest["accounts"], *accounts}),
        "paths": manifest["paths"] | _relative(made, paths),
        "outside": sorted({*manifest["outside"], *work["outside"]}),
    }


def _fixed_paths(paths: HostPaths) -> dict[Path, PathRole]:
    working = (paths.config, paths.tools, paths.files, paths.subsets, paths.state, paths.home, paths.scratch)
    made: dict[Path, PathRole] = dict.fromkeys([*working, paths.builds_lock], "working")
    made[paths.studies] = "results"
    return made


def _relative(made: dict[Path, PathRole], paths: HostPaths) -> dict[str, PathRole]:
    return {str(path.relative_to(paths.root)): role for path, role in made.items()}
