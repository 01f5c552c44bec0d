"""vllm-fleet capacity."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options
from vllm_fleet.common.errors import FleetError

if TYPE_CHECKING:
    from vllm_fleet.search.capacity import CapacityAnswer


@takes_ansible_options
def command(
    target: Target,
    model: options.Models = None,
    workload: options.Workload = None,
    slo: options.Slo = None,
    by: Annotated[
        Literal["concurrency", "rate"], typer.Option(help="Requests in flight, or Poisson arrivals a second.")
    ] = "concurrency",
    highest: Annotated[
        float | None, typer.Option("--max", min=0.001, max=1e6, help="The highest load to try. [default: 256, or 32/s]")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Fresh repeats that confirm the load.")] = 3,
    seconds: Annotated[float, typer.Option(min=1, max=86400, help="How long arrivals last, at the least.")] = 60,
    max_minutes: options.MaxMinutes = None,
    pause_serving: options.PauseServing = False,
    as_json: options.Json = False,
) -> None:
    """Find the highest load that meets an SLO. Run it again to resume.

    Exits 3 if the time ended before it could tell.
    """
    from vllm_fleet.cli.search.run_on_hosts import Search
    from vllm_fleet.search.capacity import CapacityGoal, CapacitySearch
    from vllm_fleet.search.rounds import NothingMeasured, Rounds
    from vllm_fleet.search.server_under_test import subjects_on
    from vllm_fleet.study.slo import parse_slo

    def find(finder: CapacitySearch, rounds: Rounds) -> "CapacityAnswer":
        try:
            return finder.run()
        except NothingMeasured:
            rounds.forget_failures()
            raise

    own = options.words(workload=workload, slo=slo, by=by, max=highest, seconds=seconds, pause_serving=pause_serving)
    target = target.asked_by("capacity", own, model)
    target = target.setting(only_models=model, pause_serving=pause_serving)
    search = Search(target, "capacity", slo)
    searches = {}
    for host, found in search.hosts.items():
        if not found.study.slo:
            raise FleetError("--slo: capacity needs one, such as 'ttft:p95<3s,tpot:p95<100ms'. Or set fleet_slo.")
        goal = CapacityGoal(parse_slo(found.study.slo), by, highest, repeats, seconds, max_minutes)
        chosen = [(each, search.rounds(each)) for each in subjects_on(host, found.study, found.facts, workload)]
        count = partial(search.count_requests, host)
        searches[host] = [
            partial(find, CapacitySearch(each, goal, rounds, count, search.teller(each)), rounds)
            for each, rounds in chosen
        ]
    answers = search.run_to_end(searches)
    if as_json:
        print(json.dumps(answers, indent=2))
    lines = [*map(_describe, answers), *(f"Report: {path}" for path in search.report())]
    failed = any(answer["capacity"] is None and not answer["out_of_time"] for answer in answers)
    search.exit(lines, as_json, failed, undecided=any(answer["out_of_time"] for answer in answers))


def _describe(answer: "CapacityAnswer") -> str:
    subject = f"{answer['server']} on {answer['host']}, {answer['workload']}, within {answer['slo']}"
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
