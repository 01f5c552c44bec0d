"""vllm-fleet serve."""

import json
import sys
from dataclasses import replace
from enum import Enum
from typing import Annotated, TypedDict

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options
from vllm_fleet.contract.action_results import CHECK_VARIABLES, PREFLIGHT, SWAP_SERVERS, Served, ServedListing


class _Allowed(Enum):
    STOP = "stop"
    ADDRESS = "address"
    KEY = "key"
    CONTEXT = "context"
    TOOLS = "tools"
    TUNING = "tuning"


class _ServedHost(TypedDict):
    host: str
    state: str
    servers: list[ServedListing] | None


@takes_ansible_options
def command(
    target: Target,
    model: options.Models = None,
    batch: Annotated[
        int | None, typer.Option(min=1, help="Hosts that a change reaches at a time. [default: 1]")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Stop and remove the servers, or those of --model.")] = False,
    remove_key: Annotated[
        list[options.KeyToRemove] | None, typer.Option(help="Take this key away. A host keeps those not named.")
    ] = None,
    allow: Annotated[
        list[_Allowed] | None,
        typer.Option(
            help="Let it stop a model, move its address, replace its key, narrow its context, "
            "or drop its tools or tuning."
        ),
    ] = None,
    check: options.Check = False,
    as_json: options.Json = False,
) -> None:
    """Leave servers running. A change rolls through the hosts, and is undone where it fails."""
    from vllm_fleet.cli.ansible.playbook import run_playbook

    target = target.setting(only_models=model, serve_batch=batch, serve_state="removed" if remove else None)
    target = target.setting(remove_keys=sorted({key.value for key in remove_key or []}))
    target = target.setting(allow=sorted({kind.value for kind in allow or []}))
    if check:
        _preview(target, as_json)
        return
    outcome = run_playbook("playbooks/serve.yml", target)
    answers = outcome.of(SWAP_SERVERS)
    hosts: list[_ServedHost] = []
    for host in outcome.of(CHECK_VARIABLES):
        answer = answers.get(host)
        state = "failed" if host in outcome.failures else _state(answer)
        hosts.append({"host": host, "state": state, "servers": answer["servers"] if answer else None})
    print(json.dumps(hosts, indent=2) if as_json else "\n".join(map(_describe, hosts)))
    for folder in {answer["balancer_folder"] for answer in answers.values() if "balancer_folder" in answer}:
        print(f"HAProxy's configuration and Prometheus's alert rules are in {folder}.", file=sys.stderr)
    outcome.exit()


def _preview(target: Target, as_json: bool) -> None:
    from vllm_fleet.cli.ansible.playbook import run_playbook
    from vllm_fleet.control.progress_text import describe_changes

    target = replace(target, check_mode=True).with_variables({"provision_for": "serve"})
    outcome = run_playbook("playbooks/steps/preflight.yml", target)
    previews = {host: answer["preview"] for host, answer in outcome.of(PREFLIGHT).items()}
    changes = {host: preview["servers"] for host, preview in previews.items() if preview}
    if as_json:
        print(json.dumps([{"host": host, "servers": servers} for host, servers in changes.items()], indent=2))
    else:
        print("\n".join(line for host, servers in changes.items() for line in describe_changes(host, servers)))
    outcome.exit()


def _state(answer: Served | None) -> str:
    if answer is None:
        return "not reached"
    return "changed" if answer["changed"] else "unchanged"


def _describe(host: _ServedHost) -> str:
    lines = [
        f"{' or '.join([server['model'], *server['other_names']])} on {server['listen']} port {server['port']}, "
        f"{'with a' if server['needs_key'] else 'without a'} key, "
        f"up to {server['settings']['max_model_len']} tokens a request ({server['unit']})"
        for server in host["servers"] or []
    ]
    return "\n  ".join([f"{host['host']}: {host['state']}", *lines])
