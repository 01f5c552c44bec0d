"""For a closed network: the controller downloads what a host lacks, once for all hosts, and lists what to copy."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from vllm_fleet.common.downloads import fetch
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import model_marker
from vllm_fleet.common.secrets import hide
from vllm_fleet.contract.action_results import Work
from vllm_fleet.contract.facts import AbsentModel, FoundModel, ModelQuery
from vllm_fleet.contract.plan import BuildPlan, Download, Missing, ModelDownload, Upload
from vllm_fleet.control.airgap.wheelhouse import Wheelhouse
from vllm_fleet.control.provision.secrets import download_secrets
from vllm_fleet.hub import model_files
from vllm_fleet.hub.client import Hub
from vllm_fleet.hub.download import fetch_model, is_downloaded
from vllm_fleet.study.controller_cache import cache_folder, locked
from vllm_fleet.study.schema import Study

_Warn = Callable[[str], None]


def look_up_models(
    study: Study, queries: list[ModelQuery], found: dict[str, FoundModel | AbsentModel]
) -> dict[str, FoundModel | AbsentModel]:
    """Ask the hub about the models that the host does not have."""
    secrets = download_secrets(study)
    os.environ.update(secrets["download_env"])  # Each Ansible task has a process of its own.
    absent: list[ModelQuery] = []
    for query in queries:
        if found[query["name"]]["error"] and not query["id"].startswith("/"):
            folder = _model_folder(study, query["path"])
            absent.append({**query, "path": str(folder)})
    answers = model_files.facts_of_models(absent, Hub(secrets["hf_token"]))
    for answer in answers.values():
        if answer["error"] is None and answer["present"]:  # Here, but not on the host.
            answer["present"] = False
            answer["download_bytes"] = answer["weights_bytes"]
    return found | answers


def look_up_for_a_new_host(study: Study, queries: list[ModelQuery]) -> dict[str, FoundModel | AbsentModel]:
    """Looks up the models of a host that is not rented yet. A folder of the host's is read here, by its path."""
    folders = [query for query in queries if query["id"].startswith("/")]
    lacking: AbsentModel = {"error": {"kind": "missing", "detail": "the host is new"}}
    found: dict[str, FoundModel | AbsentModel] = dict.fromkeys((query["name"] for query in queries), lacking)
    return look_up_models(study, queries, found | model_files.facts_of_models(folders, None))


def relay(study: Study, work: Work, lacking: list[str], warn: _Warn) -> list[Upload]:
    """Downloads the wheels, datasets, vocabularies and models among these paths of a host. Returns what to copy."""
    plan = work["plan"]
    missing = work["missing"]
    builds = [
        each for each in (*plan["builds"].values(), missing["quantizer"]) if each and each["wheelhouse"] in lacking
    ]
    files = [item for path, item in plan["downloads"].items() if path in lacking]
    vocabularies = {model["vocabulary"] for model in plan["models"].values()}
    models = [model for model in missing["models"] if model["path"] in lacking]
    if not (builds or files or models):
        return []
    secrets = download_secrets(study)
    os.environ.update(secrets["download_env"])
    try:
        return [
            *_wheels(study, builds, missing, warn),
            *_files(study, files, vocabularies),
            *_models(study, models, secrets["hf_token"]),
        ]
    except FleetError as error:
        raise FleetError(hide(f"On the controller: {error}", secrets["hidden"])) from None


def _wheels(study: Study, builds: list[BuildPlan], missing: Missing, warn: _Warn) -> Iterator[Upload]:
    for build in builds:
        assert build["wheelhouse"] and missing["glibc"], "preflight refuses a wheel for a host without glibc"
        sourced: BuildPlan = {**build, "wheel_candidates": [_revealed(study, url) for url in build["wheel_candidates"]]}
        with locked(cache_folder(study) / "wheels") as folder:
            wheelhouse = Wheelhouse(folder, sourced, missing["architecture"], missing["glibc"])
            archive = wheelhouse.archive()
        for warning in wheelhouse.warnings:
            warn(warning)
        yield {"src": str(archive), "dest": build["wheelhouse"]}


def _files(study: Study, downloads: list[Download], vocabularies: set[str | None]) -> Iterator[Upload]:
    """Downloads vocabularies, which servers read, and datasets, which are private."""
    for item in downloads:
        url = _revealed(study, item["url"])
        with locked(cache_folder(study) / "files" / digest([url, item["sha256"]])) as folder:
            if not (kept := folder / Path(item["path"]).name).exists():
                fetch(url, kept, item["sha256"])
        yield {"src": str(kept), "dest": item["path"], "mode": "0644" if item["path"] in vocabularies else "0600"}


def _models(study: Study, models: list[ModelDownload], token: str | None) -> Iterator[Upload]:
    for model in models:
        with locked(_model_folder(study, model["path"])) as folder:
            if not is_downloaded(model, folder):
                fetch_model(model, str(folder), token)
        for name in model["files"]:
            yield {"src": str(folder / name), "dest": f"{model['path']}/{name}"}
        if model["whole"]:  # The marker goes last, because it says that the copy is whole.
            yield {"src": str(model_marker(folder)), "dest": str(model_marker(model["path"]))}


def _revealed(study: Study, url: str) -> str:
    return download_secrets(study).get("urls", {}).get(url, url)


def _model_folder(study: Study, on_host: str) -> Path:
    return cache_folder(study) / "models" / Path(on_host).name
