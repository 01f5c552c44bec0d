"""vllm-fleet plan."""

import json
from typing import Annotated

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options


@takes_ansible_options
def command(
    target: Target,
    model: options.Models = None,
    precision: options.Precisions = None,
    suite: options.Suite = None,
    pause_serving: options.PauseServing = False,
    lscpu: Annotated[
        str | None, typer.Option(metavar="FILE", help="Plan from this saved `lscpu` output, with no login.")
    ] = None,
    memory_gib: Annotated[float | None, typer.Option(metavar="N", help="That host's memory, in GiB.")] = None,
    bandwidth_gbs: Annotated[
        float | None, typer.Option(metavar="N", help="The GB/s that all of the host's cores read at once.")
    ] = None,
    commands: Annotated[
        bool, typer.Option("--commands", help="Also show each server's environment and vLLM's command lines.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show each host's settings, runs, downloads, hours and cost. Changes nothing."""
    from vllm_fleet.cli.ansible.display import Display
    from vllm_fleet.cli.ansible.playbook import run_playbook
    from vllm_fleet.cli.plan_output import hosts_apart_warning, logs_text, plan_text, plan_view, warnings_text
    from vllm_fleet.contract.action_results import PREFLIGHT

    target = target.setting(only_models=model, only_precisions=precision, suite=suite, pause_serving=pause_serving)
    machine = {"fleet_lscpu": lscpu, "fleet_memory_gib": memory_gib, "fleet_bandwidth_gbs": bandwidth_gbs}
    target = target.with_variables({name: value for name, value in machine.items() if value is not None})
    with Display(target.verbosity, holds_findings=not as_json) as display:
        outcome = run_playbook("playbooks/preflight.yml", target, display)
    hosts = [plan_view(host, answer) for host, answer in outcome.of(PREFLIGHT).items()]
    apart = hosts_apart_warning(outcome.of(PREFLIGHT))
    if as_json:
        for view in hosts:
            view["warnings"] += [apart] if apart else []
        print(json.dumps(hosts, indent=2))
    else:
        lines = [*logs_text(hosts), *(plan_text(view, commands) for view in hosts)]
        lines += warnings_text(hosts, display.held_warnings)
        if apart:
            lines.append(f"Warning: {apart}")
        print("\n".join(lines))
    failed = bool(outcome.failures)
    for host, answer in outcome.of(PREFLIGHT).items():
        if answer["problems"]:  # Its plan has listed them.
            outcome.failures.pop(host, None)
    outcome.exit(failed)
