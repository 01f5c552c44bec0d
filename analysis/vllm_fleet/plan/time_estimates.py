"""What a plan expects of each server: the cost of its tokens, and the seconds of its starts and runs."""

from collections.abc import Mapping

from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.plan import PlannedPoint
from vllm_fleet.contract.prompt_subsets import SubsetPlan
from vllm_fleet.contract.speed_estimates import Engine, Expected, ExpectedRun, ExpectedServer, ServerShape
from vllm_fleet.contract.starts import is_later_slice
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import WorkloadKind, token_span
from vllm_fleet.plan.models import shape_of
from vllm_fleet.plan.page_cache import weights_fit_in_page_cache
from vllm_fleet.plan.sized_servers import FittedServer, SizedServers, compiles, demand_of
from vllm_fleet.sizing.candidate_layout import step_limits
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.model import ModelShape, UnknownShapeError
from vllm_fleet.sizing.speed_inputs import Placement
from vllm_fleet.sizing.support import uses_fp8_cache
from vllm_fleet.sizing.token_bytes_and_flops import token_cost
from vllm_fleet.speed import latency_model
from vllm_fleet.speed.durations import texts_of
from vllm_fleet.speed.ranges import Span
from vllm_fleet.study.schema import Study
from vllm_fleet.upstream import flags

# docs/internals/sizing-and-serving.md says where each of these comes from.
_RUN_ERROR = Span(0.5, 2.2)
_UNTESTED_RUN_ERROR = Span(0.5, 3)
_EAGER_START = Span(15, 90)
_COMPILED_START = Span(25, 150)
_COMPILING_SAMPLER = Span(0, 60)
_COMPILING_MODEL = Span(0, 400)
_SECONDS_A_GB_LOADED = Span(0.1, 1.5)
_SECONDS_A_GB_READ = Span(0.5, 7.7)  # From 2 GB/s down to the 125 MiB/s of a cloud's plainest volume.
_MOST_GAIN_BY_DRAFTS = 4
_UNKNOWN_DRAFTS = 64  # Each method of speculation has a default of its own.

_UNCOUNTED_PROMPT = Span(32, 2048)
_UNCOUNTED_REPLY = Span(16, 512)
_CHECK_PROMPT = Span(100, 400)
_CHECK_REPLY = Span(8, 64)
_WARMUP_REPLY = 16
_NATURAL_STOP = 0.25  # Of the longest reply, at the least.

# These stand in where the model or the host is unknown. They tell only how runs compare with each other.
_ANY_MODEL = {"model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192}
_ANY_TOKEN = token_cost(ModelShape(_ANY_MODEL | {"num_attention_heads": 32, "vocab_size": 128_000}), "bfloat16")
_ANY_COPY = latency_model.copy_on("x86_64", ["avx512_bf16"], True, cores=16, read_gb_s=100)
_ANY_ENGINE: Engine = {"copy": _ANY_COPY, "token": _ANY_TOKEN, "copies": 1, "most_batch": 128}


class TimeEstimates:
    """Estimates how long a plan's starts and runs will take."""

    def __init__(self, study: Study, facts: HostFacts, sized: SizedServers, subsets: list[SubsetPlan]) -> None:
        self._study = study
        self._facts = facts
        self._host = host_from_facts(facts)
        self._sized = sized
        self._subsets = {subset["path"]: subset for subset in subsets}
        self.shapes = {fitted.server.name: self._shape(fitted) for fitted in sized.fitted}

    def of(self, points: list[PlannedPoint]) -> Expected:
        servers = {server.name: self._server(server.name) for server in self._sized.servers}
        return {
            "servers": servers,
            "runs": [self._run(point, servers[point["server"]]["engine"]) for point in points],
            "weights_stay_cached": weights_fit_in_page_cache(self._sized.fitted, self._facts),
        }

    def _placement(self, fitted: FittedServer) -> Placement:
        return Placement(self._host, fitted.layout, self._study.bandwidth_gbs)

    def _shape(self, fitted: FittedServer) -> ServerShape:
        layout = fitted.layout
        settings = fitted.server.settings
        interval = flags.flag_value(settings.extra_args, flags.STREAM_INTERVAL)
        is_offline = demand_of(fitted.server.workloads).offline_batch > 0
        model = shape_of(fitted.found)
        shape: ServerShape = {
            "asked": self._placement(fitted).rates_asked(model.precision),
            "token": None,
            "why_no_token": None,
            "copies": layout.data_parallel_size,
            "most_batch": step_limits(settings, layout.tensor_parallel_size, is_offline)[1],
            "draft_tokens": settings.draft_tokens or (_UNKNOWN_DRAFTS if settings.speculates else 0),
            "steps_a_chunk": max(int(interval), 1) if interval.isdecimal() else 1,
        }
        if any(flags.find_flag(settings.extra_args, flag) for flag in (flags.QUANTIZATION, flags.HF_OVERRIDES)):
            return {**shape, "why_no_token": "its flags make another model of the checkpoint"}
        try:
            return {**shape, "token": token_cost(model, layout.dtype, uses_fp8_cache(model, settings))}
        except UnknownShapeError as unknown:
            return {**shape, "why_no_token": str(unknown)}

    def _server(self, name: str) -> ExpectedServer:
        if (fitted := self._sized.fitted_named(name)) is None:  # Behind a URL.
            return {"engine": _ANY_ENGINE, "error": None, "start": [0, 0], "compiling": [0, 0], "reading": [0, 0]}
        gigabytes = fitted.found["weights_bytes"] / 1e9
        start = _COMPILED_START
        compiling = _COMPILING_MODEL
        if fitted.server.settings.in_effect().enforce_eager:
            start = _EAGER_START
            compiling = _COMPILING_SAMPLER if compiles(fitted.server) else Span()
        engine, error = self._engine(fitted)
        return {
            "engine": engine,
            "error": error.as_json() if error else None,
            "start": (start + _SECONDS_A_GB_LOADED * gigabytes).as_json(),
            "compiling": compiling.as_json(),
            "reading": (_SECONDS_A_GB_READ * gigabytes).as_json(),
        }

    def _engine(self, fitted: FittedServer) -> tuple[Engine, Span | None]:
        shape = self.shapes[fitted.server.name]
        if not (token := shape["token"]):
            return _ANY_ENGINE, None
        placement = self._placement(fitted)
        error = _UNTESTED_RUN_ERROR if placement.untested(token) else _RUN_ERROR
        error = Span(error.low / min(1 + shape["draft_tokens"], _MOST_GAIN_BY_DRAFTS), error.high)
        copies = shape["copies"]
        return {"copy": placement.copy, "token": token, "copies": copies, "most_batch": shape["most_batch"]}, error

    def _run(self, point: PlannedPoint, engine: Engine) -> ExpectedRun:
        prompt, reply = _lengths(point, self._subsets)
        texts, in_flight = texts_of(point["workload"], point["load"])
        least = latency_model.run_seconds(engine, texts, in_flight, prompt.low, reply.low)
        most = latency_model.run_seconds(engine, texts, in_flight, prompt.high, reply.high)
        seconds = 0.0
        warmups = point["workload"].get("warmups", 0) * point["workload"].get("batch_size", 1)
        if warmups and not is_later_slice(point):
            seconds = latency_model.run_seconds(
                engine, warmups, min(in_flight, warmups), prompt.likely, min(reply.high, _WARMUP_REPLY)
            )
        return {"work": Span(least, most).as_json(), "warmup": round(seconds, 3)}


def _lengths(point: PlannedPoint, subsets: Mapping[str, SubsetPlan]) -> tuple[Span, Span]:
    """The least and the most that a run's prompts, and its replies, may have on average."""
    workload = point["workload"]
    kind = KINDS[workload["kind"]]
    if not isinstance(kind, WorkloadKind):
        return _CHECK_PROMPT, _CHECK_REPLY
    if replay := point["load"].get("replay"):
        read = replay["input_tokens"] / texts_of(workload, point["load"])[0]
        written = replay["output_tokens"] / point["load"]["prompts"]
        return Span(read * (1 - replay["reusable_tokens"] / replay["input_tokens"]), read), Span(written, written)
    if point["subset"]:
        prompt = _rows_prompt(subsets[point["subset"]])
    else:
        own = sum(token_span(workload["input_tokens"], workload.get("input_range"))) / 2
        prompt = Span(own, own + workload.get("shared_prefix_tokens", 0))  # A prefix may come from the cache.
    if kind.task is not ModelTask.GENERATE:
        return prompt, Span()
    usual = sum(token_span(workload["output_tokens"], workload.get("output_range"))) / 2
    reply = Span(usual, usual) if usual else _UNCOUNTED_REPLY
    return prompt, Span(reply.low * _NATURAL_STOP, reply.high) if workload["natural_stop"] else reply


def _rows_prompt(subset: SubsetPlan) -> Span:
    if "recipe" in subset:  # Within a wide filter, most of ShareGPT's prompts are short.
        least = subset["recipe"]["min_tokens"]
        most = subset["recipe"]["max_tokens"]
        return Span(least + (most - least) / 10, least + (most - least) * 0.6)
    if sizing := subset["sizing"]:
        return Span(sizing["usual_prompt"] / 4, sizing["usual_prompt"] * 1.5)  # They may share a system prompt.
    return _UNCOUNTED_PROMPT
