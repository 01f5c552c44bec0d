"""Has a provisioned host swap its served servers for the staged ones."""

from typing import cast

from vllm_fleet.contract.agent_commands import SERVE
from vllm_fleet.contract.plan import ServingPlan
from vllm_fleet.contract.steps import COMPLETE_PLAN, Served, ServedListing
from vllm_fleet.control.gather_secrets import secrets_for_host
from vllm_fleet.control.remote import Remote
from vllm_fleet.identity import serving_fingerprint


def swap_servers(remote: Remote) -> Served:
    remote.skip_in_check_mode("No server is changed in check mode.")
    study = remote.study
    if study.serve_state == "removed":
        removed = remote.ask(SERVE({"fingerprint": None}))
        return {"changed": bool(removed and removed["changed"]), "servers": []}
    plan = cast(ServingPlan, remote.answer_of(COMPLETE_PLAN)["plan"])
    swapped = remote.tell(SERVE({"fingerprint": serving_fingerprint(plan, secrets_for_host(study, study.key))}))
    servers: list[ServedListing] = [
        {
            "name": name,
            "model": plan["models"][server["model"]]["served_name"],
            "listen": str(study.listen),
            "port": server["port"],
            "needs_key": bool(study.key),
            "unit": plan["units"][name]["unit"],
            "settings": server["settings"],
        }
        for name, server in plan["servers"].items()
    ]
    return {"changed": swapped["changed"], "servers": servers}
