"""Lists and removes what a host has of ours. Its units and accounts are left to the role's tasks."""

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import UNITS, WATCHDOG_UNIT
from vllm_fleet.contract.action_results import Losses, Removable
from vllm_fleet.contract.host_commands import REMOVE_FOLDERS, WRITE_MANIFEST, Changed
from vllm_fleet.contract.manifest import Manifest, PathRole
from vllm_fleet.control.balancer.files import drop_servers
from vllm_fleet.control.cleanup.teardown_guard import unasked_losses
from vllm_fleet.control.events import Event
from vllm_fleet.control.ownership.owned import Root, read_root
from vllm_fleet.control.progress_text import describe_removal
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.study.cancel import stop_study
from vllm_fleet.study.schema import Study


def list_removable(remote: Remote) -> Removable:
    """Returns what a teardown would remove, and what that would cost unasked. It changes nothing."""
    root = read_root(remote)
    if root.own_units and remote.study.supervisor != "systemd":
        raise FleetError(f"fleet_supervisor: is process, but this root has {root.own_units[0]}. Set it to systemd.")
    removable = what_to_remove(root, remote.study, unasked_losses(remote, root))
    if removable["problems"] and not remote.check_mode:
        return removable  # The next task refuses.
    for problem in removable["problems"]:
        remote.warn(problem)
    remote.emit(Event("change", "\n".join(describe_removal(remote.name, removable))))
    for unit in root.other_units:
        if unit["names_used"] and removable["folders"]:
            remote.warn(f"{unit['name']} is not ours, and stays. It may lose files that it uses in {root.paths.root}.")
    return removable


def what_to_remove(root: Root, study: Study, losses: Losses) -> Removable:
    unused = root.facts["account_homes"].keys() - {unit["user"] for unit in root.other_units}
    return {
        **losses,
        "folders": _folders_to_remove(root, study),
        # The watchdog is first, or it might put back what is being taken away.
        "units": sorted(root.own_units, key=lambda unit: unit != WATCHDOG_UNIT),
        "units_folder": str(UNITS),
        "live_servers": root.live_servers,
        "accounts": [name for name in root.manifest["accounts"] if name in unused],
    }


def stop_for_teardown(remote: Remote) -> Changed:
    """Stops the study. Paused servers need not come back, since they are about to be removed."""
    root = read_root(remote)
    if root.facts["state"] == "ours" and root.stored is None and not remote.check_mode:
        # The units and files that it was inferred from are about to go.
        remote.call(WRITE_MANIFEST({"manifest": root.manifest, "studies_aside": None}))
    changed, _ = stop_study(remote, root)
    return {"changed": changed}


def remove_folders(remote: Remote) -> Changed:
    """Removes our folders, and the root itself if neither results nor models are to stay."""
    root = read_root(remote)
    folders = _folders_to_remove(root, remote.study)
    if remote.check_mode or root.facts["state"] != "ours":
        return {"changed": bool(folders)}
    left = None
    if not (remote.study.remove_results and remote.study.remove_models):
        left = _manifest_without(root, folders)
    shared = [str(root.paths.builds), str(root.paths.models), str(root.paths.data)]  # The user may have files there.
    remote.call(REMOVE_FOLDERS({"folders": folders, "if_empty": shared, "manifest": left}))
    drop_servers(remote, None)
    return {"changed": bool(folders) or left != root.stored}


def _manifest_without(root: Root, folders: list[str]) -> Manifest:
    """Returns the manifest of what is still there once these folders are gone."""
    manifest = root.manifest
    paths = {}
    for path, role in manifest["paths"].items():
        if path in root.facts["entries"] and str(root.paths.root / path) not in folders:
            paths[path] = role
    return {
        **manifest,
        "units": root.own_units,
        "accounts": [name for name in manifest["accounts"] if name in root.facts["account_homes"]],
        "paths": paths,
        "outside": [path for path in root.own_files_outside if path not in folders],
    }


def _folders_to_remove(root: Root, study: Study) -> list[str]:
    roles: list[PathRole] = ["working", "build"]
    if study.remove_results:
        roles.append("results")
    if study.remove_models:
        roles.append("model")
    folders = root.made(*roles)
    outside = [] if root.other_roots else root.own_files_outside  # Another root may rely on them.
    return [str(folder) for folder in folders] + outside
