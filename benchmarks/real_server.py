"""Sizes and runs a real vLLM server on this machine, for the benchmarks that need one."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from local_facts import local_facts
from vllm_fleet.cli.this_machine import free_port
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.plan import BuildPlan, ModelPlan
from vllm_fleet.plan.models import shape_of
from vllm_fleet.plan.server_command import ServerCommand, base_env
from vllm_fleet.sizing.candidate_layout import Demand
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.layout import Layout, size_server
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.variables import load_study
from vllm_fleet.upstream.logs import diagnose

START_SECONDS = 1200
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    argv: list[str]
    env: dict[str, str]
    port: int


class Shape(NamedTuple):
    prompts: int
    input_tokens: int
    output_tokens: int
    concurrency: int


def _build(venv: Path) -> BuildPlan:
    """Only the keys that a command line needs."""
    metadata = next(venv.glob("lib/python*/site-packages/vllm-*.dist-info"), None)
    if metadata is None:
        sys.exit(f"{venv} is not a venv with vLLM installed.")
    version = metadata.stem.partition("-")[2]
    return cast(
        BuildPlan,
        {
            "venv": str(venv),
            "folder": str(venv),
            "version": version,
            "environment": {},
            "image": None,
            "compiler": None,
        },
    )


def plain_env(venv: Path, work: Path) -> dict[str, str]:
    """No tuning: only the venv on PATH, a cache folder, and nothing sent or fetched."""
    loopback = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    return base_env(_build(venv), HostPaths(work)) | loopback


def sized_server(venv: Path, folder: Path, work: Path, settings: Settings, demand: Demand) -> tuple[Server, Layout]:
    """The server that a study would start here, from the same facts, sizing and command line."""
    model = {"name": "model", "vocabulary": None} | dict.fromkeys(("id", "path", "served_name"), str(folder))
    facts = local_facts(load_study({"fleet_models": {"model": {"id": str(folder.absolute())}}}), work)
    found = facts["models"]["model"]
    if found["error"]:
        sys.exit(found["error"]["detail"])
    layout = size_server(host_from_facts(facts), shape_of(found), settings, demand)
    if not layout.fits:
        sys.exit("\n".join(layout.problems))
    command = ServerCommand(layout.applied_to(settings), _build(venv), cast(ModelPlan, model), layout.rank_nodes)
    port = free_port()
    libraries = {
        "iomp": [*venv.glob("lib/libiomp5.so")],
        "tcmalloc": [
            *venv.glob("lib/*/*/vllm/libs/libtcmalloc*"),
            *Path("/usr").glob("lib*/*/libtcmalloc_minimal.so.4"),
        ],
    }
    preload = ":".join(str(path) for name in layout.preload for path in libraries[name][:1])
    env = command.env(HostPaths(work)) | {"LD_PRELOAD": preload}
    return Server(command.serve_argv(port), env, port), layout


@contextmanager
def started(server: Server, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """The server's processes form a session whose id is the first one's pid."""
    Path(server.env["HOME"]).mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(server.argv, env=server.env, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until_ready(server: Server, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), LOOPBACK.open(f"http://127.0.0.1:{server.port}/health", timeout=5):
            return
        time.sleep(1)
    sys.exit(json.dumps(diagnose(log.read_text(errors="replace")), indent=2))


def send_burst(server: Server, requests: int, input_tokens: int, output_tokens: int) -> None:
    rng = random.Random(0)
    prompts = [[rng.randrange(100, 1000) for _ in range(input_tokens)] for _ in range(requests)]
    body = json.dumps({"prompt": prompts, "max_tokens": output_tokens, "ignore_eos": True}).encode()
    url = f"http://127.0.0.1:{server.port}/v1/completions"
    with LOOPBACK.open(urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=900) as reply:
        if (usage := json.load(reply)["usage"])["completion_tokens"] != requests * output_tokens:
            sys.exit(f"The burst did not complete: {usage}")


def output_speed(server: Server, venv: Path, tokenizer: Path, work: Path, shape: Shape, seed: int) -> float:
    """Each seed gives other prompts. The warm-up is separate, because vLLM's own replays a measured prompt."""
    result = work / f"{server.port}-{seed}.json"
    options = {
        "--tokenizer": tokenizer,
        "--port": server.port,
        "--dataset-name": "random",
        "--random-input-len": shape.input_tokens,
        "--random-output-len": shape.output_tokens,
        "--num-prompts": shape.prompts,
        "--max-concurrency": shape.concurrency,
        "--temperature": 0,
        "--seed": seed,
        "--result-dir": work,
        "--result-filename": result.name,
    }
    argv = [f"{venv}/bin/vllm", "bench", "serve", "--ignore-eos", "--save-result"]
    argv += [str(part) for option in options.items() for part in option]
    client = subprocess.run(argv, env=plain_env(venv, work), capture_output=True, text=True, check=False)
    if client.returncode:
        sys.exit(client.stdout + client.stderr)
    figures = json.loads(result.read_text())
    # vLLM exits 0 even if every request failed.
    if (figures["completed"], figures["total_output_tokens"]) != (shape.prompts, shape.prompts * shape.output_tokens):
        sys.exit(f"Only {figures['completed']} requests and {figures['total_output_tokens']} tokens completed.")
    return float(figures["output_throughput"])
