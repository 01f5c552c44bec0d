"""Stops a study, and works out what teardown may remove."""

from typing import Any

from vllm_fleet.control.remote import Remote


def cancel(remote: Remote) -> dict[str, Any]:
    if remote.check_mode:
        return {"changed": bool((remote.agent("busy") or {}).get("active"))}
    answer = remote.agent("cancel") or {"changed": False}
    remote.module("fleet_claim", root=str(remote.paths.root), force=True)
    return answer


def removable(remote: Remote) -> dict[str, Any]:
    study, paths = remote.study, remote.paths
    installed = remote.module("fleet_installed", root=str(paths.root), user=study.user)
    folders = [
        paths.config,
        paths.builds,
        paths.tools,
        paths.files,
        paths.subsets,
        paths.state,
        paths.home,
        paths.scratch,
    ]
    folders += [paths.studies] * study.remove_results + [paths.data] * study.remove_models
    if study.remove_results and study.remove_models:
        folders.append(paths.marker)
    systemd = study.supervisor == "systemd"
    return {
        "folders": [str(folder) for folder in folders] if installed["our_root"] else [],
        "root": str(paths.root),
        "remove_root": installed["our_root"] and paths.marker in folders,
        "units": installed["units"] if systemd else [],
        "account": study.user if systemd and installed["account"] == "ours" else None,
    }
