"""What `vllm-fleet plan` prints for a host, as text and as JSON."""

import math
import shlex
from collections.abc import Mapping
from typing import TypedDict, cast

from tabulate import tabulate

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hosts_apart import no_shared_work, sets_apart
from vllm_fleet.contract.action_results import Preflight, PreflightState
from vllm_fleet.contract.plan import OwnServer, ServerAtUrl, SkippedServer, StudyAssessment, StudyPlan
from vllm_fleet.contract.request_log import LogProfile
from vllm_fleet.contract.run_record import HostRecord, ServerSettings
from vllm_fleet.contract.speed_estimates import Budget, Interval
from vllm_fleet.contract.starts import is_later_slice
from vllm_fleet.control.events import Event
from vllm_fleet.control.progress_text import skipped_lines
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ClientKind, EngineKind, WorkloadKind
from vllm_fleet.plan.for_study import complete_study
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.plan.time_and_cost import NO_BUDGET
from vllm_fleet.report.text.formatting import first_few, money
from vllm_fleet.report.text.traffic import traffic_lines

_PLACES_NAMED = 6


class ServerView(TypedDict):
    name: str
    model: str
    build: str | None
    url: str
    settings: ServerSettings | None
    reasons: dict[str, str]
    warnings: list[str]
    env: dict[str, str] | None
    argv: list[str] | None
    client_cpus: str | None
    clients: list[list[str]]
    offline: list[list[str]]


class PlanView(Budget):
    """One item of `plan --json`."""

    host: str
    state: PreflightState
    hardware: HostRecord | None
    problems: list[str]
    skipped: list[SkippedServer]
    runs: int | None
    warnings: list[str]
    likely_gains: list[str]  # That the study does not try.
    download_bytes: int | None
    logs: dict[str, LogProfile]  # By workload.
    servers: list[ServerView]


def plan_view(host: str, preflight: Preflight) -> PlanView:
    view: PlanView = {
        "host": host,
        "state": preflight["state"],
        "hardware": None,
        "problems": preflight["problems"],
        "skipped": [],
        "runs": None,
        "warnings": [],
        "likely_gains": [],
        "download_bytes": None,
        "logs": {},
        "servers": [],
        **NO_BUDGET,
    }
    if assessment := cast(StudyAssessment | None, preflight["assessment"]):
        view["hardware"] = assessment["host"]
        view["problems"] = assessment["problems"]
        view["skipped"] = assessment["skipped"]
        view["warnings"] = assessment["warnings"]
        view["likely_gains"] = assessment.get("likely_gains", [])
        view["logs"] = assessment.get("logs", {})
        view["download_bytes"] = assessment["missing"]["download_bytes"] if assessment["missing"] else 0
        view = {**view, **assessment.get("budget", NO_BUDGET)}
        if sized := assessment["plan"]:
            plan = complete_study(sized, expected_proofs(sized["builds"]))
            view["runs"] = len(plan["order"])
            view["servers"] = [_server_view(server, plan) for server in plan["servers"].values()]
    return view


def hosts_apart_warning(preflights: Mapping[str, Preflight]) -> str | None:
    """A warning if the report will have nothing by which to compare some of these hosts."""
    hosts_by_work: dict[str, set[str]] = {}
    for host, preflight in preflights.items():
        assessment = cast(StudyAssessment | None, preflight["assessment"])
        if not (assessment and (plan := assessment["plan"])):
            continue
        for point in plan["points"]:
            if isinstance(KINDS[point["workload"]["kind"]], WorkloadKind):
                family = plan["models"][plan["servers"][point["server"]]["model"]]["family"]
                work = digest([family, {**point["workload"], "name": None}, point["load"]["shape"]])
                hosts_by_work.setdefault(work, set()).add(host)
    sets = sets_apart(hosts_by_work.values())
    return no_shared_work(sets) if sets else None


def logs_text(views: list[PlanView]) -> list[str]:
    """A paragraph on each request log, once, however many hosts have it."""
    paragraphs = []
    for view in views:
        for name, profile in view["logs"].items():
            lines = [f"{lead}: {sentence}" for lead, sentence in traffic_lines(profile)]
            paragraphs.append("\n".join([f"== The requests of {name}", *lines, ""]))
    return list(dict.fromkeys(paragraphs))


def warnings_text(views: list[PlanView], others: list[Event]) -> list[str]:
    """Each warning once, with the hosts or servers that it is about."""
    places: dict[str, list[str]] = {}
    for view in views:
        for warning in view["warnings"]:
            places.setdefault(f"Warning: {warning}", []).append(view["host"])
        for server in view["servers"]:
            for warning in server["warnings"]:
                places.setdefault(f"Warning: {warning}", []).append(f"{server['name']} on {view['host']}")
        for gain in view["likely_gains"]:
            places.setdefault(f"Not tried: {gain}", []).append(view["host"])
    for event in others:
        places.setdefault(f"Warning: {event.text}", []).append(event.host or "all hosts")
    return [f"{text} ({first_few(where, _PLACES_NAMED)})" for text, where in places.items()]


def plan_text(view: PlanView, with_commands: bool) -> str:
    lines = [f"== {view['host']}: {'already running this study' if view['state'] == 'running' else view['state']}"]
    if (hardware := view["hardware"]) and hardware["architecture"]:
        lines.append(
            f"{hardware['cpu']}, {hardware['physical_cores']} cores, {hardware['numa_nodes']} NUMA node(s), "
            f"{hardware['memory_gib']} GiB; {' '.join(hardware['features'] or [])}"
        )
    if view["runs"] is not None:
        lines.append(f"{view['runs']} runs; about {(view['download_bytes'] or 0) / 2**30:.1f} GiB to download")
    lines += _budget_lines(view)
    lines += [f"Problem: {problem}" for problem in view["problems"] + skipped_lines(view["skipped"])]
    for server in view["servers"]:
        lines += ["", f"-- {server['name']}", _settings_table(server)]
        if with_commands:
            lines += _command_lines(server)
    return "\n".join(lines) + "\n"


def _command_lines(server: ServerView) -> list[str]:
    commands = {
        "Environment": [[f"{name}={value}" for name, value in server["env"].items()]] if server["env"] else [],
        "Server": [server["argv"]] if server["argv"] else [],
        "Clients (each run adds a fresh cache salt and its result's path)": server["clients"],
        "Offline batches": server["offline"],
    }
    lines = []
    for title, listed in commands.items():
        if listed:
            lines += [f"{title}:", *(f"  {shlex.join(words)}" for words in listed)]
    return lines


def budget_words(budget: Budget) -> str | None:
    """The time with its cost, or None if it is unknown."""
    if not budget["hours"]:
        return None
    words = _time(budget["hours"])
    if cost := budget["cost"]:
        low, high = (money(round(amount, 2), budget["currency"]) for amount in (cost["low"], cost["high"]))
        words += f", costing {low} to {high}"
    return words


def _budget_lines(budget: Budget) -> list[str]:
    notes = " ".join(budget["estimate_notes"])
    if not (budget["hours"] and (parts := budget["hours_by_part"])):
        return [f"No estimate of its hours. {notes}"] if notes else []
    estimate = f"Estimate for the whole study: {budget_words(budget)}"
    downloads = f"downloads and installs {_time(parts['downloads'])}"
    return [estimate, f"  {downloads}; starts {_time(parts['starts'])}; runs {_time(parts['runs'])}", f"  {notes}"]


def _time(hours: Interval) -> str:
    """Returns a range of hours or minutes, rounded outwards."""
    if hours["high"] < 2:
        return f"{math.floor(hours['low'] * 60)} to {math.ceil(hours['high'] * 60)} min"
    return f"{math.floor(hours['low'] * 10) / 10:g} to {math.ceil(hours['high'] * 10) / 10:g} h"


def _server_view(server: OwnServer | ServerAtUrl, plan: StudyPlan) -> ServerView:
    clients = []
    offline = []
    for point in (point for point in plan["points"] if point["server"] == server["name"] and not is_later_slice(point)):
        kind = KINDS[point["workload"]["kind"]]
        if isinstance(kind, ClientKind) and point["argv"]:
            clients.append(point["argv"])
        elif isinstance(kind, EngineKind):
            offline.append(plan["units"][point["unit"]]["argv"])
    unit = plan["units"].get(server["name"])
    return {
        "name": server["name"],
        "model": server["model"],
        "build": server["build"],
        "url": server["url"],
        "settings": server["settings"],
        "reasons": server["reasons"],
        "warnings": server["warnings"],
        "env": server["env"],
        "argv": unit["argv"] if unit else None,
        "client_cpus": server["client_cpus"],
        "clients": clients,
        "offline": offline,
    }


def _settings_table(server: ServerView) -> str:
    if server["settings"] is None:
        return server["url"]
    settings: Mapping[str, object] = server["settings"]
    rows = [(name, _shown(settings[name]), reason) for name, reason in server["reasons"].items()]
    return tabulate(rows, ["setting", "value", "why"], disable_numparse=True)


def _shown(value: object) -> str:
    return ", ".join(value) if isinstance(value, list) else str(value)
