"""Wall time minus measured time: vllm-fleet beside `vllm bench sweep serve` and beside the recipe in a shell loop.

Runs real vLLM on this machine, in the demo's folder. Both sides get the same venv, settings and workload, and start
with empty compile caches. Ours is the whole of `ansible-playbook site.yml`, report included.
"""

import argparse
import json
import math
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy import stats
from tabulate import tabulate
from vllm_fleet.cli.this_machine import write_demo_inventory
from vllm_fleet.common.collection_files import resource

COMMON = {
    "fleet_supervisor": "process",
    "fleet_models": {"smollm2": {"id": "HuggingFaceTB/SmolLM2-135M-Instruct"}},
}
SHORT = {"prompts": 8, "output_tokens": 16}
OUR_LEVERS = ("VLLM_USE_AOT_COMPILE", "TORCHINDUCTOR_CACHE_DIR")


@dataclass(frozen=True)
class Side:
    wall: float
    results: list[dict[str, Any]]

    @property
    def overhead(self) -> float:
        return self.wall - sum(float(result["duration"]) for result in self.results)

    @property
    def throughputs(self) -> dict[tuple[int, int], float]:
        return {
            (each["max_concurrency"], each["total_input_tokens"]): each["output_throughput"] for each in self.results
        }


def timed(argv: list[str], env: dict[str, str], log: Path, results: Callable[[], list[Path]], expected: int) -> Side:
    began = time.monotonic()
    with log.open("w") as output:
        child = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            code = child.wait()
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGINT)
            raise
    side = Side(time.monotonic() - began, [json.loads(path.read_text()) for path in results()])
    if code or len(side.results) != expected or any(each["completed"] != each["num_prompts"] for each in side.results):
        sys.exit(f"{argv[0]} did not finish its {expected} runs. See {log}.")
    return side


def playbook(name: str, hosts: Path, variables: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    program = Path(sys.executable).with_name("ansible-playbook")
    argv = [str(program), str(resource(name)), "-i", str(hosts), "-e", json.dumps(COMMON | variables)]
    return argv, {**os.environ, "ANSIBLE_CONFIG": str(resource("ansible.cfg"))}


def ours(hosts: Path, variables: dict[str, Any], scratch: Path, runs: int) -> tuple[Side, dict[str, Any]]:
    caches = {"VLLM_CACHE_ROOT": str(scratch / "our-cache"), "TORCHINDUCTOR_CACHE_DIR": str(scratch / "our-inductor")}
    variables = variables | {"fleet_study": scratch.name, "fleet_results_dir": str(scratch), "fleet_extra_env": caches}
    argv, env = playbook("playbooks/provision.yml", hosts, variables)
    timed(argv, env, scratch / "provision.log", list, expected=0)
    side = timed(
        *playbook("playbooks/site.yml", hosts, variables),
        scratch / "ours.log",
        lambda: sorted(scratch.glob("*/*/runs/*/result.json")),
        runs,
    )
    return side, json.loads((hosts.parent / "host/config/plan.json").read_text())


def peer_setup(plan: dict[str, Any], scratch: Path) -> tuple[list[str], dict[str, str], list[str]]:
    """Our server and client commands, with none of our levers."""
    (server,) = plan["servers"].values()
    env = {name: value for name, value in server["env"].items() if name not in OUR_LEVERS}
    env |= {"VLLM_CACHE_ROOT": str(scratch / "peer-cache"), "TMPDIR": tempfile.mkdtemp(prefix="peer-")}
    return server["argv"], env, plan["points"][0]["argv"]


def sweep(plan: dict[str, Any], scratch: Path) -> Side:
    serve, env, bench = peer_setup(plan, scratch)
    points = [
        {"max_concurrency": point["load"]["value"], "random_input_len": point["workload"]["input_tokens"]}
        for point in plan["points"]
    ]
    (scratch / "points.json").write_text(json.dumps(points))
    argv = [serve[0], "bench", "sweep", "serve", "--serve-cmd", shlex.join(serve), "--bench-cmd", shlex.join(bench)]
    argv += ["--bench-params", str(scratch / "points.json"), "--num-runs", "1", "--server-ready-timeout", "900"]
    argv += ["-o", str(scratch / "peer"), "-e", "sweep"]
    return timed(argv, env, scratch / "peer.log", lambda: sorted(scratch.glob("peer/**/run=*.json")), len(points))


def shell_loop(plan: dict[str, Any], scratch: Path) -> Side:
    serve, env, bench = peer_setup(plan, scratch)
    (model,) = plan["models"].values()
    chat = json.dumps(
        {"model": model["id"], "messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 12}
    )
    url = next(iter(plan["servers"].values()))["url"]
    warmups = plan["points"][0]["workload"]["warmups"]
    script = f"""
    for c in {" ".join(str(point["load"]["value"]) for point in plan["points"])}; do
      {shlex.join(serve)} &
      until curl -sf {url}/health; do kill -0 $! || exit 1; sleep 1; done
      curl -sf {url}/v1/chat/completions -H 'Content-Type: application/json' -d {shlex.quote(chat)}
      {shlex.join(bench)} --max-concurrency $c --num-warmups {warmups} \
        --result-dir {scratch}/peer --result-filename $c.json
      kill $!; wait
    done"""
    return timed(
        ["sh", "-c", script],
        env,
        scratch / "peer.log",
        lambda: sorted(scratch.glob("peer/*.json")),
        len(plan["points"]),
    )


def agreement(us: Side, peer: Side) -> str:
    """Our throughput over the peer's, paired by load point, with its 95% interval."""
    logs = [math.log(value / peer.throughputs[point]) for point, value in us.throughputs.items()]
    middle = statistics.fmean(logs)
    half = stats.t.ppf(0.975, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return f"{math.exp(middle):.2f} ({math.exp(middle - half):.2f} to {math.exp(middle + half):.2f})"


CASES: dict[str, tuple[str, int, Callable[[dict[str, Any], Path], Side], dict[str, Any]]] = {
    "sweep": (
        "9 load points on one server",
        9,
        sweep,
        {
            "fleet_restart": "repeat",
            "fleet_enforce_eager": True,
            "fleet_workloads": {"w": SHORT | {"input_tokens": [32, 48, 64], "concurrency": [1, 2, 4], "warmups": 0}},
        },
    ),
    "fresh": (
        "a fresh compiled server for each of 4 runs",
        4,
        shell_loop,
        {"fleet_workloads": {"w": SHORT | {"input_tokens": 64, "concurrency": [1, 2, 3, 4], "warmups": 5}}},
    ),
}


def pair(name: str, hosts: Path, plan_for_peer_first: dict[str, Any] | None) -> tuple[Side, Side, dict[str, Any]]:
    """The peer needs our plan, so it can go first only once there is one."""
    _, runs, run_peer, variables = CASES[name]
    scratch = Path(tempfile.mkdtemp(prefix=f"overhead-{name}-", dir=hosts.parent))
    peer = run_peer(plan_for_peer_first, scratch) if plan_for_peer_first else None
    us, plan = ours(hosts, variables, scratch, runs)
    return us, peer or run_peer(plan, scratch), plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path("demo"), help="where vLLM is, or will be, installed")
    parser.add_argument("--case", choices=CASES, action="append", help="only this case")
    parser.add_argument("--pairs", type=int, default=3, help="the sides go first in turn")
    arguments = parser.parse_args()
    hosts = write_demo_inventory(arguments.dir.absolute())[-1]
    rows: list[tuple[object, ...]] = []
    medians = []
    for name in arguments.case or CASES:
        plan = None
        ratios = []
        for number in range(arguments.pairs):
            us, peer, plan = pair(name, hosts, plan if number % 2 else None)
            ratios.append(us.overhead / peer.overhead)
            rows.append((CASES[name][0], us.overhead, peer.overhead, ratios[-1], agreement(us, peer)))
            print(f"{name}: ours {us.overhead:.0f} s, the peer's {peer.overhead:.0f} s", flush=True)
        medians.append(statistics.median(ratios))
        rows.append(("  the median", None, None, medians[-1], None))
    headers = ["Case", "Our overhead, s", "Peer's, s", "Ratio", "Our throughput / peer's (95%)"]
    print(tabulate(rows, headers, floatfmt=("", ".0f", ".0f", ".2f")))
    print(f"ratio={medians[0]:.2f}")


if __name__ == "__main__":
    main()
