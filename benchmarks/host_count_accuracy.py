"""Holds the count of hosts against real vLLM on this machine, for three unlike workloads.

study     Runs an ordinary study of closed loops, from which the highest rate is predicted.
confirm   Has `capacity` confirm a rate for one host.
measure   Sends ten minutes of fresh arrivals at that rate, and finds the highest rate with more long runs. These use
          vLLM's bare client, on a server that the product did not start.
errors    Prints the predictions beside what was measured.
"""

import argparse
import csv
import gzip
import json
import math
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from demo_host import EMBEDDER, MODEL, DemoHost
from real_server import Server, plain_env, started, wait_until_ready
from vllm_fleet.cli.this_machine import free_port
from vllm_fleet.counting.estimate import Estimate, estimate_hosts
from vllm_fleet.results.load import load_results
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.slo import parse_slo

SHRINK = 4  # Azure's lengths are for GPUs.
LONG_SECONDS = 300
FRESH_SECONDS = 600
LEAD_SECONDS = 15


@dataclass(frozen=True)
class Case:
    model: dict[str, str]
    workload: dict[str, Any]
    slo: str
    replays: int = 3


def cases(folder: Path) -> dict[str, Case]:
    # Runs of a few seconds would sample too little of a machine whose speed wanders.
    support = {"dataset": "prompts", "source": str(folder / "support.jsonl"), "prompts": 256, "concurrency": [2, 8, 32]}
    azure = {"dataset": "prompts", "source": str(folder / "azure.jsonl"), "prompts": 48, "concurrency": [1, 4, 12]}
    texts = {"kind": "embed", "input_tokens": "40-200", "batch_size": 4, "prompts": 1024, "concurrency": [1, 4, 12]}
    return {
        "support": Case(MODEL, support, "ttft:p95<1s,tpot:p95<150ms"),
        "azure": Case(MODEL, azure, "ttft:p95<1500ms,tpot:p95<200ms", replays=1),
        "embed": Case(EMBEDDER, texts, "e2el:p95<250ms"),
    }


def write_logs(support: Path, azure: Path, folder: Path) -> None:
    """The chats lose their times, and the rows with tools, which SmolLM2 cannot use. The trace keeps its times."""
    with gzip.open(support, "rt") as lines, (folder / "support.jsonl").open("w") as out:
        for row in map(json.loads, lines):
            request = row["request"]
            if not ("tools" in request or "response_format" in request):
                del row["timestamp"]
                row["response"].pop("created", None)
                print(json.dumps(row), file=out)
    with azure.open() as lines, (folder / "azure.jsonl").open("w") as out:
        for time, prompt, reply in list(csv.reader(lines))[1:]:
            lengths = {"prompt_tokens": 4 + int(prompt) // SHRINK, "completion_tokens": 2 + int(reply) // SHRINK}
            print(json.dumps({"timestamp": datetime.fromisoformat(time[:26]).timestamp(), **lengths}), file=out)


class Trial:
    """One workload's study, long runs and confirmation, all kept in one folder."""

    def __init__(self, host: DemoHost, name: str, case: Case, folder: Path) -> None:
        self.host = host
        self.name = name
        self.case = case
        self.folder = folder
        self.study = folder / f"{folder.name}-{name}"
        self.long_runs = folder / f"{name}-long.jsonl"
        self.confirmed = folder / f"{name}-confirmed.json"
        host.variables |= {
            "fleet_study": self.study.name,
            "fleet_results_dir": str(folder),
            "fleet_models": {"model": case.model},
            "fleet_workloads": {name: case.workload},
            "fleet_slo": case.slo,
            "fleet_enforce_eager": True,
            "fleet_kv_cache_gib": 2,
            "fleet_restart": "repeat",
        }

    def run_study(self) -> None:
        self.host.study(repeats=2)

    def confirm(self) -> None:
        """Asks `capacity` for the most that its own runs promise of one host, and for less if that is not confirmed."""
        self._capacity(rate=1, minutes=1)  # Only its first runs.
        rate = math.inf
        while True:
            rate = min(0.9 * rate, 0.98 * self._highest_rate(self._of_capacity(), cautious=True))
            answer = self._capacity(rate, minutes=11)  # One round of replays.
            if answer["hosts_enough"] == 1:
                self.confirmed.write_text(json.dumps(answer))
                return

    def _capacity(self, rate: float, minutes: int) -> Any:
        options = ("--repeats", str(self.case.replays), "--max-minutes", str(minutes), "--target-rate", f"{rate:.3g}")
        (answer,) = self.host.fleet("capacity", *options, may_fail=True)
        return answer

    def measure(self) -> None:
        """Sends the confirmed rate, and then makes long runs until they lie on both sides of the limit."""
        rate = json.loads(self.confirmed.read_text())["capacity"]
        predicted = self._highest_rate(self._closed_loops(), cautious=False)
        with self._bare_server() as server:
            self._send(server, rate, 5)
            self._keep(self._send(server, rate, FRESH_SECONDS), "confirmed")
            while all(run["strain"] < 1 for run in self._kept()):
                rate = max(rate * 1.2, predicted)
                self._keep(self._send(server, rate, LONG_SECONDS), "long")
            while all(run["strain"] >= 1 for run in self._kept()):
                rate /= 1.2
                self._keep(self._send(server, rate, LONG_SECONDS), "long")

    def errors(self) -> None:
        """The measured limit is where the line between the two long runs around it crosses the SLO, in logs."""
        runs = self._kept()
        above = min((run for run in runs if run["strain"] >= 1), key=lambda run: run["rate"])
        below = max((run for run in runs if run["rate"] < above["rate"]), key=lambda run: run["rate"])
        way = math.log(below["strain"]) / math.log(below["strain"] / above["strain"])
        measured = below["rate"] * (above["rate"] / below["rate"]) ** way
        predicted = self._highest_rate(self._closed_loops(), cautious=False)
        print(f"{self.name}: predicted {predicted:.3g}/s, measured {measured:.3g}/s, {predicted / measured - 1:+.0%}")
        refitted = self._highest_rate(self._of_capacity(), cautious=False)
        print(f"  from the runs and replays of `capacity`: {refitted:.3g}/s, {refitted / measured - 1:+.0%}")
        for run in runs:
            words = []
            for objective, ms in (
                self._estimate(self._closed_loops(), run["rate"]).search.worst_trial(1, 1).slo_check.observed_ms.items()
            ):
                seen = run[objective.latency.name]
                words.append(f"{objective.latency.name} {ms:.0f} for {seen:.0f} ms, {ms / seen - 1:+.0%}")
            print(f"  {run['purpose']}, {run['rate']:.3g}/s for {run['seconds']} s: {'; '.join(words)}")

    def _of_capacity(self) -> list[Run]:
        return [run for run in load_results([Path(f"{self.study}-capacity")]).runs if run.is_sound]

    def _closed_loops(self) -> list[Run]:
        """Those of the study or, if that stage was left out, those with which `capacity` began."""
        if self.study.exists():
            return [run for run in load_results([self.study]).runs if run.is_sound]
        return [run for run in self._of_capacity() if not run.replay]

    def _estimate(self, runs: list[Run], rate: float) -> Estimate:
        replays = [run for run in runs if run.replay]
        return estimate_hosts([run for run in runs if not run.replay], replays, parse_slo(self.case.slo), rate)

    def _highest_rate(self, runs: list[Run], cautious: bool) -> float:
        """Searches up from a rate that is surely carried."""
        estimate = self._estimate(
            runs, 0.2 * max(record["figures"]["request_throughput"] for record in self._records())
        )
        if not cautious:
            return estimate.search.highest_rate(1, 1)
        near = self._estimate(
            runs, 0.7 * estimate.search.highest_rate(1, estimate.caution)
        )  # Luck depends on the rate.
        return near.search.highest_rate(1, near.caution)

    def _records(self) -> list[Any]:
        return [
            json.loads(path.read_text()) for path in (run.path.with_name("record.json") for run in self._closed_loops())
        ]

    def _kept(self) -> list[Any]:
        return [json.loads(line) for line in self.long_runs.read_text().splitlines()]

    def _keep(self, run: dict[str, float], purpose: str) -> dict[str, float]:
        with self.long_runs.open("a") as out:
            print(json.dumps({"purpose": purpose, **run}), file=out)
        return run

    @contextmanager
    def _bare_server(self) -> Iterator[Server]:
        """A server with the command and the environment that the study's had."""
        recorded = self._records()[0]["server"]
        port = free_port()
        argv = list(recorded["argv"])
        argv[argv.index("--port") + 1] = str(port)
        server = Server(argv, plain_env(Path(argv[0]).parents[1], self.folder) | recorded["env"], port)
        with started(server, self.folder / "server.log") as process:
            wait_until_ready(server, process, self.folder / "server.log")
            yield server

    def _send(self, server: Server, rate: float, seconds: float) -> dict[str, float]:
        """Sends fresh arrivals, and returns the SLO's percentiles and the worst one's share of its limit."""
        client = self._records()[0]["client"]
        seed = random.randrange(2**31)
        argv = [client["argv"][0], "bench", "serve", "--port", str(server.port), "--seed", str(seed)]
        for flag in ("--model", "--tokenizer", "--backend", "--endpoint"):
            argv += [flag, client["argv"][client["argv"].index(flag) + 1]]
        argv += self._requests(rate, seconds + LEAD_SECONDS, random.Random(seed), client["argv"])
        argv += ["--extra-body", json.dumps({"cache_salt": str(seed)}), "--ready-check-timeout-sec", "0"]
        argv += [
            "--save-result",
            "--save-detailed",
            "--disable-tqdm",
            "--result-filename",
            str(self.folder / "long.json"),
        ]
        if client["cpus"]:
            argv = ["taskset", "-c", client["cpus"], *argv]
        subprocess.run(
            argv, env=plain_env(Path(client["argv"][0]).parents[1], self.folder), check=True, capture_output=True
        )
        result = json.loads((self.folder / "long.json").read_text())
        assert not any(result["errors"]), "a request failed"
        lead = round(rate * LEAD_SECONDS)
        times = {"e2el": np.array(result["latencies"][lead:])}
        if "ttfts" in result:
            times["ttft"] = np.array(result["ttfts"][lead:])
            times["tpot"] = (times["e2el"] - times["ttft"]) / np.maximum(np.array(result["output_lens"][lead:]) - 1, 1)
        run = {"rate": rate, "seconds": seconds, "strain": 0.0}
        for objective in parse_slo(self.case.slo).objectives:
            run[objective.latency.name] = 1000 * float(np.percentile(times[objective.latency.name], 95))
            run["strain"] = max(run["strain"], run[objective.latency.name] / objective.limit_ms)
        print(self.name, run, flush=True)
        return run

    def _requests(self, rate: float, seconds: float, chance: random.Random, measured: list[str]) -> list[str]:
        count = round(rate * seconds)
        rows = self.folder / "rows.jsonl"
        if self.name == "embed":
            flags = ("--dataset-name", "--random-input-len", "--random-batch-size", "--random-range-ratio")
            lengths = [word for flag in flags for word in (flag, measured[measured.index(flag) + 1])]
            return [*lengths, "--num-prompts", str(4 * count), "--request-rate", str(rate)]
        log = [json.loads(line) for line in Path(self.case.workload["source"]).read_text().splitlines()]
        if self.name == "azure":
            sent = _thinned(log, rate, seconds, chance)
            arguments = ["--dataset-name", "timed_trace", "--timed-trace-chunk-hash-size", "4096"]
        else:
            first = chance.randrange(len(log))
            sent = [_rendered(log[(first + number) % len(log)]) for number in range(count)]
            arguments = ["--dataset-name", "custom", "--custom-output-len", "-1", "--skip-chat-template"]
            arguments += ["--disable-shuffle", "--ignore-eos", "--request-rate", str(rate)]
        rows.write_text("".join(json.dumps(row) + "\n" for row in sent))
        return [*arguments, "--dataset-path", str(rows), "--num-prompts", str(len(sent)), "--temperature", "0"]


def _thinned(trace: list[Any], rate: float, seconds: float, chance: random.Random) -> list[dict[str, object]]:
    """A fresh draw from the trace's busiest stretch, at its own times, whose busiest five minutes have this rate."""
    times = np.array([row["timestamp"] for row in trace])
    in_five_minutes = np.searchsorted(times, times + LONG_SECONDS) - np.arange(len(times))
    share = rate * LONG_SECONDS / in_five_minutes.max()
    assert share <= 1, "this machine is faster than the trace"
    middle = times[in_five_minutes.argmax()] + (LONG_SECONDS - LEAD_SECONDS) / 2
    rows = []
    for number, row in enumerate(trace):
        offset = row["timestamp"] - (middle - seconds / 2)
        if 0 <= offset < seconds and chance.random() < share:
            lengths = {"input_length": row["prompt_tokens"], "output_length": row["completion_tokens"]}
            rows.append({"timestamp": offset, **lengths, "hash_ids": [number]})
    return rows


def _rendered(row: Any) -> dict[str, object]:
    turns = [f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in row["request"]["messages"]]
    reply = row["response"]["usage"]["completion_tokens"]
    return {"prompt": "".join(turns) + "<|im_start|>assistant\n", "output_tokens": reply}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--support", type=Path, required=True, help="a gzipped log of chats")
    parser.add_argument("--azure", type=Path, required=True, help="Azure's conversation trace of 2023, as CSV")
    parser.add_argument("--out", type=Path, required=True, help="where all stages keep their results")
    parser.add_argument("--stages", nargs="+", default=["study", "confirm", "measure", "errors"])
    parser.add_argument("--cases", nargs="+", default=["support", "azure", "embed"])
    host = DemoHost(parser)
    arguments = host.arguments
    folder = arguments.out.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    write_logs(arguments.support, arguments.azure, folder)
    for name in arguments.cases:
        trial = Trial(host, name, cases(folder)[name], folder)
        stages = {"study": trial.run_study, "measure": trial.measure, "confirm": trial.confirm, "errors": trial.errors}
        for stage in arguments.stages:
            stages[stage]()


if __name__ == "__main__":
    main()
