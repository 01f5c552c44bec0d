"""vllm-fleet decide."""

import json
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options

if TYPE_CHECKING:
    from vllm_fleet.counting.standings import Standings

DEFAULT_MINUTES = 360


@takes_ansible_options
def command(
    target: Target,
    requests: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Your request log, as JSON lines, JSON or CSV. [default: that in fleet_workloads]"
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A model that would do. Give one for each. [default: fleet_models]"),
    ] = None,
    slo: options.Slo = None,
    target_rate: options.TargetRate = None,
    max_minutes: Annotated[
        float, typer.Option(min=0, help="The budget in time, with that of earlier tries.")
    ] = DEFAULT_MINUTES,
    pause_serving: options.PauseServing = False,
    as_json: options.Json = False,
) -> None:
    """Find which model, precision, host and settings to serve a log with, and on how many hosts.

    It takes the inventory's hosts or, if there are none, this machine. Run it again to resume.
    Exits 1 if no candidate will do, and 3 if the answer is still open.
    """
    from vllm_fleet.cli.search.decide_on_hosts import RealHosts
    from vllm_fleet.cli.search.prepare_decision import prepare
    from vllm_fleet.cli.this_machine import or_this_machine
    from vllm_fleet.report.export_decision import decision_view
    from vllm_fleet.report.write import write_report
    from vllm_fleet.results.find_files import DECIDED_FILE
    from vllm_fleet.results.load import load_results
    from vllm_fleet.search.decide.inventory import write_decided_inventory
    from vllm_fleet.search.decide.loop import Decider
    from vllm_fleet.search.decide.stored import store_decision

    typed = target
    target = or_this_machine(target.setting(slo=slo, target_rate=target_rate, pause_serving=pause_serving))
    prepared = prepare(target, requests, model or [], max_minutes)
    search, folder, decision = prepared.search, prepared.folder, prepared.decision
    store_decision(folder, decision)
    hosts = RealHosts(search, prepared.setups)
    decider = Decider(decision, load_results([folder]).runs, prepared.options, hosts, search.say)
    with search.keeping_pause():
        standings = decider.run(max_minutes, partial(store_decision, folder))
    hosts.forget_failures()

    report = write_report([folder], folder, prepared.options)
    lines = [report.headline, "", f"Report: {report.path.with_suffix('.html')}"]
    inventory = folder / DECIDED_FILE
    setup = hosts.setup_of(standings.leader.candidate) if standings.leader else None
    if setup:
        write_decided_inventory(inventory, setup.subject, report.headline.splitlines()[0])
        lines.append(_how_to_serve(standings, inventory, typed, is_local=target.inventory != typed.inventory))
    elif inventory.exists():  # Servers may be running from it.
        lines.append(f"{inventory} is from an earlier answer, and is left as it was.")
    if as_json:
        paths = {"report": str(report.path), "inventory": str(inventory) if setup else None}
        print(json.dumps({**decision_view(standings), **paths}, indent=2))
    is_no = not (standings.leader or standings.open)
    search.exit(lines, as_json, failed=is_no, undecided=not standings.is_decided)


def _how_to_serve(standings: "Standings", inventory: Path, typed: Target, is_local: bool) -> str:
    from vllm_fleet.cli.ansible.config import AnsibleConfig
    from vllm_fleet.cli.ansible.playbook import inventories_of

    assert standings.leader
    lead = "To serve it" if standings.is_decided else "To serve the best so far"
    if is_local:
        serve = shlex.join(["vllm-fleet", "serve", "-i", "HOST,", "-i", str(inventory)])
        return f"{lead} on a host with SSH, sudo and systemd: {serve}"
    again = replace(typed, inventory=[*inventories_of(typed, AnsibleConfig()), str(inventory)])
    serve = shlex.join(["vllm-fleet", "serve", *again.invocation.options, "-l", standings.leader.candidate.host])
    return f"{lead}, with any further hosts of that type in -l: {serve}"
