"""The stand-in's server and client in this process, on the simulated clock. They take its STANDIN_* variables."""

import importlib.util
import io
import json
import math
import sys
from pathlib import Path

from tests.standin.files import SOURCE

# Only this package: the stand-in's torch and transformers would hide that they are absent.
_spec = importlib.util.spec_from_file_location("vllm", SOURCE / "vllm/__init__.py")
sys.modules["vllm"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["vllm"])

from vllm.benchmarks import datasets, serve, throughput  # noqa: E402
from vllm.benchmarks.timetable import Timetable  # noqa: E402
from vllm.engine import Engine  # noqa: E402
from vllm.entrypoints.api import Handler  # noqa: E402
from vllm.entrypoints.server import parse  # noqa: E402
from vllm.knobs import Knobs  # noqa: E402


class _Hung(Exception):
    pass


class _InstantEngine(Engine):
    """Answers each request at once. The client works out how long that would have taken."""

    def __init__(self, knobs, prefix_caching, home):
        super().__init__(knobs, [], prefix_caching)
        self.waiting = self
        self._home = home

    def qsize(self):
        return 0

    def put(self, request):
        if 0 < self.knobs.hang_after <= self.counts["admitted"]:
            raise _Hung
        self._admit(request)
        self.running.remove(request)
        self.counts.update({"generation_tokens": request.length, request.finish_reason: 1})
        for number in range(request.length):
            request.tokens.put(f" word{number + 1}")

    def compile_for(self, requests):
        if 0 < self.knobs.compile_at <= requests:
            Path(self._home, f"kernel-{id(self)}.so").touch()


class _Exchange(Handler):
    """One request and its reply, without a socket."""

    def __init__(self, server, path, body):
        self.server, self.path = server, path
        self.command = "POST" if body else "GET"
        self.headers = {"Content-Length": str(len(body))}
        self.rfile, self.wfile = io.BytesIO(body), io.BytesIO()
        getattr(self, f"do_{self.command}")()

    def _begin(self, status, content_type):
        self.status = status


class Server:
    """`vllm serve`."""

    def __init__(self, clock, argv, env):
        self.clock = clock
        self.knobs = Knobs.from_environment(env)
        self.args = parse(argv)
        self.args.architecture = json.loads(Path(self.args.model, "config.json").read_text())["architectures"][0]
        caches = self.args.enable_prefix_caching and not self.args.architecture.startswith("Bert")
        self.engine = _InstantEngine(self.knobs, caches, env.get("HOME"))
        self.server_address = (self.args.host, self.args.port)
        self.middleware = []
        self.version = sys.modules["vllm"].__version__

    def request(self, path, body, timeout):
        if path == "/version":
            return 200, json.dumps({"version": self.version})
        try:
            exchange = _Exchange(self, path, body.encode())
        except _Hung:
            self.clock.sleep(timeout)
            return 0, "timed out"
        return exchange.status, exchange.wfile.getvalue().decode()


def bench_serve(clock, argv, server_at):
    """`vllm bench serve`. `server_at` returns the server that listens on a port, if one does."""
    args = serve.parse(argv)
    port = int(args.address.rpartition(":")[2])
    prompts = datasets.sample(args)
    knobs = server_at(port).knobs
    timetable = Timetable(args, len(prompts), knobs.token_ms, knobs.capacity, clock.now)
    server_at(port).engine.compile_for(timetable.batch)
    replies = []
    for (prompt, length), arrival in zip(prompts, serve.even_arrivals(args, len(prompts)), strict=True):
        replies.append(_send(server_at(port), args, prompt, length))
        timetable.enter(replies[-1], arrival)
        clock.sleep(max(0, timetable.ended - clock.now))
    serve.save(args, replies, timetable.duration)


def bench_throughput(clock, argv, knobs):
    """`vllm bench throughput`, from when its model is loaded."""
    args = throughput.parse_batch(argv)
    waves = math.ceil(args.num_prompts / knobs.capacity)
    seconds = waves * args.random_output_len * knobs.token_ms / 1000
    clock.sleep(seconds)
    throughput.save(args, args.num_prompts * args.random_output_len, seconds)


def _send(server, args, prompt, length):
    reply = serve.Reply(0, 0, 0)
    body = serve.request_body(args, prompt, length)
    status, text = server.request(args.endpoint, body, timeout=10**6) if server else (0, "")
    if status == 200:
        serve.read_reply(args, io.BytesIO(text.encode()), reply)
    else:
        reply.error = f"status {status}"
    return reply
