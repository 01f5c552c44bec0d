"""A host's plan, as people and programs want to read it."""

import shlex
from typing import Any

from tabulate import tabulate

from vllm_fleet.control.preflight import skipped_lines
from vllm_fleet.plan.host import with_expected_builds


def plan_summary(host: str, preflight: dict[str, Any]) -> dict[str, Any]:
    plan = preflight.get("plan", {})
    if "servers" in plan:
        plan = with_expected_builds(plan)
    return {
        "host": host,
        "state": preflight["state"],
        "hardware": plan.get("host"),
        "problems": plan.get("problems", preflight["problems"]),
        "skipped": plan.get("skipped", []),
        "runs": len(plan["order"]) if "order" in plan else None,
        "download_bytes": plan.get("download_bytes"),
        "servers": [
            {key: server[key] for key in ("name", "model", "build", "settings", "reasons", "warnings", "argv", "env")}
            | {
                "client_cpus": server["client_cpus"],
                "clients": [point["argv"] for point in plan["points"] if point["server"] == server["name"]],
            }
            for server in plan.get("servers", {}).values()
        ],
    }


def plan_text(summary: dict[str, Any]) -> str:
    lines = [
        f"== {summary['host']}: {'already running this study' if summary['state'] == 'running' else summary['state']}"
    ]
    if hardware := summary["hardware"]:
        lines.append(
            f"{hardware['cpu']}, {hardware['physical_cores']} cores, {hardware['numa_nodes']} NUMA node(s), "
            f"{hardware['memory_gib']} GiB; {' '.join(hardware['features'])}"
        )
    if summary["runs"] is not None:
        lines.append(f"{summary['runs']} runs; about {summary['download_bytes'] / 2**30:.1f} GiB to download")
    lines += [f"Problem: {problem}" for problem in summary["problems"] + skipped_lines(summary["skipped"])]
    for server in summary["servers"]:
        rows = [(name, _value(server, name), reason) for name, reason in server["reasons"].items()]
        lines += ["", f"-- {server['name']}", tabulate(rows, ["setting", "value", "why"], disable_numparse=True)]
        lines += [f"Warning: {warning}" for warning in server["warnings"]]
        environment = [f"{name}={shlex.quote(value)}" for name, value in server["env"].items()]
        lines += ["Server:", "  " + " ".join([*environment, shlex.join(server["argv"])])]
        lines += ["Clients (each run adds a fresh cache salt and its result's path):"]
        lines += [f"  {shlex.join(argv)}" for argv in server["clients"]]
    return "\n".join(lines) + "\n"


def _value(server: dict[str, Any], name: str) -> str:
    value = server["settings"].get(name, server.get(name))
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)
