"""How the controller's time grows with the number of hosts, and what a rerun of provisioning costs.

Needs root. From the checkout: .venv/bin/python -m benchmarks.fleet_scale [--hosts 1 5 10 20]
The hosts are systemd containers with the stand-in for vLLM. They share this machine's cores with the controller, so
wall time includes their work. Controller CPU is ansible-playbook and its children, without SSH's background masters.
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from tests.hosts.tree import why_unavailable
from tests.molecule.scenario import Scenario
from tests.molecule.stored import assert_each_planned_run_is_sound_once

RUNS = 2
RERUN_TARGET_SECONDS = 15
STUDY = {
    "fleet_vllm_source": "{{ lab_standin }}",
    "fleet_vllm_sha256": "{{ lab_standin_sha256 }}",
    "fleet_kv_cache_gib": 1,
    "fleet_models": {"tiny": {"id": "{{ lab_model }}"}},
    "fleet_repeats": RUNS,
    "fleet_workloads": {"short": {"input_tokens": 32, "output_tokens": 16, "prompts": 8, "concurrency": 2}},
}
SLOW_HOST = {"fleet_extra_env": {"STANDIN_TOKEN_MS": 100}}


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    output: str


@contextmanager
def fleet_of(count: int) -> Iterator[Any]:
    """New hosts, of which the first is the slow one."""
    hosts = {f"host{number}": {} if number else SLOW_HOST for number in range(count)}
    with tempfile.TemporaryDirectory(prefix="fleet-scale-") as folder:
        lab = Scenario(folder)
        try:
            lab.create({"measured": {"hosts": hosts, "vars": STUDY}})
            yield lab
        finally:
            lab.down()


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def play(lab: Any, playbook: str) -> Cost:
    wall = time.monotonic()
    cpu = children_cpu()
    command = lab.start(["ansible-playbook", playbook], "measured", {}).finish(seconds=3600)
    return Cost(time.monotonic() - wall, children_cpu() - cpu, command.stdout)


def whole_study(count: int) -> Cost:
    with fleet_of(count) as lab:
        cost = play(lab, "site.yml")
        for name in lab.hosts:
            assert_each_planned_run_is_sound_once(lab.results / "default" / name, RUNS)
    print(f"{count} of {count} hosts finished in {cost.wall:.0f} s", file=sys.stderr)
    return cost


def reruns(count: int) -> list[float]:
    with fleet_of(1) as lab:
        _, *costs = (play(lab, "playbooks/provision.yml") for _ in range(1 + count))
    if any("changed=0" not in cost.output for cost in costs):
        sys.exit("A rerun of provisioning changed the host.")
    return [cost.wall for cost in costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, nargs="+", default=[1, 5, 10, 20], help="the sizes of fleet")
    parser.add_argument("--reruns", type=int, default=3, help="timed reruns of provisioning")
    args = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    costs = {count: whole_study(count) for count in sorted(args.hosts)}
    fewest, base = next(iter(costs.items()))
    rows = [
        [count, cost.wall, cost.cpu, cost.cpu / count, count / fewest, cost.cpu / base.cpu, cost.wall / base.wall]
        for count, cost in costs.items()
    ]
    headers = ["Hosts", "Wall s", "Controller CPU s", "CPU s a host", "Hosts x", "CPU x", "Wall x"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))
    if args.reruns:
        seconds = reruns(args.reruns)
        print(
            f"\nNo-change rerun of provisioning, one host: median {statistics.median(seconds):.1f} s "
            f"({min(seconds):.1f} to {max(seconds):.1f}; the target is under {RERUN_TARGET_SECONDS} s)"
        )


if __name__ == "__main__":
    main()
