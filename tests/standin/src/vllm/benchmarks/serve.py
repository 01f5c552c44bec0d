"""`vllm bench serve`. Like vLLM's, it exits 0 whatever happens to the requests."""

import http.client
import json
import math
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from urllib.parse import urlsplit

from vllm.arguments import Parser
from vllm.benchmarks.datasets import sample, timed_rows
from vllm.benchmarks.summary import summarise, summarise_pooling
from vllm.benchmarks.timetable import Timetable

_DEFAULTS = {
    str: {
        "backend": "openai",
        "base-url": None,
        "host": "127.0.0.1",
        "endpoint": "/v1/completions",
        "model": None,
        "served-model-name": None,
        "tokenizer": None,
        "label": None,
        "dataset-path": None,
        "result-dir": ".",
        "result-filename": "result.json",
        "percentile-metrics": "ttft,tpot,itl",
        "metric-percentiles": "99",
    },
    int: {
        "port": 8000,
        "num-prompts": 1000,
        "num-warmups": 0,
        "seed": 0,
        "max-concurrency": None,
        "input-len": None,
        "output-len": None,
        "random-input-len": 1024,
        "random-output-len": 128,
        "random-prefix-len": 0,
        "random-batch-size": 1,
        "sharegpt-output-len": None,
        "custom-output-len": 256,
        "timed-trace-chunk-hash-size": 16,
    },
    float: {"request-rate": math.inf, "burstiness": 1.0},
    json.loads: {"extra-body": {}, "random-range-ratio": 0},
}


@dataclass
class Reply:
    input_len: int
    start_time: float
    queue_time: float
    output_len: int = 0
    texts: int = 0
    generated_text: str = ""
    error: str = ""
    pace: str | None = None  # From a server whose steps take no time.
    chunk_times: list = field(default_factory=list)

    @property
    def ttft(self):
        return self.chunk_times[0] - self.start_time if self.chunk_times else 0.0

    @property
    def latency(self):
        return self.chunk_times[-1] - self.start_time if self.chunk_times else 0.0

    @property
    def itl(self):
        return [later - earlier for earlier, later in pairwise(self.chunk_times)]


def parse(argv):
    parser = Parser("vllm bench serve")
    for kind, defaults in _DEFAULTS.items():
        for name, default in defaults.items():
            parser.add_argument(f"--{name}", type=kind, default=default)
    for name in ("ignore-eos", "save-result", "save-detailed", "disable-shuffle", "no-oversample"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument(
        "--dataset-name", choices=["random", "random-rerank", "sharegpt", "custom", "timed_trace"], default="random"
    )
    parser.add_argument("--ready-check-timeout-sec", type=int, default=600)  # As older releases have it.
    parser.add_argument("--metadata", nargs="*", default=[])
    args = parser.read(argv)
    if (args.backend == "openai-chat") != args.endpoint.endswith("chat/completions"):
        raise ValueError(f"the backend {args.backend} does not go with the endpoint {args.endpoint}")
    args.address = urlsplit(args.base_url).netloc if args.base_url else f"{args.host}:{args.port}"
    return args


def _pools(args):
    return args.backend in ("openai-embeddings", "vllm-rerank")


def request_body(args, prompt, length):
    if _pools(args):
        body = {"model": args.model, "truncate_prompt_tokens": -1}
        if args.backend == "vllm-rerank":
            return json.dumps(body | {"query": prompt[0], "documents": prompt[1:]})
        return json.dumps(body | {"input": prompt} | args.extra_body)
    body = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": length}
    body["ignore_eos"] = args.ignore_eos or args.dataset_name == "random"
    if model := args.served_model_name or args.model:
        body["model"] = model
    if args.backend == "openai-chat":
        body["messages"] = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
    else:
        body["prompt"] = prompt
    return json.dumps(body | args.extra_body)


def read_reply(args, response, reply):
    if _pools(args):
        answer = json.load(response)
        reply.chunk_times.append(time.perf_counter())
        reply.input_len = answer["usage"]["prompt_tokens"]
        reply.texts = len(answer.get("data") or answer["results"])
        return
    for line in response:
        if not line.startswith(b"data: {"):
            continue
        event = json.loads(line.removeprefix(b"data: "))
        for choice in event["choices"]:
            reply.chunk_times.append(time.perf_counter())
            reply.generated_text += choice["delta"]["content"] if "delta" in choice else choice["text"]
        if usage := event.get("usage"):
            reply.input_len, reply.output_len = usage["prompt_tokens"], usage["completion_tokens"]
    if not reply.output_len:
        raise http.client.IncompleteRead(b"")


def _send(args, prompt, length, queued):
    now = time.perf_counter()
    reply = Reply(0 if _pools(args) else len(prompt.split()), now, now - queued)
    connection = http.client.HTTPConnection(args.address)
    try:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY')}"}
        connection.request("POST", args.endpoint, request_body(args, prompt, length), headers)
        response = connection.getresponse()
        reply.pace = response.getheader("X-Standin-Pace")
        if response.status == 200:
            read_reply(args, response, reply)
        else:
            reply.error = response.reason
    except (OSError, http.client.HTTPException) as error:
        reply.error = repr(error)
    finally:
        connection.close()
    return reply


def even_arrivals(args, count):
    """A trace's own times, or else ones with no luck in them."""
    if args.dataset_name == "timed_trace":
        return [row["timestamp"] for row in timed_rows(args)]
    return [number / args.request_rate for number in range(count)]


def _arrivals(args, count):
    if args.dataset_name == "timed_trace":
        return even_arrivals(args, count)
    rng = random.Random(args.seed)
    gaps = [rng.gammavariate(args.burstiness, 1) for _ in range(count)]
    scale = count / args.request_rate / (sum(gaps) or 1)
    return [time * scale for time in accumulate(gaps)]


def _send_all(args, prompts, arrivals):
    began = time.perf_counter()
    with ThreadPoolExecutor(args.max_concurrency or max(1, len(prompts))) as pool:
        pending = []
        for (prompt, length), arrival in zip(prompts, arrivals, strict=True):
            is_instant = pending and pending[0].done() and pending[0].result().pace
            time.sleep(0.001 if is_instant else max(began + arrival - time.perf_counter(), 0))
            pending.append(pool.submit(_send, args, prompt, length, time.perf_counter()))
    return [reply.result() for reply in pending]


def bench(argv):
    args = parse(argv)
    prompts = sample(args)
    unmeasured = bool(args.ready_check_timeout_sec) + args.num_warmups
    _send_all(args, [prompts[0]] * unmeasured, [0] * unmeasured)
    print("Starting main benchmark run...", flush=True)
    started = time.perf_counter()
    replies = _send_all(args, prompts, _arrivals(args, len(prompts)))
    duration = time.perf_counter() - started
    if replies[0].pace:
        timetable = Timetable(args, len(replies), *json.loads(replies[0].pace), started)
        timetable.step *= random.uniform(0.995, 1.005)  # No two runs are quite alike.
        for reply, arrival in zip(replies, even_arrivals(args, len(replies)), strict=True):
            timetable.enter(reply, arrival)
        duration = timetable.duration
    save(args, replies, duration)


def save(args, replies, duration):
    result = {
        "date": time.strftime("%Y%m%d-%H%M%S"),
        "endpoint_type": args.backend,
        "backend": args.backend,
        "label": args.label,
        "model_id": args.model,
        "tokenizer_id": args.tokenizer or args.model,
        "num_prompts": args.num_prompts,
        **dict(item.split("=", 1) for item in args.metadata),
        "request_rate": args.request_rate if args.request_rate < math.inf else "inf",
        "burstiness": args.burstiness,
        "max_concurrency": args.max_concurrency,
        **(summarise_pooling if _pools(args) else summarise)(replies, duration, args),
    }
    print("============ Serving Benchmark Result ============")
    print(f"{'Successful requests:':<40} {result['completed']}")
    print(f"{'Total token throughput (tok/s):':<40} {result['total_token_throughput']:.2f}", flush=True)
    if args.save_result:
        path = Path(args.result_dir) / args.result_filename
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
