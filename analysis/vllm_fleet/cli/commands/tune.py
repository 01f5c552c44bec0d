"""vllm-fleet tune."""

import json
from functools import partial
from typing import Annotated, Literal

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options
from vllm_fleet.common.errors import FleetError


@takes_ansible_options
def command(
    target: Target,
    model: options.Models = None,
    workload: options.Workload = None,
    build: Annotated[str | None, typer.Option(help="The build to tune, if the study has several.")] = None,
    slo: options.Slo = None,
    max_runs: Annotated[int, typer.Option(min=1, help="The budget for each host and model.")] = 40,
    max_minutes: options.MaxMinutes = None,
    repeats: Annotated[
        int, typer.Option(min=2, help="Fresh repeats a side that confirm the winner, at the least.")
    ] = 3,
    start: Annotated[
        Literal["sized", "vllm"], typer.Option(help="Begin at the sized settings, or at vLLM's defaults.")
    ] = "sized",
    knob: Annotated[list[str] | None, typer.Option(help="Turn only this knob.")] = None,
    pause_serving: options.PauseServing = False,
    as_json: options.Json = False,
) -> None:
    """Find the settings with the most throughput, within an SLO if there is one. Run it again to resume.

    Exits 3 if the budget ended before it could tell.
    """
    from vllm_fleet.cli.search.run_on_hosts import Search
    from vllm_fleet.report.sections.tuning import trials_table, tuning_line
    from vllm_fleet.report.terminal import table_text
    from vllm_fleet.results.native.tuning import Tuning
    from vllm_fleet.search.rounds import Rounds
    from vllm_fleet.search.server_under_test import subjects_on
    from vllm_fleet.search.tune import Tuner, TuningGoal
    from vllm_fleet.search.tuned_inventory import store_tuning, write_tuned_inventory
    from vllm_fleet.study.slo import parse_slo

    def tune(tuner: Tuner, rounds: Rounds) -> Tuning:
        tuning = tuner.run()
        if tuning.verdict == "failed":
            rounds.forget_failures()
        store_tuning(search.folder_of(tuning.host), tuning)
        return tuning

    target = target.setting(only_models=model, pause_serving=pause_serving)
    search = Search(target, "tune", slo)
    searches = {}
    for host, found in search.hosts.items():
        builds = [name for name, each in found.study.builds.items() if not each.client_only]
        if build not in builds and (build or len(builds) > 1):
            raise FleetError(f"--build: name the one to tune on {host}, of {', '.join(builds)}.")
        within = parse_slo(found.study.slo) if found.study.slo else None
        goal = TuningGoal(within, max_runs, max_minutes, repeats, start == "vllm", tuple(knob or ()))
        subjects = subjects_on(host, found.study.without_variants(), found.facts, workload)
        subjects = search.not_barred(host, [each for each in subjects if build in (None, each.server.build)])
        chosen = [(each, search.rounds(each)) for each in subjects]
        count = partial(search.count_requests, host)
        searches[host] = [
            partial(tune, Tuner(subject, goal, rounds, count, search.teller(subject)), rounds)
            for subject, rounds in chosen
        ]
    tunings = search.run_to_end(searches)

    earlier = {host: found.study.tuned for host, found in search.hosts.items()}
    folders = dict.fromkeys(search.hosts[tuning.host].folder for tuning in tunings)
    written = {folder: write_tuned_inventory(folder, earlier) for folder in folders}
    if as_json:
        paths = (written[search.hosts[tuning.host].folder] for tuning in tunings)
        answers = [
            each.model_dump() | {"inventory": path and str(path)} for each, path in zip(tunings, paths, strict=True)
        ]
        print(json.dumps(answers, indent=2))
    lines = [f"{': '.join(tuning_line(each))}\n\n{table_text(trials_table(each))}\n" for each in tunings]
    lines += [f"Settings, for -i after your inventory: {path}" for path in written.values() if path]
    lines += [f"Report: {path}" for path in search.report()]
    verdicts = {tuning.verdict for tuning in tunings}
    search.exit(lines, as_json, failed="failed" in verdicts, undecided="undecided" in verdicts)
