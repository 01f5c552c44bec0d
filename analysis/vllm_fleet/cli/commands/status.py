"""vllm-fleet status."""

import json

from vllm_fleet.cli import options


def command(
    inventory: options.Inventory = None,
    limit: options.Limit = None,
    extra_vars: options.ExtraVars = None,
    as_json: options.Json = False,
) -> None:
    """Show each host's progress and time left."""
    from vllm_fleet.cli.playbook import Target, run_playbook
    from vllm_fleet.control.progress import describe

    outcome = run_playbook("playbooks/status.yml", Target(inventory, limit, extra_vars))
    hosts = [{"host": host, **answer["status"]} for host, answer in outcome.of("status").items() if "status" in answer]
    lines = [
        "\n  ".join([f"{host['host']}: {host['study']}: {describe(host)}", *host.get("problems", [])]) for host in hosts
    ]
    print(json.dumps(hosts, indent=2) if as_json else "\n".join(lines))
    outcome.failures |= {host["host"]: "unreachable" for host in hosts if host["state"] == "unreachable"}
    outcome.exit()
