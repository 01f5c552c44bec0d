"""`vllm-fleet tune` from vLLM's defaults, beside a full grid of the same knobs, on real vLLM on this machine.

The grid has one run for each distinct server that the knobs can reach. Tuning gets half as many, confirmation included.
"""

import argparse
import json
from pathlib import Path

from demo_host import DemoHost
from tabulate import tabulate
from vllm_fleet.control.modules import module
from vllm_fleet.search.knobs import behaviour, knob_names, values_of, vllm_defaults
from vllm_fleet.search.subject import Subject, subjects_on
from vllm_fleet.study.knobs import turn
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.variables import load_study

SHOWN = ("dtype", "reserved_cpus", "data_parallel_size", "enforce_eager", "preload")


def this_machine(host: DemoHost) -> Subject:
    study = load_study(host.variables)
    models = [{"name": name, "id": model.id, "path": host.scratch} for name, model in study.models.items()]
    request = {"root": Path.cwd(), "models": models, "ports": [], "paths": [], "download_env": {}}
    facts = module("fleet_facts").gather(request | {"closed_network": False, "hf_token": None})
    return subjects_on("this-machine", study, facts, None)[0]


def full_grid(subject: Subject) -> dict[str, Settings]:
    grid: dict[str, Settings] = {}
    pending = [vllm_defaults(subject)]
    for settings in pending:
        layout = subject.layout(settings)
        if layout.fits and grid.setdefault(behaviour(subject, settings, layout), settings) is settings:
            knobs = knob_names(subject)
            pending += [turn(settings, knob, value) for knob in knobs for value in values_of(knob, subject, settings)]
    return grid


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold", action="append", default=[], help="a knob that neither side turns, to save time")
    host = DemoHost(parser)
    host.variables["fleet_knobs"] = dict.fromkeys(host.arguments.hold)
    subject = this_machine(host)
    grid = full_grid(subject)
    budget = len(grid) // 2
    repeats = "3" if budget >= 12 else "2"
    (tuning,) = host.fleet("tune", "--start", "vllm", "--max-runs", str(budget), "--repeats", repeats)
    print(json.dumps({key: tuning[key] for key in ("verdict", "settings", "confirmation", "runs")}), flush=True)

    report = host.study(variants={f"grid{n}": each.model_dump() for n, each in enumerate(grid.values())})
    measured = {run["variant"]: run["output_throughput"] for run in report["runs"] if run["status"] != "invalid"}
    speeds = {same: measured[f"grid{n}"] for n, same in enumerate(grid)}
    rows = [[speeds[same], *(getattr(settings, name) for name in SHOWN)] for same, settings in grid.items()]
    print(tabulate(sorted(rows, key=lambda row: -row[0]), ["Output tok/s", *SHOWN], floatfmt=".1f"))

    winner = subject.as_sized().model_copy(update=tuning["settings"])
    in_grid, best = speeds[behaviour(subject, winner, subject.layout(winner))], max(speeds.values())
    print(f"runs: tuning {tuning['runs']}, the grid {len(grid)}")
    print(f"the winner over the grid's best, both in the grid: {in_grid / best:.2f}")
    if check := tuning["confirmation"]:
        print(f"the winner's confirmed throughput over the grid's best: {check['winner'] / best:.2f}")
        print(f"ratio={check['ratio']:.2f}")


if __name__ == "__main__":
    main()
