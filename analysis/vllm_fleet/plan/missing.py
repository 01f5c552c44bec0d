"""What a host still lacks for its plan. This changes as provisioning goes on, so the agent's copy has none of it."""

from typing import Any

from vllm_fleet.sizing.host import GIB
from vllm_fleet.study.workloads import SHAREGPT_URL

# Estimates of a build's (download, size on disk) beyond its wheel. PyPI's torch brings CUDA libraries along.
_BUILD_BYTES = {"cpu": (GIB // 2, 3 * GIB), "pypi": (3 * GIB, 7 * GIB)}
_IMAGE_DOWNLOAD_BYTES = 2 * GIB  # It lands in the engine's storage, which may be another disk.
_SHAREGPT_BYTES = 673 * 10**6
_WRITABLE_BY_FOLDER = {"config": False, "staged": False, "data": False, "home": True, "models": True, "scratch": True}


def missing_from_host(plan: dict[str, Any], facts: dict[str, Any], installed: dict[str, Any]) -> dict[str, Any]:
    present = set(installed["present"])
    builds = [name for name, build in plan["builds"].items() if f"{build['folder']}/build.json" not in present]
    models = [name for name in plan["models"] if not facts["models"][name]["present"]]
    files = [path for path in plan["downloads"] if path not in present]
    download = sum({plan["models"][name]["path"]: facts["models"][name]["download_bytes"] for name in models}.values())
    download += sum(_SHAREGPT_BYTES for path in files if plan["downloads"][path]["url"] == SHAREGPT_URL)
    disk = download
    for build in (plan["builds"][name] for name in builds):
        download += _IMAGE_DOWNLOAD_BYTES if build["image"] else 0
        if build["wheel"]:
            download += build["download_bytes"] + _BUILD_BYTES[build["torch_source"]][0]
            disk += _BUILD_BYTES[build["torch_source"]][1]
    new_account = plan["systemd"] and installed["account"] == "absent"
    return {
        "account": new_account,
        # A new account must come to own the folders that teardown kept.
        "folders": [
            {"path": plan["paths"][name], "writable": writable}
            for name, writable in _WRITABLE_BY_FOLDER.items()
            if new_account or plan["paths"][name] not in present
        ],
        # Their paths hold their checksums.
        "uploads": [upload for upload in plan["uploads"] if upload["dest"] not in present],
        "packages": installed["missing_packages"],
        "builds": builds,
        "models": {name: facts["models"][name]["checksums"] for name in models},
        "files": files,
        "download_bytes": download,
        "disk_bytes": disk,
    }
