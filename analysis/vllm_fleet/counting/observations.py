"""A run as the fit sees it: what was sent and when, and a few means of the times that it took."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.contract import metrics
from vllm_fleet.contract.metrics import E2EL, TPOT, TTFT, Latency
from vllm_fleet.counting.engine import Job, ServerModel
from vllm_fleet.counting.simulation import simulate_run
from vllm_fleet.kinds.base import ClientKind
from vllm_fleet.results.measurement import Requests, Run

_Floats = NDArray[np.float64]
# A fit simulates each run many times, so it takes only its first requests, and at least these.
_WAVES = 5
_LEAST_ARRIVALS = 500
_MOST_MADE_UP = 4096
# By how much the log of each mean may differ from a right model's. A first token hangs most on the luck of a step.
_SCATTER = {E2EL: 0.02, TPOT: 0.06, TTFT: 0.15}
_HALF_OF_WHOLE_REPLIES = 0.08


@dataclass(frozen=True)
class Observation:
    run: Run
    requests: Requests
    jobs: list[Job]
    starts: list[float]
    concurrency: int | None
    judged: int  # How many of the first jobs had the same company as in the run.

    def errors(self, model: ServerModel) -> _Floats:
        """Returns by how many of their scatters the model's means are off. The first is that of the whole latency."""
        means = self._means(*simulate_run(model, self.jobs, self.starts, self.concurrency))
        return np.array(
            [np.log(ours / seen) / scatter for (ours, scatter), (seen, _) in zip(means, self._seen, strict=True)]
        )

    def log_ratio(self, model: ServerModel) -> float:
        """Returns the log of the model's mean latency over the run's."""
        return float(self.errors(model)[0]) * _SCATTER[E2EL]

    @property
    def in_flight(self) -> float:
        """How many requests the server had at a time, on average."""
        if self.run.load.shape.endswith("rate"):
            return (self.run.load.value or 0) * float(np.mean(self.requests.latencies))
        return min(self.concurrency or len(self.jobs), len(self.jobs))

    @cached_property
    def _seen(self) -> list[tuple[float, float]]:
        return self._means(np.asarray(self.requests.ttfts), np.asarray(self.requests.latencies))

    @cached_property
    def _halves(self) -> list[NDArray[np.intp]]:
        """The shorter prompts and the longer, which tell what length costs. Equal ones are dealt out at random."""
        mixed = np.random.default_rng(0).permutation(self.judged)
        by_length = mixed[np.argsort(np.asarray(self.requests.input_lens)[mixed], kind="stable")]
        is_varied = len({job[1] for job in self.jobs}) > 1 and self.judged >= 8
        return np.array_split(by_length, 2) if is_varied else [by_length]

    def _means(self, ttfts: _Floats, latencies: _Floats) -> list[tuple[float, float]]:
        means = [(float(latencies[: self.judged].mean()), _SCATTER[E2EL])]
        replies = np.asarray(self.requests.output_lens)
        for half in self._halves:
            if replies[half].max() > 1:
                means.append((float(ttfts[half].mean()), _SCATTER[TTFT]))
                means.append((float((latencies[half] - ttfts[half]).mean()), _SCATTER[TPOT]))
            else:
                means.append((float(latencies[half].mean()), _HALF_OF_WHOLE_REPLIES))
        return [(max(seconds, 1e-6), scatter) for seconds, scatter in means]


def observe(run: Run, requests_to_keep: int) -> Observation | None:
    """Returns None if it is not known what the run sent, or when."""
    requests = requests_of(run)
    if not requests:
        return None
    count = len(requests.latencies)
    concurrency = run.load.concurrency
    if run.load.shape.endswith("rate"):
        kept = min(count, max(_LEAST_ARRIVALS, requests_to_keep) + (run.replay["judged"][0][0] if run.replay else 0))
        starts = list(requests.starts[:kept]) or _drawn_starts(run, kept)
        last_wave = int((run.load.value or 0) * np.mean(requests.latencies))
    elif run.load.shape in ("concurrency", "burst"):
        kept = min(count, max(_WAVES * concurrency, requests_to_keep)) if concurrency else count
        starts = [0.0] * kept
        last_wave = concurrency or 0
    else:
        return None
    # Only the run's total of cache hits is known.
    hit_share = min(run.metrics.get(metrics.CACHE_HIT_RATE, 0) / 100, 0.99)
    jobs = []
    for number in range(kept):
        prompt = max(int(requests.input_lens[number]), 1)
        jobs.append((number, prompt, int(prompt * hit_share), max(int(requests.output_lens[number]), 1)))
    judged = kept if kept == count else max(kept - last_wave, kept // 2)
    return Observation(run, requests, jobs, starts, concurrency, judged)


def requests_of(run: Run) -> Requests | None:
    """Returns the run's requests or, if it has only totals, as many that are all like their mean."""
    requests = run.requests
    if requests and requests.are_in_order and len(requests.input_lens) == len(requests.latencies):
        return requests
    streams = isinstance(run.kind, ClientKind) and run.kind.streams
    count = min(int(run.metrics.get(metrics.COMPLETED, 0)), _MOST_MADE_UP)
    prompt = run.per_request(metrics.INPUT_TOKENS)
    reply = run.per_request(metrics.OUTPUT_TOKENS) if streams else 1
    ttft = _usual_seconds(run, TTFT if streams else E2EL)
    tpot = _usual_seconds(run, TPOT) if reply and reply > 1 else 0
    if not (count and prompt and reply and ttft) or tpot is None:
        return None
    return Requests(
        [ttft] * count, [ttft + tpot * (reply - 1)] * count, [round(reply)] * count, [round(prompt)] * count
    )


def _usual_seconds(run: Run, latency: Latency) -> float | None:
    value = run.metrics.get(latency.mean) or run.metrics.get(latency.median)
    return value / 1000 if value else None


def _drawn_starts(run: Run, count: int) -> list[float]:
    """Draws arrivals as vLLM's client does, for a run that did not save its own."""
    if run.load.shape == "constant rate":
        gaps = np.ones(count)
    else:
        burstiness = run.replay["burstiness"] if run.replay else run.load.burstiness or 1
        gaps = np.random.default_rng(count).gamma(burstiness, size=count)
    starts: list[float] = (np.cumsum(gaps) * count / (run.load.value or 1) / gaps.sum()).tolist()
    return starts
