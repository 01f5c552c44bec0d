"""For a closed network: the controller downloads what a host lacks, once for all hosts, and lists what to copy."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vllm_fleet.common.downloads import fetch, fetch_model
from vllm_fleet.common.errors import FleetError, hide
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import MODEL_MARKER
from vllm_fleet.control.host_secrets import secrets_of
from vllm_fleet.control.modules import module_util
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.wheelhouse import Wheelhouse
from vllm_fleet.study.schema import Study


def look_up_models(study: Study, queries: list[dict[str, Any]], found: dict[str, Any]) -> dict[str, Any]:
    """Ask the hub about the models that the host does not have."""
    secrets, models = secrets_of(study), module_util("fleet_models")
    os.environ.update(secrets["download_env"])  # Each Ansible task has a process of its own.
    absent = [
        query | {"path": str(_model_folder(study, query))}
        for query in queries
        if found[query["name"]]["error"] and not query["id"].startswith("/")
    ]
    answers: dict[str, Any] = models.facts_of_models(absent, models.Hub(secrets["hf_token"]))
    for answer in (answer for answer in answers.values() if answer["present"]):
        answer |= {"present": False, "download_bytes": answer["weights_bytes"]}  # Here, but not on the host.
    return found | answers


def relay(remote: Remote, plan: dict[str, Any]) -> dict[str, Any]:
    if not remote.study.closed_network or remote.check_mode:
        return {"uploads": plan["missing"]["uploads"]}
    secrets = secrets_of(remote.study)
    os.environ.update(secrets["download_env"])
    try:
        copies = [*_wheels(remote.study, plan), *_files(remote.study, plan), *_models(remote.study, plan, secrets)]
    except FleetError as error:
        raise FleetError(hide(f"On the controller: {error}", secrets["hidden"])) from None
    return {"uploads": plan["missing"]["uploads"] + [{"src": str(source), "dest": target} for source, target in copies]}


def _wheels(study: Study, plan: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    machine = plan["client_host"] or plan["host"]
    for build in (plan["builds"][name] for name in plan["missing"]["builds"]):
        if build["wheelhouse"]:
            with _locked(_cache(study) / "wheels") as folder:
                archive = Wheelhouse(folder, build, machine["architecture"], machine["glibc"]).archive()
            yield archive, build["wheelhouse"]


def _files(study: Study, plan: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    for item in (plan["downloads"][path] for path in plan["missing"]["files"]):
        with _locked(_cache(study) / "files" / digest([item["url"], item["sha256"]])) as folder:
            if not (kept := folder / Path(item["path"]).name).exists():
                fetch(item["url"], kept, item["sha256"])
        yield kept, item["path"]


def _models(study: Study, plan: dict[str, Any], secrets: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    for name, checksums in plan["missing"]["models"].items():
        model = plan["models"][name] | {"checksums": checksums}
        with _locked(_model_folder(study, model)) as folder:
            if not (folder / MODEL_MARKER).exists():
                fetch_model(model, str(folder), secrets["hf_token"])
        # The marker goes last: it says that the copy is whole.
        yield from ((folder / name, f"{model['path']}/{name}") for name in [*model["files"], MODEL_MARKER])


def _cache(study: Study) -> Path:
    return Path(study.cache_dir).expanduser().absolute()


def _model_folder(study: Study, model: dict[str, Any]) -> Path:
    return _cache(study) / "models" / Path(model["path"]).name


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Hosts are provisioned side by side: the first downloads, and the others find it done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder
    except OSError as error:
        raise FleetError(f"{error}. Check fleet_cache_dir and its disk.") from None
