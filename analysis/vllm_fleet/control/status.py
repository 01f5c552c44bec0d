"""What `status` shows of a host: its study's progress, and what it serves."""

import secrets
from datetime import UTC, datetime

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import server_of_unit
from vllm_fleet.contract.action_results import HostStatus
from vllm_fleet.contract.host_commands import SERVED, STATUS
from vllm_fleet.contract.progress import NotStarted, StudyProgress, Unreachable
from vllm_fleet.contract.rollout_and_status import LiveServer, ServerStatus
from vllm_fleet.control.ansible.processes import TimeIsUp, time_limit
from vllm_fleet.control.ownership.host_identity import know_host
from vllm_fleet.control.progress_text import describe_progress, describe_server, only_serves, problem_of
from vllm_fleet.control.provision.claim import active_study
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.serve.unit_changes import UnitFiles
from vllm_fleet.study.api_keys import keys_among

_ANSWER_SECONDS = 20
_REQUESTS_A_SERVER = 4  # At most: its health, a probe, and its metrics before and after.
_TROUBLES = {
    "down": "is down",
    "draining": "fails its health check, though no change is under way. Run `serve` again",
    "failing": "answers with an error",
    "not answering": f"gave no answer and did no work in {_ANSWER_SECONDS} s: it is starting, or it hangs",
    "not checked": "runs, but is not in the set that was last seen to work. Run `serve` again",
}


def read_status(remote: Remote) -> HostStatus:
    """Returns a host's progress and servers, within a time limit: Ansible reports no host until all have answered."""
    status: HostStatus = {
        "study": remote.place.study,
        "progress": {"state": "not started"},
        "serving": [],
        "problems": [],
    }
    seconds = remote.place.status_timeout
    try:
        with time_limit(seconds):
            host = know_host(remote)
            if not host.is_clone:
                status["progress"] = _progress(remote)
        if remote.place.supervisor == "systemd":
            host.root.require_the_hosts_units()
            seconds += len(host.root.served_units) * _REQUESTS_A_SERVER * _ANSWER_SECONDS
            with time_limit(seconds):
                status["serving"], status["problems"] = _serving(remote)
    except AnsibleError as error:
        status["progress"] = {"state": "unreachable", "problems": [problem_of(error)]}
    except TimeIsUp:
        problem = f"The host gave no answer in {seconds} s. Check its disks and load, or raise fleet_status_timeout."
        status["progress"] = {"state": "unreachable", "problems": [problem]}
    if status["progress"]["state"] == "unreachable":
        status["problems"] += status["progress"]["problems"]
    if not only_serves(status):
        remote.say_progress(describe_progress(status["progress"]))
    for server in status["serving"]:
        remote.say(f"{remote.name}: {describe_server(server)}")
    return status


def _progress(remote: Remote) -> StudyProgress | NotStarted | Unreachable:
    try:
        return remote.call(STATUS({"study": remote.place.study}))
    except FleetError as error:
        return {"state": "unreachable", "problems": [f"{error} `collect` mends a damaged run."]}


def _serving(remote: Remote) -> tuple[list[ServerStatus], list[str]]:
    live = remote.call(SERVED({"salt": secrets.token_hex(16), "hidden": [], "answer_seconds": _ANSWER_SECONDS}))
    is_paused = live["is_paused"] and (live["is_pause_held"] or active_study(remote) is not None)
    servers = [_status_of(server, live["is_changing"], is_paused) for server in live["servers"]]
    problems = [
        f"{server['name']} {_TROUBLES[server['state']]}. Its log is in `journalctl -u {server['unit']}`."
        for server in servers
        if server["state"] in _TROUBLES
    ]
    if live["is_changing"]:
        problems.append(
            "The servers are being changed, or are coming back after a change or a pause. "
            "Ask again when that has ended."
        )
    if live["is_paused"] and not is_paused:
        problems.append("A study paused the servers, and ended without bringing them back. Run `vllm-fleet cancel`.")
    if live["is_record_damaged"]:
        problems.append(f"{remote.paths.proven} is damaged. Run `serve` with the variables and keys of what runs now.")
    if servers and not live["is_watched"]:
        remote.warn("No watchdog runs, so a server that hangs stays hung. `serve` starts one.")
    for name in sorted(_listed_to_serve(remote) - {server["name"] for server in servers}):
        remote.warn(f"fleet_serve lists {name}, which this host has not been told to serve. `serve` starts it.")
    return servers, problems


def _listed_to_serve(remote: Remote) -> set[str]:
    try:
        study = remote.study
    except FleetError:  # check_variables has warned of that.
        return set()
    return set(study.serve) if study.serve_state == "running" else set()


def _status_of(live: LiveServer, is_changing: bool, is_paused: bool) -> ServerStatus:
    status: ServerStatus = {
        "name": server_of_unit(live["unit"]),
        "unit": live["unit"],
        "model": live["model"],
        "url": live["url"],
        "build": UnitFiles(live["unit_text"], live["public_env"], {}).build,
        "description": live["description"],
        "keys": keys_among(live["private_env"]),
        "since": datetime.fromtimestamp(live["since"], UTC).isoformat() if live["since"] else None,
        "restarts": live["restarts"],
        "state": live["health"],
    }
    if is_changing:  # The record is of the set before, and the unit may be of the set after.
        status["state"] = "changing"
        status["description"] = None
    elif is_paused:
        status["state"] = "paused"
    return status
