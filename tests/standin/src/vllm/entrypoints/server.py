"""`vllm serve`."""

import argparse
import hashlib
import json
import os
import pkgutil
import signal
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

from vllm import __version__
from vllm.arguments import Parser
from vllm.engine import Engine
from vllm.entrypoints.api import Handler
from vllm.knobs import Knobs
from vllm.workers import binding, start_workers


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def log(process, source, text, level="INFO"):
    for line in text.splitlines():
        print(f"({process} pid={os.getpid()}) {level} {time.strftime('%m-%d %H:%M:%S')} [{source}] {line}", flush=True)


def parse(argv):
    parser = Parser("vllm serve")
    parser.add_argument("model")
    parser.add_argument("--middleware", action="append", default=[])
    parser.add_argument("--served-model-name", nargs="+", dest="names")
    parser.add_argument("--enable-auto-tool-choice", action="store_true")
    parser.add_argument("--tool-call-parser")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-model-len", type=int, default=4096)
    parser.add_argument("--tensor-parallel-size", "-tp", type=int, default=1)
    parser.add_argument("--data-parallel-size", "-dp", type=int, default=1)
    parser.add_argument("--enable-prefix-caching", action=argparse.BooleanOptionalAction, default=True)
    args = parser.read(argv)
    args.names = args.names or [args.model]
    args.served_model_name = args.names[0]
    return args


def load(args, knobs):
    log("APIServer", "utils.py:347", f"vLLM API server version {__version__}")
    log("APIServer", "utils.py:286", f"non-default args: {vars(args)}")
    if knobs.show:
        given = [os.environ.get(knobs.show), *args.others[-1:]]
        log(
            "APIServer",
            "utils.py:287",
            f"given {given}, whose hash is {hashlib.sha256(repr(given).encode()).hexdigest()}",
        )
    if not (Path(args.model) / "config.json").is_file():
        raise SystemExit(f"OSError: {args.model} does not appear to have a file named config.json.")
    args.architecture = json.loads((Path(args.model) / "config.json").read_text())["architectures"][0]
    time.sleep(knobs.start_seconds)
    if knobs.crash:
        log("EngineCore", "core.py:1366", knobs.crash, "ERROR")
        raise SystemExit("RuntimeError: Engine core initialization failed. See root cause above.")
    cpu_lists = binding(args.tensor_parallel_size * args.data_parallel_size)
    ranks = "".join(f"\tlocal_rank={rank}, core ids={cpus}\n" for rank, cpus in enumerate(cpu_lists) if cpus)
    log("EngineCore", "ompmultiprocessing.py:185", f"OpenMP thread binding info: \n{ranks}\treserved_cpus=[]")
    workers = start_workers([[] if knobs.ignore_binding else cpus for cpus in cpu_lists])
    if "libtcmalloc" not in os.environ.get("LD_PRELOAD", ""):
        log("Worker", "cpu_worker.py:116", "libtcmalloc is not found in LD_PRELOAD.", "WARNING")
    log("Worker", "cpu_worker.py:162", "Using V2 Model Runner")
    gib = int(os.environ.get("VLLM_CPU_KVCACHE_SPACE", "4"))
    log("Worker", "cpu_worker.py:229", f"Explicitly set ({gib:.1f}/24.0) GiB for KV cache on node 0.")
    tokens = gib * 46_592
    capacity = f"Maximum concurrency for {args.max_model_len:,} tokens per request: {tokens / args.max_model_len:.2f}x"
    log("EngineCore", "kv_cache_utils.py:2464", f"CPU KV cache size: {tokens:,} tokens, {capacity}")
    log("EngineCore", "core.py:364", "init engine (profile, create kv cache, warmup model) took 0.01 s")
    return workers


def serve(argv):
    args, knobs = parse(argv), Knobs.from_environment()
    workers = load(args, knobs)
    server = Server((args.host, args.port), Handler)
    server.args, server.engine = (
        args,
        Engine(knobs, workers, args.enable_prefix_caching and not args.architecture.startswith("Bert")),
    )
    server.middleware = [] if knobs.ignore_middleware else list(map(pkgutil.resolve_name, args.middleware))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    for target in (server.engine.run, server.serve_forever):
        threading.Thread(target=target, daemon=True).start()
    print("INFO:     Application startup complete.", flush=True)
    os.wait()
    log(
        "EngineCore", "multiproc_executor.py:314", "Worker proc VllmWorker-0 died unexpectedly, shutting down.", "ERROR"
    )
    log("APIServer", "async_llm.py:829", "vllm.v1.engine.exceptions.EngineDeadError", "ERROR")
    os._exit(0)  # As vLLM does, which is why systemd reports success.
