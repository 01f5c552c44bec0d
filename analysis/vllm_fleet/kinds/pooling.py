"""`kind: embed` and `kind: rerank`: requests of one or more texts, to which no token is generated."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping, Sequence

from vllm_fleet.contract import metrics
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Code, Reason
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.rollout_and_status import Probe
from vllm_fleet.contract.run_record import DatasetName, LoadPoint, LoadShape, WorkloadRecord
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
from vllm_fleet.kinds.online import TEMPLATE_TOKENS, lost_requests, malformed_reply, read_figures
from vllm_fleet.upstream import bench_arguments

_FIRST_TEXT = "Name a colour."
_ESSENTIAL = (metrics.COMPLETED, metrics.DURATION, metrics.INPUT_TOKENS, metrics.TOTAL_THROUGHPUT, metrics.E2EL.median)
# Random tokens are turned into text and back, and a pair of texts may be joined in more than one way.
_RETOKENISED_SHARE = 0.02


class Pooling(ClientKind):
    default_temperature = None
    unused_keys = ("shared_prefix_tokens", "output_tokens", "natural_stop", "temperature", "top_p", "top_k")
    progress_counters = ("prompt_tokens", "requests_finished")
    streams = False
    truncates = True

    lead = metrics.INPUT_THROUGHPUT
    beside_lead = (metrics.TEXT_THROUGHPUT,)
    latencies = (metrics.E2EL,)
    slo_latencies = latencies
    listed = (metrics.INPUT_THROUGHPUT, metrics.E2EL.median)

    backend: str  # Of `vllm bench serve`.
    endpoint: str
    random_dataset: str

    def needs_chat(self, dataset: DatasetName) -> bool:
        return False

    def context_tokens(self, dataset: DatasetName, prompt_tokens: int, output_tokens: int) -> int:
        return prompt_tokens

    def client_arguments(self, workload: WorkloadRecord, load: LoadPoint, subset: SubsetFile | None) -> list[str]:
        if subset:
            arguments = [*bench_arguments.rows_of(subset.path, output_tokens=1), bench_arguments.IN_ORDER]
            arguments += bench_arguments.count_and_seed(load["prompts"], workload["seed"])
        else:
            arguments = self._random_texts(workload, token_span(workload["input_tokens"], workload.get("input_range")))
            # Here vLLM counts texts, and makes the requests of them.
            arguments += bench_arguments.count_and_seed(
                load["prompts"] * workload.get("batch_size", 1), workload["seed"]
            )
        arguments += bench_arguments.pacing(load)
        return [*self._address, *arguments, "--percentile-metrics", "e2el", *bench_arguments.PERCENTILES]

    def replay_arguments(self, workload: WorkloadRecord, load: LoadPoint, rows: str) -> list[str]:
        """vLLM's client keeps a file's own times only for completions, so these get gaps that are as uneven."""
        arguments = self.client_arguments(workload, load, SubsetFile(rows, "texts"))
        return [*arguments, "--burstiness", str(load["replay"]["burstiness"])]

    def warmup_arguments(self, workload: WorkloadRecord, load: LoadPoint, prompt_tokens: int) -> list[str]:
        shortest = 16  # vLLM cannot make a query and a document of next to nothing.
        arguments = self._random_texts(workload, [max(prompt_tokens, shortest)] * 2)
        texts = workload["warmups"] * workload.get("batch_size", 1)
        return [*self._address, *arguments, *bench_arguments.warmup_load(texts, workload["seed"], load)]

    def read(self, result: ResultJson, expected: ExpectedWork) -> Reading:
        reading = read_figures(result, _ESSENTIAL)
        figures = reading.figures
        if metrics.TOTAL_THROUGHPUT in figures:
            figures[metrics.INPUT_THROUGHPUT] = figures[metrics.TOTAL_THROUGHPUT]
        if metrics.COMPLETED in figures:
            figures[metrics.SENT] = _requests_sent(result, figures)
        return reading

    def shortfall(self, figures: Figures, expected: ExpectedWork) -> Reason | None:
        if lost := lost_requests(figures, expected):
            return lost
        read = figures.get(metrics.INPUT_TOKENS)
        if not (read and figures.get(metrics.INPUT_THROUGHPUT) and figures.get(metrics.DURATION)):
            return Code.NO_INPUT.reason()
        due = expected.input_total or (expected.texts or 0) * expected.input_span[0]
        if read < due * (1 - _RETOKENISED_SHARE):
            return Code.TEXTS_CUT.reason(tokens=read, due=due)
        return None

    @property
    def _address(self) -> list[str]:
        return ["--backend", self.backend, "--endpoint", self.endpoint]

    def _random_texts(self, workload: WorkloadRecord, span: Sequence[int]) -> list[str]:
        tokens, ratio = bench_arguments.middle_and_ratio(span)
        arguments = ["--dataset-name", self.random_dataset, "--random-input-len", str(tokens)]
        arguments += ["--random-batch-size", str(workload.get("batch_size", 1))]
        if ratio:
            arguments += [bench_arguments.RANGE_RATIO, str(ratio)]
        return arguments

    def _answer(self, server: AskedServer, body: Mapping[str, object], timeout: float) -> str:
        status, text = server.post(self.endpoint, body, timeout)
        if status != 200:
            raise server.refusal(f"request to {self.endpoint}", status, text)
        return text


class Embed(Pooling):
    name = "embed"
    meaning = "texts to an embedding model"
    task = ModelTask.EMBED
    backend = "openai-embeddings"
    endpoint = "/v1/embeddings"
    random_dataset = "random"

    def first_request(self, server: AskedServer, model: str, needs_chat: bool, timeout: float) -> int:
        self.vectors_in(self._answer(server, {"model": model, "input": [_FIRST_TEXT]}, timeout), 1)
        return 0

    @property
    def probe(self) -> Probe:
        return {"path": self.endpoint, "body": {"input": [_FIRST_TEXT]}}

    def vectors_in(self, answer: str, texts: int) -> list[list[float]]:
        try:
            items = json.loads(answer)["data"]
            by_index = {item["index"]: list(item["embedding"]) for item in items}
            vectors = [by_index[index] for index in range(texts)]
        except (ValueError, LookupError, TypeError):
            raise malformed_reply("embeddings in OpenAI's format") from None
        if not all(_are_numbers(vector) and any(vector) for vector in vectors):
            raise RunFailed(Code.BAD_EMBEDDING.reason(), "Check the checkpoint and fleet_dtype.")
        return vectors


class Rerank(Pooling):
    name = "rerank"
    meaning = "a query and its documents to a reranker"
    task = ModelTask.RERANK
    takes_ranges = False  # vLLM draws one query for all, and so only a part of the range.
    sends_salt = False
    remark = "A text is a document with its query."
    backend = "vllm-rerank"
    endpoint = "/v1/rerank"
    random_dataset = "random-rerank"

    def why_unsuitable(
        self, dataset: DatasetName, shapes: Collection[LoadShape], sampling: Mapping[str, float]
    ) -> str | None:
        if dataset == "sharegpt":
            return "ShareGPT has no queries and documents: set dataset to random, or to prompts with a file of yours"
        return None

    def shared_tokens(self, workload: WorkloadRecord) -> int:
        """The template and the query, of half the length, that all of vLLM's random documents share."""
        return TEMPLATE_TOKENS + token_span(workload["input_tokens"], workload.get("input_range"))[1] // 2

    def first_request(self, server: AskedServer, model: str, needs_chat: bool, timeout: float) -> int:
        self.scores_in(self._answer(server, {"model": model, **self.probe["body"]}, timeout), 1)
        return TEMPLATE_TOKENS

    @property
    def probe(self) -> Probe:
        return {"path": self.endpoint, "body": {"query": _FIRST_TEXT, "documents": ["Blue."]}}

    def scores_in(self, answer: str, documents: int) -> list[float]:
        """The score of each document, in their order."""
        try:
            items = json.loads(answer)["results"]
            by_index = {item["index"]: item["relevance_score"] for item in items}
            scores = [by_index[index] for index in range(documents)]
        except (ValueError, LookupError, TypeError):
            raise malformed_reply("a ranking in vLLM's format") from None
        if not _are_numbers(scores):
            raise RunFailed(Code.BAD_SCORE.reason(), "Check the checkpoint and fleet_dtype.")
        return scores


def _are_numbers(values: Sequence[object]) -> bool:
    return all(isinstance(value, (int, float)) and math.isfinite(value) for value in values)


def _requests_sent(result: ResultJson, figures: Figures) -> float:
    """The number of requests. vLLM counts no failures here, and its `num_prompts` counts texts if they are random."""
    for key in ("latencies", "errors"):
        if isinstance(each_request := result.get(key), list):
            return len(each_request)
    completed = figures[metrics.COMPLETED]
    asked_for = figures.get(metrics.SENT, completed)
    texts = figures.get(metrics.TEXTS) or completed
    if not completed or asked_for == completed:
        return asked_for
    return math.ceil(max(asked_for, texts) * completed / texts)


EMBED = Embed()
RERANK = Rerank()
