"""`kind: serve`: requests for generated text, sent to a running server."""

from __future__ import annotations

import json
from collections.abc import Collection
from functools import lru_cache

from vllm_fleet.common.untrusted_values import number
from vllm_fleet.contract import metrics
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Code, Reason
from vllm_fleet.contract.metrics import Metric, latency_metric
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.rollout_and_status import Probe
from vllm_fleet.contract.run_record import DatasetName, LoadPoint, WorkloadRecord
from vllm_fleet.kinds.base import (
    AskedServer,
    ClientKind,
    ExpectedWork,
    Figures,
    Reading,
    ResultJson,
    SubsetFile,
    token_span,
)
from vllm_fleet.upstream import bench_arguments
from vllm_fleet.upstream.flags import flag_for

_CHAT = "/v1/chat/completions"
_COMPLETIONS = "/v1/completions"
_PERCENTILES = ("--percentile-metrics", "ttft,tpot,itl,e2el", *bench_arguments.PERCENTILES)
_FIRST_PROMPT = "Name a colour."
# Room for a chat template's system prompt, which the prompt lengths do not count.
TEMPLATE_TOKENS = 128
# A warm-up needs to reach every code path, not to last.
_WARMUP_OUTPUT_TOKENS = 16
# vLLM compiles its sampler anew for a batch of one, for multiples of 16, and for all other sizes.
_BATCH_CLASSES = (1, 2, 16)

RANDOM_SPECULATION = (
    "speculative decoding on random prompts says nothing of real ones, because replies to nonsense often loop, "
    "which flatters it. Measure it with `dataset: prompts`."
)

TOTALS = (
    metrics.SENT,
    metrics.COMPLETED,
    metrics.FAILED,
    metrics.DURATION,
    metrics.INPUT_TOKENS,
    metrics.OUTPUT_TOKENS,
    metrics.REQUEST_THROUGHPUT,
    metrics.OUTPUT_THROUGHPUT,
    metrics.TOTAL_THROUGHPUT,
)
_EXTRAS = (
    metrics.ACCEPTANCE_RATE,
    metrics.TEXTS,
    metrics.TEXT_THROUGHPUT,
    metrics.GOODPUT,
    metrics.INPUT_THROUGHPUT,
    metrics.PEAK_OUTPUT,
    metrics.PEAK_IN_FLIGHT,
)
_ESSENTIAL = (
    metrics.COMPLETED,
    metrics.FAILED,
    metrics.DURATION,
    metrics.OUTPUT_THROUGHPUT,
    metrics.TTFT.median,
    metrics.TPOT.median,
)


@lru_cache(maxsize=1024)
def metric_under(key: str) -> Metric | None:
    """The metric that any version of `vllm bench serve` saves under this key, if it is one."""
    if latency := latency_metric(key.replace("_latency_ms", f"_{metrics.E2EL.name}_ms")):
        return latency
    key = key.removesuffix(":")  # Some versions wrote "request_goodput:".
    return next((metric for metric in (*TOTALS, *_EXTRAS) if metric == key), None)


def read_figures(result: ResultJson, essential: Collection[Metric]) -> Reading:
    """The figures in a result of `vllm bench serve`."""
    reading = Reading()
    for key, raw in result.items():
        if not (metric := metric_under(key)):
            continue
        value = number(raw)
        if value is None and raw is not None and metric in essential:
            reading.faults.append(Code.NOT_A_NUMBER.reason(key=key, value=str(raw)[:20]))
        # vLLM writes a latency of 0 when it has no sample.
        if value or (value == 0 and metric.unit != "ms"):
            reading.figures[metric] = value
    return reading


def lost_requests(figures: Figures, expected: ExpectedWork) -> Reason | None:
    """The reason, if a request did not complete. vLLM exits 0 and writes a normal file however many failed."""
    completed = figures.get(metrics.COMPLETED, 0)
    sent = max(expected.prompts or 0, figures.get(metrics.SENT, 0), completed + figures.get(metrics.FAILED, 0))
    if completed < sent or completed == 0:
        return Code.REQUESTS_LOST.reason(completed=completed, sent=sent)
    return None


def malformed_reply(expected: str) -> RunFailed:
    return RunFailed(Code.MALFORMED_REPLY.reason(expected=expected), "Check fleet_url.")


class Online(ClientKind):
    name = "serve"
    meaning = "requests to a server"
    task = ModelTask.GENERATE
    default_temperature = 0.0
    unused_keys = ("batch_size",)
    streams = True
    progress_counters = ("prompt_tokens", "generated_tokens", "requests_finished")

    lead = metrics.OUTPUT_THROUGHPUT
    latencies = (metrics.TTFT, metrics.TPOT)
    slo_latencies = (*latencies, metrics.E2EL)
    listed = (metrics.OUTPUT_THROUGHPUT, metrics.TTFT.median, metrics.TPOT.median)

    def judged(self, output_tokens: float | None) -> tuple[Metric, ...]:
        if output_tokens == 1:  # There is no token after the first to time.
            return self.lead, metrics.TTFT.median
        return super().judged(output_tokens)

    def needs_chat(self, dataset: DatasetName) -> bool:
        return dataset != "random"

    def context_tokens(self, dataset: DatasetName, prompt_tokens: int, output_tokens: int) -> int:
        template_tokens = TEMPLATE_TOKENS if self.needs_chat(dataset) else 0
        return template_tokens + prompt_tokens + output_tokens

    def client_arguments(self, workload: WorkloadRecord, load: LoadPoint, subset: SubsetFile | None) -> list[str]:
        arguments = _rows(workload, subset) if subset else _random_prompts(workload)
        arguments += bench_arguments.count_and_seed(load["prompts"], workload["seed"])
        arguments += bench_arguments.pacing(load)
        if not workload["natural_stop"]:
            arguments.append("--ignore-eos")
        arguments += _PERCENTILES
        if subset and subset.form == "rendered":
            # The template has put the special tokens in already.
            arguments = bench_arguments.with_extra_body(arguments, {"add_special_tokens": False})
            return _sent_as(workload, arguments, as_chat=False)
        return _sent_as(workload, arguments, self.needs_chat(workload["dataset"]))

    def replay_arguments(self, workload: WorkloadRecord, load: LoadPoint, rows: str) -> list[str]:
        arguments = bench_arguments.timed_trace(rows) + bench_arguments.count_and_seed(
            load["prompts"], workload["seed"]
        )
        return _sent_as(workload, [*arguments, "--ignore-eos", *_PERCENTILES], as_chat=False)

    def warmup_arguments(self, workload: WorkloadRecord, load: LoadPoint, prompt_tokens: int) -> list[str]:
        shortest_reply = token_span(workload["output_tokens"], workload.get("output_range"))[0]
        output_tokens = min(shortest_reply or _WARMUP_OUTPUT_TOKENS, _WARMUP_OUTPUT_TOKENS)
        arguments = bench_arguments.random_prompts(prompt_tokens, output_tokens)
        arguments += bench_arguments.warmup_load(workload["warmups"], workload["seed"], load)
        return _sent_as(workload, arguments, self.needs_chat(workload["dataset"]))

    def warm_batches(
        self, server: AskedServer, model: str, workload: WorkloadRecord, most: int, timeout: float
    ) -> None:
        for size in sorted({min(size, most) for size in (*_BATCH_CLASSES, most)}):
            # One call, with replies long enough that all of them run together.
            body = {"model": model, "prompt": [_FIRST_PROMPT] * size, "max_tokens": 3 + size // 8, "ignore_eos": True}
            if server.post(_COMPLETIONS, {**body, **workload["sampling"]}, timeout)[0] != 200:
                return  # It may limit its queue. Whatever it then compiles in the run makes that suspect.

    @property
    def probe(self) -> Probe:
        """A greedy request, because the engine seems to hang while vLLM compiles its sampler at first use."""
        return {"path": _COMPLETIONS, "body": {"prompt": _FIRST_PROMPT, "max_tokens": 1, "temperature": 0}}

    def first_request(self, server: AskedServer, model: str, needs_chat: bool, timeout: float) -> int:
        """Ask for a chat completion: /health generates nothing, and some models fail only at their first chat."""
        body = {"model": model, "max_tokens": 12, "temperature": 0, "cache_salt": server.start_id}
        status, text = server.post(_CHAT, {**body, "messages": [{"role": "user", "content": _FIRST_PROMPT}]}, timeout)
        if status != 200 and "chat template" in text and not needs_chat:
            status, text = server.post(_COMPLETIONS, {**body, "prompt": _FIRST_PROMPT}, timeout)
        if status != 200:
            raise server.refusal("chat completion", status, text)
        try:
            reply = json.loads(text)
            parts = reply["choices"][0].get("message") or reply["choices"][0]
            # Includes our few words, so it bounds what the chat template puts before every prompt.
            template_tokens = int(reply["usage"]["prompt_tokens"])
        except (ValueError, LookupError, TypeError):
            raise malformed_reply("a completion in OpenAI's format") from None
        if not any(parts.get(part) for part in ("content", "reasoning", "reasoning_content", "text")):
            raise RunFailed(Code.EMPTY_REPLY.reason(), "Check the checkpoint, its chat template and fleet_dtype.")
        return template_tokens

    def read(self, result: ResultJson, expected: ExpectedWork) -> Reading:
        return read_figures(result, _ESSENTIAL)

    def shortfall(self, figures: Figures, expected: ExpectedWork) -> Reason | None:
        if lost := lost_requests(figures, expected):
            return lost
        generated = figures.get(metrics.OUTPUT_TOKENS)
        if 0 in (generated, figures.get(metrics.OUTPUT_THROUGHPUT), figures.get(metrics.DURATION)):
            return Code.NO_OUTPUT.reason()
        due = figures[metrics.COMPLETED] * (expected.output_tokens or 0)
        if expected.output_total:
            due = max(due, expected.output_total[0])
        if generated is not None and generated < due:
            return Code.REPLIES_CUT.reason(tokens=generated, due=due)
        return None

    def deviation(self, figures: Figures, expected: ExpectedWork) -> Reason | None:
        generated = figures.get(metrics.OUTPUT_TOKENS, 0)
        if expected.output_total and generated > expected.output_total[1]:
            return Code.REPLIES_TOO_LONG.reason(tokens=generated, due=expected.output_total[1])
        read = figures.get(metrics.INPUT_TOKENS, 0)
        # Older clients count for themselves, and add a special token to each prompt.
        if expected.input_total and not 0 <= read - expected.input_total <= (expected.prompts or 0):
            return Code.PROMPTS_DIFFER.reason(tokens=read, due=expected.input_total)
        return None


def _sent_as(workload: WorkloadRecord, arguments: list[str], as_chat: bool) -> list[str]:
    if as_chat:
        argv = ["--backend", "openai-chat", "--endpoint", _CHAT, *arguments]
    else:
        argv = ["--backend", "openai", "--endpoint", _COMPLETIONS, *arguments]
    for name, value in workload["sampling"].items():
        argv += [flag_for(name), str(value)]
    return argv


def _random_prompts(workload: WorkloadRecord) -> list[str]:
    prompt_span = token_span(workload["input_tokens"], workload.get("input_range"))
    reply_span = token_span(workload["output_tokens"], workload.get("output_range"))
    input_tokens, input_ratio = bench_arguments.middle_and_ratio(prompt_span)
    output_tokens, output_ratio = bench_arguments.middle_and_ratio(reply_span)
    arguments = bench_arguments.random_prompts(input_tokens, output_tokens)
    if input_ratio or output_ratio:
        arguments += [bench_arguments.RANGE_RATIO, json.dumps({"input": input_ratio, "output": output_ratio})]
    if prefix := workload.get("shared_prefix_tokens"):
        arguments += ["--random-prefix-len", str(prefix)]
    return arguments


def _rows(workload: WorkloadRecord, subset: SubsetFile) -> list[str]:
    if subset.form == "sharegpt":
        arguments = ["--dataset-name", "sharegpt", bench_arguments.DATASET_PATH, subset.path]
        return [*arguments, "--sharegpt-output-len", str(workload["output_tokens"]), "--no-oversample"]
    arguments = bench_arguments.rows_of(subset.path, workload["output_tokens"])
    if subset.form == "rendered":
        arguments.append(bench_arguments.IN_ORDER)
    return arguments


ONLINE = Online()
