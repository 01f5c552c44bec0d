"""The steady part of a run, without its opening and its drain. Claims rest on it.

docs/internals/method.md has the method.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from vllm_fleet.compare.request_times import Milliseconds, milliseconds, statistic
from vllm_fleet.contract import metrics
from vllm_fleet.contract.metrics import E2EL, TPOT, TTFT, Latency, Metric
from vllm_fleet.results.measurement import Load, Requests, Run

# In reply times.
WARM_UP = 5
MEASURED = 15
_LEAST_WAVES = 3  # Of a closed loop: the opening volley, one to measure, and the drain.
_TOKENS_COUNTED = {
    metrics.OUTPUT_THROUGHPUT: (False, True),
    metrics.INPUT_THROUGHPUT: (True, False),
    metrics.TOTAL_THROUGHPUT: (True, True),
}
_STATISTICS: dict[Metric, tuple[Latency, float | None]] = {
    latency.of(name): (latency, percentile)
    for latency in (TTFT, TPOT, E2EL)
    for name, percentile in (("mean", None), ("median", 50), ("p95", 95), ("p99", 99))
}


@dataclass(frozen=True)
class Window:
    """The requests of a run that met a server which was neither filling up nor running empty."""

    requests: Requests
    first: int
    end: int
    request_rate: float
    has_replies: bool

    def __len__(self) -> int:
        return self.end - self.first

    @cached_property
    def times(self) -> Milliseconds:
        return {latency: values[self.first : self.end] for latency, values in milliseconds(self.requests).items()}

    def figure(self, metric: Metric) -> float | None:
        """Returns a speed or a latency over the window, or None if the requests' times do not give this metric."""
        if metric == metrics.REQUEST_THROUGHPUT:
            return self.request_rate
        if metric in _TOKENS_COUNTED:
            counts_input, counts_output = _TOKENS_COUNTED[metric]
            if counts_input and len(self.requests.input_lens) < self.end:
                return None
            tokens = self._sum(self.requests.input_lens) if counts_input else 0
            if counts_output and self.has_replies:
                tokens += self._sum(self.requests.output_lens)
            return self.request_rate * tokens / len(self)
        if metric in _STATISTICS:
            latency, percentile = _STATISTICS[metric]
            return statistic(self.times[latency], percentile)
        return None

    def _sum(self, column: Sequence[float]) -> float:
        return sum(column[self.first : self.end])


def steady_figure(run: Run, metric: Metric) -> float | None:
    """Returns a metric over the run's steady window, or the client's own figure if there is no such window."""
    own = run.metrics.get(metric)
    window = steady_window(run) if own else None
    return (window.figure(metric) if window else None) or own


def steady_window(run: Run) -> Window | None:
    """Returns None if all of the run counts: it is a burst, has one in flight, is too short or lost requests."""
    if not (run.requests and run.requests.are_in_order) or run.lost_requests:
        return None
    return _window(run.requests, run.load, has_replies=metrics.OUTPUT_TOKENS in run.metrics)


@lru_cache(maxsize=1024)  # A report asks for each of a run's metrics in turn.
def _window(requests: Requests, load: Load, has_replies: bool) -> Window | None:
    found = None
    if load.value and load.shape == "concurrency":
        found = _of_closed_loop(requests, int(load.value))
    elif load.value and _has_arrivals(load):
        found = _of_arrivals(requests, load.value)
    return Window(requests, *found, has_replies=has_replies) if found else None


def reply_times(run: Run) -> float | None:
    """Returns for how many of its own replies a run's arrivals lasted, or None if it had none."""
    if not (run.requests and run.load.value and _has_arrivals(run.load)):
        return None
    latencies = run.requests.latencies
    reply = statistics.median(latencies)
    return len(latencies) / run.load.value / reply if reply else None


def is_mostly_volley(load: Load) -> bool:
    """Whether a closed loop is too short to have a window."""
    in_flight = load.value or 0
    return load.shape == "concurrency" and in_flight > 1 and 0 < (load.prompts or 0) < _LEAST_WAVES * in_flight


def _has_arrivals(load: Load) -> bool:
    return load.shape == "rate" and not load.max_concurrency


def _of_closed_loop(requests: Requests, in_flight: int) -> tuple[int, int, float] | None:
    """Leaves out the first wave and the last. The rate follows from Little's law, which no edge of a wave upsets."""
    count = len(requests.latencies)
    if in_flight < 2 or count < _LEAST_WAVES * in_flight:
        return None
    first, end = in_flight, count - in_flight
    seconds = sum(requests.latencies[first:end])
    return (first, end, in_flight * (end - first) / seconds) if seconds > 0 else None


def _of_arrivals(requests: Requests, rate: float) -> tuple[int, int, float] | None:
    """Leaves out the warm-up and the last reply time. The rate is that of the arrivals, less what the queue gained."""
    count = len(requests.latencies)
    in_a_reply_time = rate * statistics.median(requests.latencies)
    first = min(int(WARM_UP * in_a_reply_time), count // 4)
    end = count - min(int(in_a_reply_time), count // 8)
    half = (end - first) // 2
    if not half:
        return None
    early = statistics.median(requests.latencies[first : first + half])
    late = statistics.median(requests.latencies[end - half : end])
    return first, end, half / (half / rate + max(late - early, 0))
