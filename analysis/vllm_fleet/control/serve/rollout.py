"""Has a provisioned host swap its served servers for the staged ones."""

from ipaddress import ip_address
from typing import cast

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import Served, ServedListing
from vllm_fleet.contract.host_commands import EXISTS, SERVE, ServeRequest, Swapped
from vllm_fleet.contract.plan import ServingPlan, SizedServing
from vllm_fleet.contract.serving_hashes import serving_fingerprint
from vllm_fleet.control.balancer.files import drop_servers, enter_servers
from vllm_fleet.control.ownership.owned import read_root
from vllm_fleet.control.provision.claim import claimed
from vllm_fleet.control.provision.drift import find_drift
from vllm_fleet.control.provision.permissions import keep_private
from vllm_fleet.control.provision.secrets import secrets_for_plan
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.serve.current_servers import CurrentSet, servers_to_remove
from vllm_fleet.control.serve.preview import preview_serving


def swap_servers(remote: Remote, plan: SizedServing | None) -> Served:
    study = remote.study
    if study.serve_state == "removed":
        return {"changed": _would_change(remote, None) if remote.check_mode else _remove(remote), "servers": []}
    if plan is None:
        raise FleetError("The host has not been provisioned to serve. Run the whole of the role or the playbook.")
    drift = find_drift(remote, plan)
    staged = cast(ServingPlan, drift.plan)
    if remote.check_mode:
        return {"changed": _would_change(remote, plan), "servers": _listings(remote, staged)}
    drift.require_in_place()
    if refusals := CurrentSet(remote).refusals(plan):  # Another controller may have served since preflight.
        raise FleetError("\n".join(refusals))
    fingerprint = serving_fingerprint(staged, secrets_for_plan(study, plan))
    request: ServeRequest = {"fingerprint": fingerprint, "pace": study.pace}
    served: Served = {"changed": _outcome(remote, remote.call(SERVE(request))), "servers": _listings(remote, staged)}
    if folder := enter_servers(remote, staged, served["servers"]):
        served["balancer_folder"] = str(folder)
    return served


def _would_change(remote: Remote, plan: SizedServing | None) -> bool:
    return any(server["action"] != "stays" for server in preview_serving(remote, plan)["servers"])


def _remove(remote: Remote) -> bool:
    names = servers_to_remove(remote)
    if names == []:  # They were removed before.
        return False
    root = read_root(remote)
    if root.facts["state"] == "absent":
        drop_servers(remote, names)
        return False
    root.require_safe_agent()
    request: ServeRequest = {"fingerprint": None, "pace": remote.study.pace}
    if names is not None:
        request["remove"] = names
    removed = None
    if remote.call(EXISTS(str(remote.paths.serving))):
        with claimed(remote):
            removed = remote.call(SERVE(request))
    drop_servers(remote, names)
    keep_private(remote, forget_keys=True)
    return _outcome(remote, removed) if removed else False


def _outcome(remote: Remote, swapped: Swapped) -> bool:
    for caution in swapped["cautions"]:
        remote.warn(caution)
    return swapped["changed"]


def _listings(remote: Remote, plan: ServingPlan) -> list[ServedListing]:
    address = remote.address if ip_address(plan["listen"]).is_unspecified else plan["listen"]
    if ":" in address:
        address = f"[{address}]"
    return [
        {
            "name": name,
            "model": plan["models"][server["model"]]["served_name"],
            "other_names": server.get("other_names", []),
            "url": f"http://{address}:{server['port']}",
            "listen": plan["listen"],
            "port": server["port"],
            "needs_key": bool(plan["keys"]),
            "unit": plan["units"][name]["unit"],
            "settings": server["settings"],
        }
        for name, server in plan["servers"].items()
    ]
