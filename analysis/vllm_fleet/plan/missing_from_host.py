"""What a host must still download for its plan, and how much disk that takes."""

from collections.abc import Iterable

from vllm_fleet.common.hostpaths import BUILD_PROOF, HostPaths
from vllm_fleet.contract.facts import FoundModel
from vllm_fleet.contract.plan import Missing, ModelDownload, SizedServing, SizedStudy
from vllm_fleet.plan.build_questions import BuildQuestions
from vllm_fleet.plan.checkpoints import plan_quantizer
from vllm_fleet.plan.models import found_model, model_folder
from vllm_fleet.sizing.host import GIB
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import SHAREGPT_URL

# Estimates of a build's (download, size on disk) beyond its wheel. PyPI's torch brings CUDA libraries along.
_BUILD_BYTES = {"cpu": (GIB // 2, 3 * GIB), "pypi": (3 * GIB, 7 * GIB)}
_IMAGE_DOWNLOAD_BYTES = 2 * GIB  # It lands in the engine's storage, which may be another disk.
_SHAREGPT_BYTES = 673 * 10**6


def missing_from_host(
    plan: SizedStudy | SizedServing, questions: BuildQuestions, tokenizers: Iterable[str] = ()
) -> Missing:
    """Return what the host lacks. `tokenizers` names the models whose tokenizer is needed, even if they do not run."""
    software = questions.software
    study, facts, installed, paths = software.study, software.facts, software.installed, software.paths
    present = set(installed["present"])
    builds = [build for build in plan["builds"].values() if f"{build['folder']}/{BUILD_PROOF}" not in present]
    urls = [item["url"] for path, item in plan["downloads"].items() if path not in present]
    needed = {name: found_model(name, study, facts) for name in (*plan["models"], *tokenizers)}
    models = [
        _download(name, study, found, paths, whole=name in plan["models"])
        for name, found in needed.items()
        if not found["present"]
    ]

    by_folder = {model["path"]: needed[model["name"]]["download_bytes"] for model in models if model["whole"]}
    download_bytes = sum(by_folder.values())
    download_bytes += _SHAREGPT_BYTES * urls.count(SHAREGPT_URL)
    orders = software.checkpoint_orders
    disk_bytes = download_bytes + sum(needed[order["name"]]["weights_bytes"] for order in orders)
    quantizer = plan_quantizer(study, facts, paths) if orders else None
    if quantizer and f"{quantizer['folder']}/{BUILD_PROOF}" not in present:
        builds.append(quantizer)
    for build in builds:
        if build["image"]:
            download_bytes += _IMAGE_DOWNLOAD_BYTES
        if build["wheel"]:
            download_bytes += build["download_bytes"] + _BUILD_BYTES[build["torch_source"]][0]
            disk_bytes += _BUILD_BYTES[build["torch_source"]][1]

    return {
        "questions": list(questions.unanswered.values()),
        "builds": [build["name"] for build in builds],
        "models": models,
        "checkpoints": orders,
        "quantizer": quantizer,
        "download_bytes": download_bytes,
        "disk_bytes": disk_bytes,
        "architecture": facts["architecture"],
        "glibc": facts["glibc"],
    }


def _download(name: str, study: Study, found: FoundModel, paths: HostPaths, whole: bool) -> ModelDownload:
    return {
        "name": name,
        "id": study.models[name].id,
        "revision": found["revision"],
        "path": model_folder(name, study, paths),
        "files": found["files"] if whole else found["tokenizer_files"],
        "checksums": found["checksums"],
        "whole": whole,
    }
