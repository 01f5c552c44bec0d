"""The steps from format 1 to format 2 for a host's state and a search's journal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vllm_fleet.common.files import read_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import NEEDRESTART_RULE, HostPaths, subset_marker
from vllm_fleet.common.local_model_revision import sampled_revision
from vllm_fleet.common.secrets import reveal_variables, reveal_words
from vllm_fleet.contract.host_secrets import NO_SERVER_SECRETS, ServerSecrets
from vllm_fleet.contract.plan import LaunchedPlan, PlannedPoint, StudyPlan
from vllm_fleet.contract.prompt_subsets import RequestsRecipe
from vllm_fleet.contract.rollout_and_status import DEFAULT_PACE, DEFAULT_STALL_SECONDS
from vllm_fleet.contract.run_record import OpenRecord
from vllm_fleet.kinds.online import ONLINE
from vllm_fleet.run_identity import describe_run
from vllm_fleet.upstream.bench_arguments import DATASET_PATH, TOKENIZER
from vllm_fleet.upstream.flags import TRUST_REMOTE_CODE, flag_value


def active_study(document: dict[str, Any], path: Path) -> dict[str, Any]:
    return {"pace": DEFAULT_PACE, **document}


def served_server(document: dict[str, Any], path: Path) -> dict[str, Any]:
    defaults = {"kind": ONLINE.name, "probe": ONLINE.probe, "stall": DEFAULT_STALL_SECONDS}
    server: dict[str, Any] = {**defaults, "hidden": [], "other_keys": {}, "description": None, **document}
    if server["description"]:
        server["description"] = {"tuned": {}, **server["description"]}
    return server


def manifest(document: dict[str, Any], path: Path) -> dict[str, Any]:
    manifest = {**document, "outside": [str(NEEDRESTART_RULE)] if document["needrestart_rule"] else []}
    del manifest["needrestart_rule"]
    return manifest


def journal(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Its names match no round of today's. Each round is launched once more, and finds its runs by their identity."""
    return {"rounds": document}


def launched_plan(document: dict[str, Any], path: Path) -> dict[str, Any]:
    plan = {"shapes": {}, "expected": None, "clear_misses": [], "url_version": None, "set_aside": [], **document}
    of_builds: dict[str, Any] = {"wheel_sha256": None, "compiler": None, "extras": [], "wheel_candidates": []}
    plan["builds"] = {name: {**of_builds, **build} for name, build in plan["builds"].items()}
    plan["servers"] = {name: {**server, "file_hashes": {}} for name, server in plan["servers"].items()}
    plan["skipped"] = [{"build": None, "variant": None, **server} for server in plan["skipped"]]
    keys = plan.get("identities") or [_run_key(plan, index, repeat) for index, repeat in plan["order"]]
    plan["run_keys"] = [key and {"concealed_hash": None, **key} for key in keys]
    plan["weight_hashes"] = {}
    plan["os_packages"] = []
    plan["collected"] = []
    plan["together"] = []
    plan["whole_revisions"] = {}
    plan["fingerprint"] = ""  # Unknown, because format 1 hashed the variables in another way.
    plan["paths"] = HostPaths(plan["paths"]["root"]).names()
    return {name: value for name, value in plan.items() if name in LaunchedPlan.__annotations__}


def whole_revisions(plan: StudyPlan, last_launched: LaunchedPlan | None) -> dict[str, str]:
    """Return the revisions that the study's records of format 1, which hashed only a sample, are taken to have had.

    Each comes from the first plan that knows it, and every launch hands it on, so that later weights make new runs.
    """
    revisions = {}
    for model in plan["models"].values():
        if (sampled := sampled_revision(model["revision"])) != model["revision"]:
            revisions[f"{model['id']}@{sampled}"] = model["revision"]
    return revisions | (last_launched["whole_revisions"] if last_launched else {})


def complete_records(
    records: Sequence[OpenRecord],
    revisions: Mapping[str, str],
    plan: StudyPlan,
    secrets: Mapping[str, ServerSecrets],
    concealed_hashes: Mapping[str, str],
) -> list[OpenRecord]:
    """Return the records with those parts of a run's identity that format 1 did not store, where they are today's.

    Its fingerprints hashed the concealed values, and its keys `restart` and the client's packages. So a hash that
    today's values give again proves them equal. A run with no such proof matches no planned one.
    """
    client = digest(plan["builds"][plan["client_build"]]["installed"])
    old = [record for record in records if "restart" not in record["server"]]
    keys = {record["key"] for record in old if _has_todays_key(record, plan, client, secrets)}
    servers = {}
    for point in plan["points"]:
        if (name := point["server"]) in concealed_hashes:
            server = describe_run(plan, point, 1, None, concealed_hashes[name])["server"]
            servers[_fingerprint(plan, name, secrets[name])] = server
    completed = []
    for stored in records:
        record = stored.copy()
        server = record["server"] = stored["server"].copy()
        if "restart" not in server and (today := servers.get(server["fingerprint"])):
            # Today's rule may conceal more of these.
            server.update({"settings": today["settings"], "argv": today["argv"], "env": today["env"]})
            server["concealed_hash"] = today["concealed_hash"]
        if record["key"] in keys:
            server.setdefault("restart", plan["restart"])
            record["client"] = {"contents_hash": client, **record["client"]}
        model = record["model"]
        if revision := revisions.get(f"{model['id']}@{model['revision']}"):
            record["model"] = {**model, "revision": revision}
        completed.append(record)
    return completed


def _has_todays_key(record: OpenRecord, plan: StudyPlan, client: str, secrets: Mapping[str, ServerSecrets]) -> bool:
    """Whether format 1 would give the run the key that it has, with this plan's `restart` and client."""
    for point in plan["points"]:
        name = point["server"]
        planned = (point["load"], point["workload"]["name"], plan["servers"][name]["model"])
        if planned != (record["load"], record["workload"]["name"], record["model"]["name"]):
            continue
        own = secrets.get(name, NO_SERVER_SECRETS)
        # The stored fingerprint of a server behind a URL also hashes its version, and that in the key does not.
        fingerprint = record["server"]["fingerprint"] if record["build"]["name"] else _fingerprint(plan, name, own)
        former = _former_point(record, point, plan, own)
        sha256 = record["workload"]["subset_sha256"] if point["subset"] else None
        if record["key"] == digest([fingerprint, client, former, sha256, plan["restart"], record["repeat"]]):
            return True
    return False


def _former_point(record: OpenRecord, point: PlannedPoint, plan: StudyPlan, secrets: ServerSecrets) -> PlannedPoint:
    """Return today's point as format 1 planned it: with the record's server name, paths, port and spellings."""
    name = record["server"]["name"]
    former: PlannedPoint = {**point, "server": name, "unit": name}
    if (sent := record["client"]["argv"]) and point["argv"] and "warmup_argv" in point:
        # The record's command also has what the agent added, so only its beginning and its subset are taken.
        start = sent[: _client_words(sent)]
        path = flag_value(sent, DATASET_PATH)
        rest = point["argv"][_client_words(point["argv"]) :]
        former["argv"] = start + [path if word == point["subset"] else word for word in rest]
        former["subset"] = path or None
        if warmup := point["warmup_argv"]:
            warmup = former["warmup_argv"] = start + warmup[_client_words(warmup) :]
            for subset in plan["subsets"]:
                if subset["path"] == point["subset"] and (sizing := subset.get("sizing")) and sizing["form"] == "bare":
                    length = _bare_warmup_tokens(record, subset["requests"])
                    warmup[warmup.index("--random-input-len") + 1] = str(length)
    elif point["argv"] and (argv := record["server"]["argv"]):
        former["unit"] = f"{name}-{digest({'server': name, 'workload': point['workload'], 'load': point['load']})}"
        if "--entrypoint=vllm" in argv:
            argv = ["vllm", *argv[argv.index("--entrypoint=vllm") + 2 :]]
        former["argv"] = reveal_words(argv, secrets["words"])
    return former


def _client_words(argv: list[str]) -> int:
    """Return how many of a client's first words name its server and tokenizer."""
    return argv.index(TOKENIZER) + 2 + (TRUST_REMOTE_CODE in argv)


def _bare_warmup_tokens(record: OpenRecord, recipe: RequestsRecipe) -> int:
    """Return the length of format 1's warm-up prompts, which for bare prompts did not follow the measured ones."""
    tokens = sum(recipe["token_range"] or (4, 1024)) // 2
    if settings := record["server"]["settings"]:
        beside_prompt = ONLINE.context_tokens(record["workload"]["dataset"], 0, min(recipe["output_tokens"], 16))
        tokens = min(tokens, settings["max_model_len"] - beside_prompt)
    return max(tokens, 4)


def _run_key(plan: Mapping[str, Any], index: int, repeat: int) -> dict[str, Any] | None:
    """Return a run's key as version 0.1.0 made it, which stored none in its plan and concealed nothing."""
    point = plan["points"][index]
    sha256 = None
    if point["subset"]:
        sha256 = read_json(subset_marker(point["subset"]), {}).get("sha256")
        if not sha256:
            return None
    fingerprint = _fingerprint(plan, point["server"], NO_SERVER_SECRETS)
    client = digest(plan["builds"][plan["client_build"]]["installed"])
    key = digest([fingerprint, client, point, sha256, plan["restart"], repeat])
    return {"key": key, "fingerprint": fingerprint, "subset_sha256": sha256}


def _fingerprint(plan: Mapping[str, Any], name: str, secrets: ServerSecrets) -> str:
    """Return a server's fingerprint as format 1 made it."""
    server = plan["servers"][name]
    hardware = ("cpu", "architecture", "features", "physical_cores", "logical_cpus", "numa_nodes")
    build = dict.fromkeys(("name", "version", "source", "sha256", "image", "python", "packages"))
    model = {key: plan["models"][server["model"]][key] for key in ("name", "id", "family", "precision", "revision")}
    command = [server["url"], None, None, None]
    if server["build"]:
        planned = plan["builds"][server["build"]]
        build = {key: planned.get(key) for key in build} | planned["installed"]
        model["revision"] = sampled_revision(model["revision"])
        argv = reveal_words(server["argv"], secrets["words"])
        command = [server["url"], argv, reveal_variables(server["env"], secrets["variables"]), server["client_cpus"]]
    else:
        model["revision"] = None
    return digest([[plan["host"][key] for key in hardware], build, model, command])
