"""The plan's runs, each with the key that tells whether it has been done."""

import os
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from vllm_fleet.agent.evidence.validity import SOUND
from vllm_fleet.agent.loop.store import FORMAT_VERSION
from vllm_fleet.common.files import read_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import MODEL_MARKER

_HARDWARE = ("cpu", "architecture", "features", "physical_cores", "logical_cpus", "numa_nodes")


@dataclass(frozen=True)
class ScheduledRun:
    key: str
    repeat: int
    point: dict[str, Any]
    server: dict[str, Any]
    fingerprint: str
    subset: dict[str, Any] | None

    @property
    def label(self) -> str:
        load = self.point["load"]
        return f"{self.server['name']}_{self.point['workload']['name']}_{load['shape']}{load['value']:g}_r{self.repeat}"


def subset_marker(path: str) -> Path:
    return Path(path + ".info")


def model_is_present(model: dict[str, Any]) -> bool:
    return bool(model["local"]) or (Path(model["path"]) / MODEL_MARKER).exists()


def describe_build(plan: dict[str, Any], server: dict[str, Any]) -> dict[str, Any]:
    keys = ("name", "version", "source", "sha256", "image")
    if not server["build"]:
        return dict.fromkeys((*keys, "python", "packages"))
    build = plan["builds"][server["build"]]
    return {name: build[name] for name in keys} | dict(build["installed"])


def describe_model(plan: dict[str, Any], server: dict[str, Any]) -> dict[str, Any]:
    model = plan["models"][server["model"]]
    # Of somebody else's server we know only the revision of our own copy of the tokenizer.
    revision = model["revision"] if server["build"] else None
    return {name: model[name] for name in ("name", "id", "family", "precision")} | {"revision": revision}


def scheduled_runs(plan: dict[str, Any]) -> list[ScheduledRun]:
    """In the plan's order, without those whose model, vocabulary or subset could not be prepared."""
    subsets = {subset["path"]: read_json(subset_marker(subset["path"])) for subset in plan["subsets"]}
    fingerprints = {name: _fingerprint(plan, server) for name, server in plan["servers"].items()}
    client = digest(plan["builds"][plan["client_build"]]["installed"])
    runs = []
    for index, repeat in plan["order"]:
        point = plan["points"][index]
        server, subset = plan["servers"][point["server"]], subsets.get(point["subset"])
        model = plan["models"][server["model"]]
        has_vocabulary = not model["vocabulary"] or Path(model["vocabulary"]).exists()
        if model_is_present(model) and has_vocabulary and (subset or not point["subset"]):
            fingerprint = fingerprints[server["name"]]
            key = digest([fingerprint, client, point, subset and subset["sha256"], plan["restart"], repeat])
            runs.append(ScheduledRun(key, repeat, point, server, fingerprint, subset))
    return runs


def unfinished(runs: list[ScheduledRun], records: list[dict[str, Any]]) -> list[ScheduledRun]:
    sound = {record["key"] for record in records if record["status"] in SOUND}
    return [run for run in runs if run.key not in sound]


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def new_record(plan: dict[str, Any], run: ScheduledRun, launch: str, records: list[dict[str, Any]]) -> dict[str, Any]:
    server, unit, client_build = run.server, plan["units"].get(run.point["unit"]), plan["builds"][plan["client_build"]]
    order = max((record["order"] for record in records), default=0) + 1
    return {
        "format": "vllm-fleet-run",
        "format_version": FORMAT_VERSION,
        "study": plan["study"],
        "id": f"{order:04d}_{run.label[:200]}_{launch}",
        "key": run.key,
        "repeat": run.repeat,
        "attempt": sum(record["key"] == run.key for record in records) + 1,
        "launch": launch,
        "order": order,
        "started": now(),
        "finished": None,
        # A reboot in mid-study may bring another kernel than the plan saw.
        "host": plan["host"] | ({"kernel": os.uname().release} if unit else {}),
        "build": describe_build(plan, server),
        "model": describe_model(plan, server),
        "server": {name: server[name] for name in ("name", "variant", "url", "settings", "reasons")}
        | {name: unit and unit[name] for name in ("argv", "env")}
        | {"fingerprint": run.fingerprint, "start_id": None},
        "client": {
            "build": client_build["name"],
            "version": client_build["version"],
            "host": plan["client_host"],
            "argv": run.point["argv"] if run.point["workload"]["kind"] == "serve" else None,
            "cpus": server["client_cpus"],
            "mode": None,
        },
        "workload": {"subset_sha256": run.subset and run.subset["sha256"]} | run.point["workload"],
        "load": run.point["load"],
        "evidence": {},
        "failure": None,
    }


def _fingerprint(plan: dict[str, Any], server: dict[str, Any]) -> str:
    return digest(
        [
            [plan["host"][name] for name in _HARDWARE],
            describe_build(plan, server),
            describe_model(plan, server),
            [server[name] for name in ("url", "argv", "env", "client_cpus")],
        ]
    )
