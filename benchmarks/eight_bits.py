"""A study of a model beside its own `quantize: w8a8`, and then its recommended server beside a bare `vllm serve`.

The two are started in turn, in the order ABBA. All servers compile, and the machine must be otherwise idle. The ratio
is of the geometric means.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from demo_host import DemoHost
from real_server import Server, Shape, output_speed, plain_env, send_burst, started, wait_until_ready
from vllm_fleet.cli.this_machine import free_port

SHAPE = Shape(prompts=8, input_tokens=128, output_tokens=128, concurrency=4)
LEAST_RATIO = 1.5
MOST_PERPLEXITY_CHANGE = 0.02
# Left alone, the bare server claims 92% of the memory, and the kernel may kill it when the client starts.
BARE_CACHE = {"VLLM_CPU_KVCACHE_SPACE": "4"}


def record_of(series: dict[str, Any], folder: Path) -> Any:
    return json.loads((folder / series["points"][0]["runs"][0]).with_name("record.json").read_text())


def speeds_of(servers: dict[str, Server], venv: Path, source: Path, work: Path) -> dict[str, list[float]]:
    speeds: dict[str, list[float]] = {name: [] for name in servers}
    for name in ("bare", "recommended", "recommended", "bare"):
        server = servers[name]
        with started(server, work / f"{name}.log") as process:
            wait_until_ready(server, process, work / f"{name}.log")
            for requests in (1, SHAPE.concurrency):
                send_burst(server, requests, SHAPE.input_tokens, 4)
            for _ in range(2):
                speeds[name].append(output_speed(server, venv, source, work, SHAPE, seed=len(speeds[name]) + 1))
        print(f"{name}: {', '.join(f'{speed:.1f}' for speed in speeds[name][-2:])} output tokens/s", flush=True)
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a hub id, or a folder")
    host = DemoHost(parser)
    model = {"id": host.arguments.model}
    report = host.study(
        models={"bf16": model, "w8a8": model | {"quantize": "w8a8"}},
        workloads={"chat": SHAPE._asdict() | {"warmups": 4}},
        enforce_eager=False,
        restart="repeat",
        repeats=2,
    )
    (group,) = report["groups"]
    folder = host.scratch / host.scratch.name
    by_model = {series["model"]: series for series in group["series"]}
    for name, series in by_model.items():
        point = series["points"][0]
        print(f"{name} in the study: {point['output_throughput']:.1f} output tokens/s; ceiling {point['ceiling']}")
    quality = by_model["w8a8"]["quality"]
    print(f"quality: {quality}\nmade: {record_of(by_model['w8a8'], folder)['model']['quantized']}")
    print(report["summary"], flush=True)

    record = record_of(next(each for each in group["series"] if each["name"] == group["fastest"]["server"]), folder)
    venv = Path(record["server"]["argv"][0]).parents[1]
    source = Path(record_of(by_model["bf16"], folder)["server"]["argv"][2])
    port = free_port()
    bare = [f"{venv}/bin/vllm", "serve", str(source), "--host", "127.0.0.1", "--port", str(port)]
    servers = {
        "bare": Server(bare, plain_env(venv, host.scratch / "bare") | BARE_CACHE, port),
        "recommended": Server(
            record["server"]["argv"], record["server"]["env"], urlsplit(record["server"]["url"]).port
        ),
    }
    speeds = speeds_of(servers, venv, source, host.scratch)
    ratio = statistics.geometric_mean(speeds["recommended"]) / statistics.geometric_mean(speeds["bare"])
    print(f"ratio={ratio:.2f} on {record['host']['cpu']} ({' '.join(record['host']['features'])})")
    holds = quality["state"] == "passed" and quality["gap"]["perplexity_change"] <= MOST_PERPLEXITY_CHANGE
    sys.exit(not (holds and ratio >= LEAST_RATIO))


if __name__ == "__main__":
    main()
