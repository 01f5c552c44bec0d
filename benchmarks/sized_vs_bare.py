"""Output tokens/s of the sized server, with nothing set, beside a bare `vllm serve` of the same model.

    python benchmarks/sized_vs_bare.py --venv VLLM_VENV --model DIR

The servers run one after the other, because the bare one claims 92% of the memory; the machine must be otherwise idle.
Both compile, and both get the same warm-up and the same prompts. The ratio is of the medians.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from real_server import Server, Shape, output_speed, plain_env, send_burst, sized_server, started, wait_until_ready
from vllm_fleet.cli.this_machine import free_port
from vllm_fleet.sizing.candidate_layout import Demand
from vllm_fleet.study.settings import Settings

SHAPE = Shape(prompts=8, input_tokens=64, output_tokens=16, concurrency=4)
MEASUREMENTS = 3


def compare(venv: Path, model: Path, work: Path) -> dict[str, list[float]]:
    demand = Demand(SHAPE.input_tokens + SHAPE.output_tokens, SHAPE.concurrency)
    sized, layout = sized_server(venv, model, work / "sized", Settings.model_validate({}), demand)
    print(f"sized: {layout.dtype}, CPUs {layout.omp_threads_bind}, LD_PRELOAD={sized.env['LD_PRELOAD']}", flush=True)
    port = free_port()
    argv = [f"{venv}/bin/vllm", "serve", str(model), "--host", "127.0.0.1", "--port", str(port)]
    servers = {"bare": Server(argv, plain_env(venv, work / "bare"), port), "sized": sized}
    speeds: dict[str, list[float]] = {}
    for name, server in servers.items():
        log = work / f"{name}.log"
        with started(server, log) as process:
            wait_until_ready(server, process, log)
            send_burst(server, SHAPE.concurrency, SHAPE.input_tokens, 4)
            speeds[name] = [output_speed(server, venv, model, work, SHAPE, seed) for seed in range(1, MEASUREMENTS + 1)]
        print(f"{name}: {', '.join(f'{speed:.1f}' for speed in speeds[name])} output tokens/s", flush=True)
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venv", type=Path, required=True, help="a venv with vLLM's CPU build")
    parser.add_argument("--model", type=Path, required=True, help="a model's folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        speeds = compare(args.venv.absolute(), args.model.resolve(), Path(work))
    print(f"ratio={statistics.median(speeds['sized']) / statistics.median(speeds['bare']):.2f}")


if __name__ == "__main__":
    main()
