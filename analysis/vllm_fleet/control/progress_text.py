"""A study's progress and a host's problems, in words."""

import math
import re

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import HostStatus, Pruned, Removable
from vllm_fleet.contract.plan import SkippedServer
from vllm_fleet.contract.progress import FailedRun, NotStarted, StudyProgress, Unreachable
from vllm_fleet.contract.rollout_and_status import ServerChange, ServerStatus


def describe_progress(progress: StudyProgress | NotStarted | Unreachable) -> str:
    if progress["state"] == "not started" or progress["state"] == "unreachable":
        return progress["state"]
    parts = [progress["state"], f"{progress['sound']} of {progress['total']} runs finished"]
    if passed_over := progress["passed_over"]:
        parts.append(f"{passed_over} passed over after a clear miss of the SLO")
    if progress["failed"]:
        parts.append(f"{len(progress['failed'])} invalid")
    if progress["seconds_left"] is not None:
        hours, minutes = divmod(math.ceil(progress["seconds_left"] / 60), 60)
        parts.append(f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left")
    if progress["doing"]:
        parts.append(f"now {progress['doing']}")
    return ", ".join(parts)


def only_serves(status: HostStatus) -> bool:
    """Whether it has servers and no study, so that "not started" would be taken to be about those."""
    return bool(status["serving"]) and status["progress"]["state"] == "not started"


def describe_failed_run(failed: FailedRun) -> str:
    text = " ".join([f"{failed['run']} is invalid.", *failed["reasons"], failed["remedy"]]).strip()
    return "\n    | ".join([text, *failed["log_lines"]])


def problem_of(error: FleetError | AnsibleError) -> str:
    """Returns an error as a sentence with a remedy. Within an action, an AnsibleError comes from the connection."""
    if isinstance(error, FleetError):
        return str(error)
    cause = " ".join(error.message.split())[-300:]
    if re.search(r"(missing|incorrect) \w+ password|password is required", cause, re.IGNORECASE):
        return f"The host wants a password to become root ({cause}). Give the right one with -K."
    return f"The host could not be reached ({cause}). Check its address, user and key."


def skipped_lines(skipped: list[SkippedServer]) -> list[str]:
    return [f"{server['server']} is skipped. {reason}" for server in skipped for reason in server["reasons"]]


def describe_changes(host: str, servers: list[ServerChange]) -> list[str]:
    lines = []
    for server in servers:
        lines.append(f"{host}: {server['name']} {server['action']}")
        lines += [f"{host}:   {change}" for change in server["changes"]]
    return lines or [f"{host}: nothing is served"]


def describe_server(server: ServerStatus) -> str:
    facts = [f"{server['model'] or 'a model'} at {server['url'] or 'an unknown address'}"]
    facts.append(f"build {server['build'] or 'unknown'}")
    facts.append(f"keys: {', '.join(server['keys']) or 'none'}")
    if server["since"]:
        facts.append(f"since {server['since']}")
    facts.append(f"restarts: {server['restarts']}")
    lines = [f"{server['name']}: {server['state']}", "; ".join(facts)]
    if description := server["description"]:
        lines.append(f"{description['model_id']} at revision {description['revision'][:12]}")
        settings = description["settings"].items()
        lines.append(", ".join(f"{name}={value}" for name, value in settings if value not in (None, [], {})))
    return "\n    ".join(lines)


def describe_removal(host: str, removable: Removable) -> list[str]:
    things = [
        f"{unit}, which is SERVING NOW" if unit in removable["live_servers"] else unit for unit in removable["units"]
    ]
    things += [*removable["folders"], *(f"the account {name}" for name in removable["accounts"])]
    return [f"{host}: remove {thing}" for thing in things] or [f"{host}: there is nothing of ours to remove"]


def describe_pruning(host: str, pruned: Pruned) -> list[str]:
    lines = [f"{host}: keep {each['path']}, for {' and '.join(each['needed_by'])}" for each in pruned["kept"]]
    for each in pruned["unneeded"]:
        size = "size unknown" if each["bytes"] is None else f"{each['bytes'] / 2**20:,.0f} MiB"
        lines.append(f"{host}: remove {each['path']} ({size})")
    return lines if pruned["unneeded"] else [*lines, f"{host}: there is nothing to remove"]
