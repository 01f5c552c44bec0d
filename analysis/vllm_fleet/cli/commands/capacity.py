"""vllm-fleet capacity."""

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options
from vllm_fleet.common.errors import FleetError

if TYPE_CHECKING:
    from vllm_fleet.search.capacity_answer import CapacityAnswer


@takes_ansible_options
def command(
    target: Target,
    model: options.Models = None,
    workload: options.Workload = None,
    slo: options.Slo = None,
    by: Annotated[
        Literal["concurrency", "rate"] | None,
        typer.Option(help="Search requests in flight, or Poisson arrivals a second, and count no hosts."),
    ] = None,
    target_rate: options.TargetRate = None,
    highest: Annotated[
        float | None, typer.Option("--max", min=0.001, max=1e6, help="The highest load to try. [default: 256, or 32/s]")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Fresh repeats, or replays, that confirm the answer.")] = 3,
    seconds: Annotated[
        float, typer.Option(min=1, max=86400, help="How long Poisson arrivals last, at the least.")
    ] = 60,
    max_minutes: options.MaxMinutes = None,
    pause_serving: options.PauseServing = False,
    as_json: options.Json = False,
) -> None:
    """Confirm how many hosts a log or a target rate takes within an SLO. Run it again to resume.

    With neither, or with --by or --max, it finds one host's highest load. Exits 3 if it could not tell.
    """
    from vllm_fleet.cli.search.run_on_hosts import Search
    from vllm_fleet.search.capacity import CapacitySearch
    from vllm_fleet.search.capacity_answer import CapacityGoal
    from vllm_fleet.search.confirm_hosts import HostsSearch, has_demand
    from vllm_fleet.search.rounds import NothingMeasured, Rounds
    from vllm_fleet.search.server_under_test import subjects_on
    from vllm_fleet.study.slo import parse_slo

    def find(finder: CapacitySearch | HostsSearch, rounds: Rounds) -> "CapacityAnswer":
        try:
            return finder.run()
        except NothingMeasured:
            rounds.forget_failures()
            raise

    own = options.words(
        workload=workload,
        slo=slo,
        by=by,
        max=highest,
        seconds=seconds,
        target_rate=target_rate,
        pause_serving=pause_serving,
    )
    target = target.asked_by("capacity", own, model)
    target = target.setting(only_models=model, pause_serving=pause_serving, target_rate=target_rate)
    search = Search(target, "capacity", slo)
    searches: dict[str, list[Callable[[], CapacityAnswer]]] = {}
    for host, found in search.hosts.items():
        if not found.study.slo:
            raise FleetError("--slo: capacity needs one, such as 'ttft:p95<3s,tpot:p95<100ms'. Or set fleet_slo.")
        goal = CapacityGoal(parse_slo(found.study.slo), by or "concurrency", highest, repeats, seconds, max_minutes)
        count = partial(search.count_requests, host)
        searches[host] = []
        for subject in search.not_barred(host, subjects_on(host, found.study, found.facts, workload)):
            rounds = search.rounds(subject)
            counts_hosts = not (by or highest) and has_demand(subject)
            finder = (HostsSearch if counts_hosts else CapacitySearch)(
                subject, goal, rounds, count, search.teller(subject)
            )
            searches[host].append(partial(find, finder, rounds))
    answers = search.run_to_end(searches)
    if as_json:
        print(json.dumps(answers, indent=2))
    lines = [*map(_describe, answers), *(f"Report: {path}" for path in search.report())]
    unanswered = [answer for answer in answers if answer["capacity"] is None]
    failed = any(not (answer["out_of_time"] or answer["hosts_needed"]) for answer in unanswered)
    search.exit(lines, as_json, failed, undecided=bool(unanswered))


def _describe(answer: "CapacityAnswer") -> str:
    subject = f"{answer['server']} on {answer['host']}, {answer['workload']}, within {answer['slo']}"
    if answer["peak_rate"]:
        return f"{subject}: {_describe_hosts(answer)}"
    tried = ", ".join(f"{load['value']:g} {'meets' if load['meets'] else 'misses'}" for load in answer["loads"])
    if answer["out_of_time"]:
        return f"{subject}: undecided, as --max-minutes ended the search. Give it more to go on.\n  Tried: {tried}."
    if answer["capacity"] is None:
        return f"{subject}: no load meets it.\n  Tried: {tried}."
    load = f"{answer['shape']} {answer['capacity']:g}"
    if answer["shape"] == "rate":
        load += "/s"
    if answer["at_least"]:
        load = f"at least {load}"
    tokens = "output tokens" if answer["output_throughput"] else "input tokens"
    parts = [load, f"{answer['output_throughput'] or answer['input_throughput']:.1f} {tokens}/s"]
    if cost := answer["cost_per_million_output_tokens"] or answer["cost_per_million_input_tokens"]:
        parts.append(f"{cost:.3g} per million {tokens}")
    if isinstance(answer["kv_cache_gib"], int):
        parts.append(f"with fleet_kv_cache_gib {answer['kv_cache_gib']}")
    notes = "".join(f"\n  Note: {note}." for note in answer["notes"])
    return f"{subject}: {', '.join(parts)}.\n  Tried, in {answer['runs']} runs: {tried}.{notes}"


def _describe_hosts(answer: "CapacityAnswer") -> str:
    if not answer["hosts_needed"]:
        return f"no number of hosts meets it, as {answer['notes'][0]}."
    simulated = f"about {answer['hosts_needed']} host{'s' if answer['hosts_needed'] > 1 else ''} by simulation"
    if hosts := answer["hosts_enough"]:
        lines = [f"{hosts} {'host is' if hosts == 1 else 'hosts are'} enough."]
    elif answer["out_of_time"]:
        lines = [f"{simulated}. --max-minutes left no time to confirm it. Give it more."]
    else:
        lines = [f"{simulated}, which no replay confirms."]
    assumed, *cautions = answer["notes"]
    lines.append(f"It assumes {assumed}.")
    if answer["loads"]:
        tried = "; ".join(f"for {load['hosts']}, {'met' if load['meets'] else 'missed'}" for load in answer["loads"])
        lines.append(f"The SLO in the replays, by number of hosts: {tried}.")
    return "\n  ".join([*lines, *(f"Note: {caution}." for caution in cautions)])
