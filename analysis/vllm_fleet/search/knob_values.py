"""The values that tuning tries for each knob."""

import json
from collections.abc import Sequence
from math import ceil

from vllm_fleet.common.secrets import conceal
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.speed_estimates import Engine
from vllm_fleet.kinds.base import EngineKind
from vllm_fleet.plan.sized_servers import demand_of
from vllm_fleet.search.server_under_test import Subject
from vllm_fleet.sizing.binding import listed_ranks
from vllm_fleet.sizing.candidate_layout import step_limits
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.layout import Layout
from vllm_fleet.sizing.model import UnknownShapeError
from vllm_fleet.sizing.speed_inputs import Placement
from vllm_fleet.sizing.support import TENSOR_PARALLEL_SIZES
from vllm_fleet.sizing.token_bytes_and_flops import token_cost
from vllm_fleet.speed.latency_model import run_seconds
from vllm_fleet.study.knobs import turn
from vllm_fleet.study.settings import Settings

# Those that usually matter most come first, in case the budget ends early.
BUILT_IN = ("dtype", "binding", "layout", "enforce_eager", "max_num_batched_tokens", "max_num_seqs", "preload")
_CORES_A_COPY = (32, 16, 8, 4)
_FAR_FASTER = 1.2
_CHECKPOINT_DTYPES = {"bf16": "bfloat16", "fp16": "float16"}


def knob_names(subject: Subject) -> list[str]:
    listed = subject.study.knobs
    return [name for name in dict.fromkeys([*BUILT_IN, *listed]) if listed.get(name, True)]


def values_of(knob: str, subject: Subject, current: Settings, host_gb_s: float | None = None) -> Sequence[object]:
    """Return the knob's values that are worth trying next. `host_gb_s` is the bandwidth, if a run has measured it."""
    if listed := subject.study.knobs.get(knob):
        return listed
    layout = subject.layout(current, subject.workload)
    ranks = layout.tensor_parallel_size * layout.data_parallel_size
    if knob == "layout":  # Each of them is sized, so only when they are asked for.
        return _layouts(subject, current, layout.reserved_cpus // ranks, host_gb_s)
    in_flight = ceil(subject.workload.most_in_flight / layout.data_parallel_size)
    values: dict[str, Sequence[object]] = {
        "dtype": ["bfloat16", "float32"],
        "binding": [{"omp_threads_bind": "auto", "reserved_cpus": each * ranks} for each in (0, 1, 2)],
        "enforce_eager": [False, True],
        "max_num_batched_tokens": [1024, 2048, 4096, 8192],
        "max_num_seqs": [count for count in (32, 64, 128, 256, 512) if count * 4 >= in_flight],
        "preload": ["auto", []],
    }
    return values[knob]


def likely_faster_layout(subject: Subject) -> dict[str, object] | None:
    """Return a layout that is estimated to be far faster than the sized one, unless the user has chosen one."""
    settings = subject.server.settings
    chosen = {settings.tensor_parallel_size, settings.data_parallel_size, settings.omp_threads_bind}
    if chosen != {"auto"} or "layout" in subject.study.knobs:
        return None
    host_gb_s = subject.study.bandwidth_gbs
    layout = subject.layout(settings)
    reserved_a_rank = layout.reserved_cpus // (layout.tensor_parallel_size * layout.data_parallel_size)
    best = _layouts(subject, settings, reserved_a_rank, host_gb_s)[0]
    sized = _estimated_rate(subject, settings, host_gb_s)
    return (
        best if _estimated_rate(subject, turn(settings, "layout", best), host_gb_s) > _FAR_FASTER * sized > 0 else None
    )


def vllm_defaults(subject: Subject) -> Settings:
    """Return the settings of a bare `vllm serve`. The KV cache and the context stay sized, as neither moves speed."""
    defaults = {
        "dtype": _CHECKPOINT_DTYPES.get(subject.shape.precision, "bfloat16"),
        "omp_threads_bind": "vllm",
        "tensor_parallel_size": 1,
        "data_parallel_size": 1,
        "preload": [],
        **Settings().model_dump(include={"reserved_cpus", "max_num_batched_tokens", "max_num_seqs", "enforce_eager"}),
    }
    if subject.server.settings.speculative_config:
        defaults["speculative_config"] = ""
    return subject.as_sized().model_copy(update=defaults)


def effective_settings(subject: Subject, settings: Settings, layout: Layout) -> str:
    """Return a text that is equal for settings that act alike under this workload, such as two unreached limits."""
    demand = demand_of({subject.workload_name: subject.workload}, subject.own_lengths)
    in_flight = ceil(subject.workload.most_in_flight / layout.data_parallel_size)
    tokens, sequences = step_limits(settings, layout.tensor_parallel_size, is_offline=demand.offline_batch > 0)
    by_hand = listed_ranks(settings) or settings.omp_threads_bind == "nobind"
    effective = {
        "dtype": layout.dtype,
        "omp_threads_bind": settings.omp_threads_bind if by_hand else layout.rank_nodes,
        "reserved_cpus": layout.reserved_cpus,
        "max_num_batched_tokens": min(tokens, in_flight * demand.max_tokens),
        "max_num_seqs": min(sequences, in_flight),
        "preload": layout.preload,
        "speculative_config": settings.speculative_config or None,
    }
    return json.dumps(settings.model_dump() | effective, sort_keys=True)


def describe_value(name: str, value: object) -> str:
    """Return a knob's value as a trial shows it. Each part is concealed alone, while its name is still known."""
    if isinstance(value, dict):
        return ", ".join(f"{key}={describe_value(f'{name}.{key}', each)}" for key, each in value.items())
    return conceal(name, value if isinstance(value, str) else json.dumps(value))


def _layouts(
    subject: Subject, current: Settings, reserved_a_rank: int, host_gb_s: float | None
) -> list[dict[str, object]]:
    """Return layouts of one rank, one or two a NUMA node, and copies of a few cores, with the fastest first."""
    nodes = host_from_facts(subject.facts).usable_nodes
    splits = [
        _split(tp, ranks // tp, reserved_a_rank)
        for ranks in dict.fromkeys((len(nodes), 2 * len(nodes), 1))
        for tp in TENSOR_PARALLEL_SIZES
        if ranks % tp == 0
    ]
    for cores in _CORES_A_COPY:
        copies = len(nodes) * (min(len(node.cores) for node in nodes) // cores)
        if 2 * len(nodes) < copies <= subject.workload.most_in_flight:
            splits.append(_split(1, copies, min(reserved_a_rank, 1)))
    return sorted(splits, key=lambda split: -_estimated_rate(subject, turn(current, "layout", split), host_gb_s))


def _split(tp: int, dp: int, reserved_a_rank: int) -> dict[str, object]:
    return {
        "tensor_parallel_size": tp,
        "data_parallel_size": dp,
        "omp_threads_bind": "auto",
        "reserved_cpus": reserved_a_rank * tp * dp,
    }


def _estimated_rate(subject: Subject, settings: Settings, host_gb_s: float | None) -> float:
    """Estimate the requests a second under these settings. That only orders the trials: their runs decide."""
    layout = subject.layout(settings, subject.workload)
    if layout.problems:
        return 0
    try:
        token = token_cost(subject.shape, layout.dtype)
    except UnknownShapeError:
        return 0
    workload = subject.workload
    engine: Engine = {
        "copy": Placement(host_from_facts(subject.facts), layout, host_gb_s).copy,
        "token": token,
        "copies": layout.data_parallel_size,
        "most_batch": step_limits(settings, layout.tensor_parallel_size, isinstance(workload.rules, EngineKind))[1],
    }
    reply = workload.longest_reply if workload.rules.task is ModelTask.GENERATE else 0
    prompt = max(subject.longest_request.counted or workload.context_tokens, reply + 1) - reply
    return 1 / run_seconds(engine, workload.most_in_flight, workload.most_in_flight, prompt, reply)
