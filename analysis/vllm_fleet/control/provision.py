"""The controller's part in provisioning: claiming a host, and passing on what the roles need."""

import contextlib
import json
import os
import socket
from typing import Any

from ansible import constants

from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.archive import write_agent_archive
from vllm_fleet.control.host_secrets import secrets_for_host
from vllm_fleet.control.preflight import is_running
from vllm_fleet.control.remote import Remote, plain
from vllm_fleet.control.summary import update_summary
from vllm_fleet.plan.for_study import with_expected_builds, with_installed_builds


def claim(remote: Remote) -> dict[str, Any]:
    """Keep other controllers out until the study is launched, when the agent's own lock takes over."""
    if remote.check_mode:
        return {"ours": True}
    holder = _set_claim(remote, expected=None, owner=_this_controller())
    if holder != _this_controller() and _has_died(holder):
        holder = _set_claim(remote, expected=holder, owner=_this_controller())
    if holder != _this_controller():
        raise FleetError(
            f"The host is busy: another controller ({holder}) is setting it up. "
            "Wait for it, or if it is gone, run `vllm-fleet cancel`."
        )
    # The other controller may have launched between our preflight and now.
    return {"ours": not is_running(remote)}


def release(remote: Remote) -> dict[str, Any]:
    if not remote.check_mode:
        with contextlib.suppress(FleetError):  # A claim that is left behind is taken over, or expires.
            _set_claim(remote, expected=_this_controller(), owner=None)
    return {}


def give_up(remote: Remote, task: str, result: dict[str, Any], record: bool) -> dict[str, Any]:
    failed = [item for item in result.get("results", []) if item.get("failed")] or [result]
    problems = [f"{task} failed. {item.get('msg', 'Run it again with -v.')}" for item in failed]
    if record:
        update_summary(remote, problems=problems)
    return {"problems": problems}


def secrets_file(remote: Remote, serving: bool) -> dict[str, Any]:
    return {"content": json.dumps(secrets_for_host(remote.study, serving), sort_keys=True)}


def finish_plan(remote: Remote, plan: dict[str, Any], builds: list[dict[str, Any]]) -> dict[str, Any]:
    proofs = {result["item"]["name"]: result["proof"] for result in builds}
    plan = with_installed_builds(plan, proofs) if all(proofs.values()) else with_expected_builds(plan)
    # What was missing before provisioning is of no use to the agent, and would make the file differ on a second run.
    stored = {key: value for key, value in plan.items() if key != "missing"}
    return {
        "plan": stored,
        "plan_json": json.dumps(stored, sort_keys=True),
        "agent_archive": write_agent_archive(constants.DEFAULT_LOCAL_TMP),
    }


def ask_agent(remote: Remote, command: str, **arguments: Any) -> dict[str, Any]:
    if remote.check_mode:
        return {"skipped": True, "msg": "The agent changes the host, so it is not run in check mode."}
    answer = remote.agent(command, **arguments)
    if answer is None:
        raise FleetError(f"There is no working agent at {remote.paths.agent}. Run playbooks/provision.yml again.")
    for problem in answer.get("problems", []):
        remote.say(f"{remote.name}: {problem}")
    return answer


def serve(remote: Remote) -> dict[str, Any]:
    if remote.check_mode:
        return {"skipped": True, "msg": "No server is changed in check mode."}
    if remote.study.serve_state == "removed":
        return {"servers": [], **(remote.agent("serve", fingerprint=None) or {})}
    plan = plain(remote.task_vars["builds_finished"]["plan"])
    answer = remote.agent("serve", fingerprint=plan["fingerprint"])
    if answer is None:
        raise FleetError(f"There is no working agent at {remote.paths.agent}. Run the same command again.")
    servers = [
        {
            "name": name,
            "model": plan["models"][server["model"]]["served_name"],
            "listen": str(remote.study.listen),
            "port": server["port"],
            "needs_key": bool(remote.study.key),
            "unit": plan["units"][name]["unit"],
            "settings": server["settings"],
        }
        for name, server in plan["servers"].items()
    ]
    return {"servers": servers, **answer}


def _this_controller() -> str:
    """Actions run in workers, whose parent is the playbook's process."""
    return f"{socket.gethostname()} pid {os.getppid()}"


def _has_died(holder: str) -> bool:
    machine, _, pid = holder.rpartition(" pid ")
    if machine != socket.gethostname():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _set_claim(remote: Remote, expected: str | None, owner: str | None) -> str:
    return str(remote.module("fleet_claim", root=str(remote.paths.root), expected=expected, owner=owner)["holder"])
