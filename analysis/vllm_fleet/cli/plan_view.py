"""A host's plan, as people and programs want to read it."""

import shlex
from typing import Any

from tabulate import tabulate

from vllm_fleet.control.preflight import skipped_lines
from vllm_fleet.plan.for_study import with_expected_builds


def plan_summary(host: str, preflight: dict[str, Any]) -> dict[str, Any]:
    plan = preflight.get("plan", {})
    if "points" in plan:
        plan = with_expected_builds(plan)
    return {
        "host": host,
        "state": preflight["state"],
        "hardware": plan.get("host"),
        "problems": plan.get("problems", preflight["problems"]),
        "skipped": plan.get("skipped", []),
        "runs": len(plan["order"]) if "order" in plan else None,
        "warnings": plan.get("warnings", []),
        "download_bytes": plan.get("missing", {}).get("download_bytes"),
        "servers": [_server(server, plan) for server in (plan["servers"].values() if "units" in plan else [])],
    }


def _server(server: dict[str, Any], plan: dict[str, Any]) -> dict[str, Any]:
    points = [point for point in plan["points"] if point["server"] == server["name"]]
    unit = plan["units"].get(server["name"], {})
    return {
        **{key: server[key] for key in ("name", "model", "build", "url", "settings", "reasons", "warnings", "env")},
        "argv": unit.get("argv"),
        "client_cpus": server["client_cpus"],
        "clients": [point["argv"] for point in points if point["workload"]["kind"] == "serve"],
        "offline": [plan["units"][each["unit"]]["argv"] for each in points if each["workload"]["kind"] == "throughput"],
    }


def plan_text(summary: dict[str, Any]) -> str:
    lines = [
        f"== {summary['host']}: {'already running this study' if summary['state'] == 'running' else summary['state']}"
    ]
    if (hardware := summary["hardware"]) and hardware["architecture"]:
        lines.append(
            f"{hardware['cpu']}, {hardware['physical_cores']} cores, {hardware['numa_nodes']} NUMA node(s), "
            f"{hardware['memory_gib']} GiB; {' '.join(hardware['features'])}"
        )
    if summary["runs"] is not None:
        lines.append(f"{summary['runs']} runs; about {summary['download_bytes'] / 2**30:.1f} GiB to download")
    lines += [f"Problem: {problem}" for problem in summary["problems"] + skipped_lines(summary["skipped"])]
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    for server in summary["servers"]:
        rows = [(name, _value(server, name), reason) for name, reason in server["reasons"].items()]
        settings = tabulate(rows, ["setting", "value", "why"], disable_numparse=True) if rows else server["url"]
        lines += ["", f"-- {server['name']}", settings]
        lines += [f"Warning: {warning}" for warning in server["warnings"]]
        commands = {
            "Environment": [[f"{name}={value}" for name, value in server["env"].items()]] if server["env"] else [],
            "Server": [server["argv"]] if server["argv"] else [],
            "Clients (each run adds a fresh cache salt and its result's path)": server["clients"],
            "Offline batches": server["offline"],
        }
        for title, listed in commands.items():
            lines += [f"{title}:", *(f"  {shlex.join(words)}" for words in listed)] if listed else []
    return "\n".join(lines) + "\n"


def _value(server: dict[str, Any], name: str) -> str:
    value = server["settings"].get(name, server.get(name))
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)
