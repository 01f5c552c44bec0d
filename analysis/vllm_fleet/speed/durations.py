"""How long runs will take, for `plan` and `status`: what their plan expects, narrowed by the runs made so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import geometric_mean

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.plan import ModelPlan, SizedStudy, StudyPlan
from vllm_fleet.contract.run_record import LoadPoint, ModelRecord, Record, ServerSettings, WorkloadRecord, is_sound
from vllm_fleet.contract.speed_estimates import Engine, Expected
from vllm_fleet.contract.starts import Start, start_for, team_of
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ServerKind
from vllm_fleet.speed.latency_model import run_seconds
from vllm_fleet.speed.ranges import Span
from vllm_fleet.upstream.bench_arguments import DATASET_PATH
from vllm_fleet.upstream.flags import flag_value

_SAME_RUN = 1.5  # A shared host's speed drifts by half.
_SAME_SERVER = 2
_AROUND_A_RUN = Span(1.5, 12)  # The client's start and the server's stop.
_ARRIVALS = Span(0.7, 1.3)  # They are random.
_ANY_ERROR = Span(0.5, 3)
_LEAST_SECONDS = 0.05
_NOT_ITS_SPEED = ("preload", "kv_cache_gib", "max_model_len")  # These follow the build and the workloads.


@dataclass(frozen=True)
class Durations:
    starts: Span
    runs: Span

    @property
    def likely(self) -> float:
        return self.starts.likely + self.runs.likely


@dataclass(frozen=True)
class _Timing:
    point: str
    start: float | None  # None if the server was running already.
    measured: float
    around: float
    slowness: float | None  # The measured seconds over what this plan's engine makes of that run's work.


def texts_of(workload: WorkloadRecord, load: LoadPoint) -> tuple[float, float]:
    """The number of texts in a run, and the most of them in flight."""
    each = workload.get("batch_size", 1)
    return load["prompts"] * each, each * (load["value"] if load["shape"] == "concurrency" else load["prompts"])


class Forecast:
    """The expected durations of a plan's runs.

    `records` are of this host, or of others of its type, in the order in which each study made them.
    """

    def __init__(self, plan: SizedStudy | StudyPlan, expected: Expected, records: Iterable[Record]) -> None:
        self._plan = plan
        self._expected = expected
        self._timings: dict[str, list[_Timing]] = {name: [] for name in plan["servers"]}
        names: dict[str, list[str]] = defaultdict(list)
        for name, server in plan["servers"].items():
            names[_server_key(plan["models"][server["model"]], server["settings"], server["url"])].append(name)
        self.earlier_runs = 0  # The records that are of the plan's servers.
        starts_seen = set()
        for record in records:
            made_by = record["server"]
            alike = names[_server_key(record["model"], made_by["settings"], made_by["url"])]
            if alike and is_sound(record["status"]):
                self.earlier_runs += 1
                for name in alike:
                    engine = expected["servers"][name]["engine"]
                    self._timings[name].append(_timing(record, engine, made_by["start_id"] not in starts_seen))
            starts_seen.add(made_by["start_id"])

    def of(
        self, runs: Sequence[Sequence[int]], begun: Iterable[str] = (), running: tuple[str, int] | None = None
    ) -> Durations | None:
        """The durations of these pairs of a point and a repeat, or None if any cannot be told.

        `begun` are the servers that have started before, and `running` is the server and the repeat that is up.
        """
        plan = self._plan
        each_run = {index: self._run(index) for index in {index for index, _ in runs}}
        starts = measuring = Span()
        begun = set(begun)
        previous = running[0] if running else None
        up: dict[str, Start] = {running[0]: Start(running[1], None)} if running else {}
        for index, repeat in runs:
            point = plan["points"][index]
            name = point["server"]
            if (seconds := each_run[index]) is None:
                return None
            measuring += seconds
            start = start_for(plan, point, repeat)
            needs_server = isinstance(KINDS[point["workload"]["kind"]], ServerKind)
            if up.get(name) != start or not needs_server:
                starts += self._start(name, name in begun, previous)
            up = {rival: up[rival] for rival in team_of(plan["together"], name) if rival in up}
            up[name] = start
            if not needs_server:  # An engine has the host to itself, and ends with its batch.
                up = {}
            begun.add(name)
            previous = name
        return Durations(starts, measuring)

    def _start(self, name: str, has_begun: bool, previous: str | None) -> Span:
        servers = self._plan["servers"]
        expected = self._expected["servers"][name]
        seen = [timing.start for timing in self._timings[name] if timing.start]
        seconds = Span.around(seen, _SAME_RUN) if seen else Span(*expected["start"])
        if not has_begun:
            seconds += Span(*expected["compiling"])
        follows_its_model = previous in servers and servers[previous]["model"] == servers[name]["model"]
        if follows_its_model or (has_begun and self._expected["weights_stay_cached"]):
            return seconds
        # An earlier start may have read them too, and a download leaves them in the page cache.
        return seconds + Span(0, expected["reading"][1])

    def _run(self, index: int) -> Span | None:
        point = self._plan["points"][index]
        load = point["load"]
        expected = self._expected["runs"][index]
        timings = self._timings[point["server"]]
        key = _point_key(point["workload"], load, point["subset"] or "")
        if same := [timing.measured + timing.around for timing in timings if timing.point == key]:
            return Span.around(same, _SAME_RUN)
        if (error := self._error(point["server"])) is None:
            return None
        measured = Span(*expected["work"]).times(error)
        if load["shape"] == "rate":  # It lasts as long as its arrivals, and then until the server has caught up.
            arrivals = _ARRIVALS * (load["prompts"] / load["value"])
            measured = Span(max(measured.low, arrivals.low), measured.high + arrivals.high)
        around = _AROUND_A_RUN if isinstance(KINDS[point["workload"]["kind"]], ServerKind) else Span()
        if timings:  # Their warm-ups may have been shorter, or longer.
            around = Span(0, _SAME_SERVER * geometric_mean(timing.around for timing in timings))
        return measured + around + error * expected["warmup"]

    def _error(self, name: str) -> Span | None:
        """The range of this server's true times over its estimated ones."""
        if slowness := _slowness(self._timings[name]):
            return Span.around([slowness], _SAME_SERVER)
        servers = self._expected["servers"]
        known = servers[name]["error"]
        alike = [other for other in servers if bool(servers[other]["error"]) == bool(known)]
        slowness = _slowness(timing for other in alike for timing in self._timings[other])
        if not known:
            return _ANY_ERROR * slowness if slowness else None
        # Another server's runs may say nothing of this one, so they only stretch the range.
        return Span(*known).times(Span.around([1, slowness or 1], 1))


def _slowness(timings: Iterable[_Timing]) -> float | None:
    known = [timing.slowness for timing in timings if timing.slowness]
    return geometric_mean(known) if known else None


def _timing(record: Record, engine: Engine, is_first_of_start: bool) -> _Timing:
    evidence = record["evidence"]
    ended = datetime.fromisoformat(record["finished"] or record["started"])
    total = (ended - datetime.fromisoformat(record["started"])).total_seconds()
    start = evidence.get("startup_seconds") if is_first_of_start else None
    # A run without a readable result has only the client's whole time, and a quality check has neither.
    measured = evidence.get("measured_seconds") or evidence.get("window_seconds") or total - (start or 0)
    measured = max(measured, _LEAST_SECONDS)
    if not isinstance(KINDS[record["workload"]["kind"]], ServerKind):
        start = max(total - measured, _LEAST_SECONDS)
    estimate = _estimate_of(record, engine)
    return _Timing(
        point=_point_key(record["workload"], record["load"], flag_value(record["client"]["argv"] or [], DATASET_PATH)),
        start=start,
        measured=measured,
        around=max(total - (start or 0) - measured, _LEAST_SECONDS),
        slowness=measured / estimate if estimate else None,
    )


def _estimate_of(record: Record, engine: Engine) -> float | None:
    """The estimated time for a run's real tokens, or None if they are unknown or arrivals set its length."""
    workload = record["workload"]
    evidence = record["evidence"]
    texts, in_flight = texts_of(workload, record["load"])
    read = (evidence.get("prompt_tokens") or 0) - (evidence.get("prefix_cache_hits") or 0)
    prompt = read / texts if read > 0 else workload.get("input_tokens")
    reply = (evidence.get("generated_tokens") or 0) / texts or workload.get("output_tokens")
    if record["load"]["shape"] == "rate" or not prompt:
        return None
    return run_seconds(engine, texts, in_flight, prompt, reply or 0)


def _server_key(model: ModelPlan | ModelRecord, settings: ServerSettings | None, url: str) -> str:
    model_id = [model["id"], "quantized" in model]
    if settings is None:
        return digest([model_id, url])
    return digest([model_id, {name: value for name, value in settings.items() if name not in _NOT_ITS_SPEED}])


def _point_key(workload: WorkloadRecord, load: LoadPoint, subset_path: str) -> str:
    """A key for the same work at the same load. A subset counts by its name, which holds a hash of its recipe."""
    work = {key: value for key, value in workload.items() if key not in ("name", "subset_sha256")}
    return digest([work, load, Path(subset_path).name])
