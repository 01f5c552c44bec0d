"""Time and memory of a report that counts some 50 hosts for a million requests, beside pandas reading that log."""

import argparse
import json
import math
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_results
from vllm_fleet.results.load import Results
from vllm_fleet.study.slo import parse_slo

from tests.unit.counting.worlds import SMALL, Host, World, requests_at

SLO = "ttft:p95<3s,tpot:p95<200ms"
DAY = 86400


def prepare(folder: Path, count: int, turns: int) -> list[Any]:
    """Writes a day's log with a peak of four times its mean, and returns the runs of a study of it."""
    chance = random.Random(0)
    times: list[float] = []
    while len(times) < count:
        moment = chance.uniform(0, DAY)
        if chance.random() < 0.1 + 0.9 * math.sin(math.pi * moment / DAY) ** 16:
            times.append(moment)
    requests = requests_at(chance, sorted(times), prompt=200 / min(turns, 2), reply=95, turns=turns)
    with (folder / "log.jsonl").open("w") as log:
        for each in requests:
            print(
                json.dumps(
                    {"timestamp": each.time, "input": each.prompt, "output": each.reply, "hash_ids": each.blocks}
                ),
                file=log,
            )
    runs: list[Any] = Host(World(folder, requests, SLO), SMALL, noise=0.03).closed_loops(repeats=3)
    for run in runs:  # A metric cannot be pickled, and equals its key.
        run.metrics = {str(metric): value for metric, value in run.metrics.items()}
    return runs


def count(folder: Path, runs: list[Any]) -> tuple[float, float, str]:
    began = time.perf_counter()
    summary = write_results(Results(runs), folder, Options(slo=parse_slo(SLO)))
    return time.perf_counter() - began, _megabytes(), summary.headline.splitlines()[0]


def read_with_pandas(folder: Path) -> tuple[float, float, str]:
    began = time.perf_counter()
    rows = len(pd.read_json(folder / "log.jsonl", lines=True))
    return time.perf_counter() - began, _megabytes(), f"{rows:,} rows"


def _megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def alone(function: Any, *arguments: object) -> Any:
    """Calls it in a new process, so that the memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--turns", type=int, nargs="+", default=[1, 4], help="of a conversation")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as threads:
        folders = {turns: Path(tempfile.mkdtemp(dir=name)) for turns in arguments.turns}
        studies = list(threads.map(lambda turns: alone(prepare, folders[turns], arguments.requests, turns), folders))
        for (turns, folder), runs in zip(folders.items(), studies, strict=True):
            seconds, megabytes, answer = alone(count, folder, runs)
            peer_seconds, peer_megabytes, _ = alone(read_with_pandas, folder)
            print(f"{turns} turns: {seconds:.1f} s and {megabytes:.0f} MB. {answer}")
            print(
                f"  Of pandas' time, {seconds / peer_seconds:.1f}x; of its memory, {megabytes / peer_megabytes:.2f}x."
            )


if __name__ == "__main__":
    main()
