"""Gives each planned run its key: that of the stored run with its identity, or a new one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vllm_fleet.common.files import read_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import model_marker, subset_marker
from vllm_fleet.contract.plan import ModelPlan, RunKey, StudyPlan
from vllm_fleet.contract.run_record import OpenRecord, RunDescription
from vllm_fleet.run_identity import RunIdentity, describe_run, run_identity, short_hash


class StoredRuns:
    """A study's records, oldest first, as planned runs look them up."""

    def __init__(self, records: Sequence[OpenRecord]) -> None:
        self._count = len(records)
        self._keys = {record["key"] for record in records}
        self._fingerprints: dict[str, str] = {}
        self._latest: dict[str, OpenRecord] = {}
        for record in records:
            identity = run_identity(record)
            self._fingerprints[short_hash(identity.server)] = record["server"]["fingerprint"]
            self._latest[_at_any_version(identity)] = record

    def key_for(self, run: RunDescription) -> RunKey:
        identity = run_identity(run)
        server = short_hash(identity.server)
        # Reports take runs for repeats by their fingerprint, so a server keeps the one that it has.
        fingerprint = self._fingerprints.get(server, server)
        stored = self._latest.get(_at_any_version(identity))
        key = short_hash(identity)
        if stored and run_identity(stored) == identity and stored["server"]["fingerprint"] == fingerprint:
            key = stored["key"]
        elif key in self._keys:
            key = digest([key, self._count])
        return {
            "key": key,
            "fingerprint": fingerprint,
            "subset_sha256": run["workload"]["subset_sha256"],
            "concealed_hash": run["server"]["concealed_hash"],
        }


def run_keys(plan: StudyPlan, concealed_hashes: Mapping[str, str], stored: StoredRuns) -> list[RunKey | None]:
    """Return one for each item of the plan's `order`, or None where its model or subset is not on the host."""
    checksums = _subset_checksums(plan)
    keys: list[RunKey | None] = []
    for index, repeat in plan["order"]:
        point = plan["points"][index]
        server = plan["servers"][point["server"]]
        sha256 = checksums.get(point["subset"] or "")
        if _is_on_host(plan["models"][server["model"]]) and (sha256 or not point["subset"]):
            keys.append(stored.key_for(describe_run(plan, point, repeat, sha256, concealed_hashes.get(server["name"]))))
        else:
            keys.append(None)
    return keys


def _at_any_version(identity: RunIdentity) -> str:
    """Hash an identity without the version of a server behind a URL, so that only its latest version has runs.

    A server that was rolled back is then measured again, and the latest runs are those of what runs now.
    """
    if identity.server.build["name"] is None:
        identity = replace(identity, server=replace(identity.server, build={}))
    return short_hash(identity)


def _subset_checksums(plan: StudyPlan) -> dict[str, str]:
    checksums = {}
    for subset in plan["subsets"]:
        info = read_json(subset_marker(subset["path"]))
        # A plan that was made before its requests were counted is only a guess.
        if info and subset.get("sizing", True):
            checksums[subset["path"]] = info["sha256"]
    return checksums


def _is_on_host(model: ModelPlan) -> bool:
    if "quantized" in model and not model["quantized"]:
        return False
    has_files = model["local"] or model_marker(model["path"]).exists()
    return has_files and (not model["vocabulary"] or Path(model["vocabulary"]).exists())
