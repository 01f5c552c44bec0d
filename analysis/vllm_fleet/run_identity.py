"""A run's identity, which says when a stored run is the one that a study plans.

A planned run is first described as its record would describe it, so one function serves both. The identity is never
stored. A run's `key` is only the name that it got at its first attempt.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from vllm_fleet.common.hashing import digest, slow_digest
from vllm_fleet.common.secrets import reveal_words
from vllm_fleet.contract.host_secrets import ServerSecrets
from vllm_fleet.contract.plan import OwnServer, PlannedPoint, ServerAtUrl, StudyPlan
from vllm_fleet.contract.run_record import BuildRecord, ModelRecord, RunDescription, ServerRecord
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ClientKind
from vllm_fleet.upstream import flags

_HARDWARE = ("cpu", "architecture", "features", "physical_cores", "logical_cpus", "numa_nodes")
# These say where files are kept, and how long a start may take.
_NO_SETTINGS = (
    "HOME",
    "VLLM_CACHE_ROOT",
    "TORCHINDUCTOR_CACHE_DIR",
    "TIKTOKEN_ENCODINGS_BASE",
    "VLLM_ENGINE_READY_TIMEOUT_S",
)


@dataclass(frozen=True)
class ServerIdentity:
    """What was measured. Runs are repeats only if this is equal."""

    hardware: Mapping[str, object]
    build: Mapping[str, object]
    model: Mapping[str, object]
    settings: Mapping[str, object]
    variant: str
    restart: str | None


@dataclass(frozen=True)
class RunIdentity:
    """A planned run is done if a sound record has its identity.

    The names of the build, model, variant and workload count, because reports group by them, and because two names
    for the same settings are measured apart.
    """

    server: ServerIdentity
    workload: Mapping[str, object]
    client: Mapping[str, object] | None
    load: tuple[str, float, int]
    repeat: int


def run_identity(run: RunDescription) -> RunIdentity:
    """Return the identity of a stored record, or of a planned run as `describe_run` gives it."""
    hardware = {name: value for name, value in run["host"].items() if name in _HARDWARE}
    server = run["server"]
    restart = server.get("restart")
    load = run["load"]
    client = None
    if run["client"]["argv"]:
        client = {"version": run["client"]["version"], "contents": run["client"].get("contents_hash")}
    # A key that a later release adds is absent from older records, which is the same as unused.
    workload = {name: value for name, value in run["workload"].items() if value}
    if "slice" in run:
        workload["slice"] = (run["slice"]["number"], run["slice"]["drawn_from"])
    if "replay" in load:
        workload["replay"] = load["replay"]
    return RunIdentity(
        ServerIdentity(hardware, _build_contents(run), run["model"], _settings(run), server["variant"], restart),
        workload,
        client,
        (load["shape"], float(load["value"]), load["prompts"]),
        run["repeat"],
    )


def short_hash(identity: RunIdentity | ServerIdentity) -> str:
    return digest(asdict(identity))


def describe_run(
    plan: StudyPlan, point: PlannedPoint, repeat: int, subset_sha256: str | None, concealed_hash: str | None
) -> RunDescription:
    """Return the parts of a run's record that its plan decides. The server's `fingerprint` is left empty."""
    server = plan["servers"][point["server"]]
    unit = plan["units"].get(point["unit"])
    client_build = plan["builds"][plan["client_build"]]
    has_client = isinstance(KINDS[point["workload"]["kind"]], ClientKind)
    described: RunDescription = {
        "host": plan["host"].copy(),
        "build": _describe_build(plan, server),
        "model": _describe_model(plan, server),
        "server": {
            "name": server["name"],
            "variant": server["variant"],
            "url": server["url"],
            "settings": server["settings"],
            "concealed_hash": concealed_hash,
            "file_hashes": server["file_hashes"],
            "reasons": server["reasons"],
            "argv": unit["argv"] if unit else None,
            "env": unit["env"] if unit else None,
            "restart": plan["restart"],
            "fingerprint": "",
            "start_id": None,
        },
        "client": {
            "build": client_build["name"],
            "version": client_build["version"],
            "contents_hash": digest(client_build["installed"]),
            "host": plan["client_host"],
            "argv": point["argv"] if has_client else None,
            "cpus": server["client_cpus"],
            "mode": None,
        },
        "workload": {"subset_sha256": subset_sha256, **point["workload"]},
        "load": point["load"],
        "repeat": repeat,
    }
    if "slice" in point:
        described["slice"] = point["slice"]
    return described


def hash_concealed(plan: StudyPlan, secrets: Mapping[str, ServerSecrets]) -> dict[str, str]:
    """Return a hash of the concealed values of each server that has any, because they may be settings too."""
    hashes = {}
    for name, own in secrets.items():
        server = plan["servers"].get(name)
        if server and server["settings"]:
            words = reveal_words(flags.engine_flags(server["settings"]), own["words"])
            values = json.dumps([flags.normal_form(words), own["variables"]], sort_keys=True)
            hashes[name] = slow_digest(values, plan["study"])
    return hashes


def _describe_build(plan: StudyPlan, server: OwnServer | ServerAtUrl) -> BuildRecord:
    if server["build"] is None:
        return {
            "name": None,
            "version": plan["url_version"],
            "source": None,
            "sha256": None,
            "image": None,
            "python": None,
            "packages": None,
        }
    build = plan["builds"][server["build"]]
    return {
        "name": build["name"],
        "version": build["version"],
        "source": build["source"],
        "sha256": build["wheel_sha256"] or build["sha256"],
        "image": build["image"],
        "python": build["installed"]["python"],
        "packages": build["installed"]["packages"],
    }


def _describe_model(plan: StudyPlan, server: OwnServer | ServerAtUrl) -> ModelRecord:
    model = plan["models"][server["model"]]
    described: ModelRecord = {
        "name": model["name"],
        "id": model["id"],
        "family": model["family"],
        "precision": model["precision"],
        # Of somebody else's server we know only the revision of our own copy of the tokenizer.
        "revision": model["revision"] if server["build"] else None,
    }
    if quantized := model.get("quantized"):
        described["quantized"] = quantized
    return described


def _build_contents(run: RunDescription) -> dict[str, object]:
    build = run["build"]
    argv = run["server"]["argv"]
    contents: dict[str, object] = {**build, "image": None}  # An image's `sha256` says more than its name.
    if argv and (build["image"] or not build["sha256"]):
        # This is the container engine, or a program in a venv of the user's. Two such venvs can list the same
        # versions and hold other code, so there the path is all that tells them apart.
        contents["program"] = argv[0]
    return contents


def _settings(run: RunDescription) -> dict[str, object]:
    """Return what vLLM was given, so that a setting which adds no flag or variable changes nothing."""
    server = run["server"]
    if not server["settings"]:
        return {"url": server["url"], "served_name": flags.flag_value(run["client"]["argv"] or [], flags.MODEL)}
    return {
        "flags": flags.normal_form(flags.engine_flags(server["settings"])),
        "environment": _environment(server, in_container=bool(run["build"]["image"])),
        "files": server.get("file_hashes", {}),
        "concealed": server.get("concealed_hash"),
        "client_cpus": run["client"]["cpus"],
    }


def _environment(server: ServerRecord, in_container: bool) -> dict[str, str]:
    assert server["argv"] and server["settings"]
    variables = dict(server["env"] or {})
    if in_container:
        for word in server["argv"]:
            name, equals, value = word.removeprefix("--env=").partition("=")
            if word.startswith("--env=") and equals:
                variables[name] = value
    else:
        venv = server["argv"][0].removesuffix("bin/vllm")
        variables = {name: value.replace(venv, "<venv>/") for name, value in variables.items()}
    for name in _NO_SETTINGS:
        if name not in server["settings"]["extra_env"]:
            variables.pop(name, None)
    return variables
