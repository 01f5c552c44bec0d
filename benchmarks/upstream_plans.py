"""What vllm-fleet would run on a release of vLLM, taken from its real plans for a made-up host."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import subset_marker
from vllm_fleet.contract.prompt_subsets import RequestForm
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED
from vllm_fleet.host.bench.measure import _client_argv
from vllm_fleet.kinds import WORKLOAD_KINDS
from vllm_fleet.plan.for_serving import assess_serving, complete_serving
from vllm_fleet.plan.for_study import assess_study, complete_study
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.study.variables import load_study

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.released.plans import FACTS, PATHS, with_downloaded_logs
from tests.unit.sizing.samples import SMALL, facts

_ENCODER = SMALL | {"model_type": "bert", "num_key_value_heads": 9, "max_position_embeddings": 512}
_CONFIGS = {
    "chat": SMALL,
    "embedder": _ENCODER | {"architectures": ["BertModel"]},
    "reranker": _ENCODER | {"architectures": ["BertForSequenceClassification"], "num_labels": 1},
}
_OWN = {"dataset": "prompts", "source": "https://example.com/requests.jsonl", "concurrency": 2}
_WORKLOADS = {
    "chat": {
        "random": {"concurrency": 2, "rate": 1, "burst": 2, "top_k": 5, "top_p": 0.9, "shared_prefix_tokens": 16},
        "ranges": {"input_tokens": "16-32", "output_tokens": "8-16", "concurrency": 2},
        "sharegpt": {"dataset": "sharegpt", "concurrency": 2},
        "own": _OWN | {"natural_stop": True},
        "batch": {"kind": "throughput", "burst": 2},
    },
    "embedder": {"random": {"kind": "embed", "batch_size": 2, "concurrency": 2}, "own": _OWN | {"kind": "embed"}},
    "reranker": {"random": {"kind": "rerank", "batch_size": 2, "concurrency": 2}, "own": _OWN | {"kind": "rerank"}},
}
_EVERY_SETTING = {
    "max_num_seqs": 8,
    "max_num_batched_tokens": 512,
    "enforce_eager": True,
    "prefix_caching": False,
    "omp_threads_bind": "vllm",
    "tool_parser": "hermes",
    "reasoning_parser": "qwen3",
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 2},
}
# Each host's cores by node, the nodes' ids, the copies, and the ranks of a copy.
_HOSTS_WITH_COPIES = (
    ((32,), (0,), 2, 1),
    ((16, 16), (0, 1), 2, 1),
    ((16, 16), (0, 1), 4, 1),
    ((16, 16), (0, 2), 2, 1),
    ((24, 24), (0, 1), 2, 3),
)


@dataclass
class Emitted:
    commands: list[list[str]] = field(default_factory=list)  # Without the program.
    variables: set[str] = field(default_factory=set)
    wheels: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Copies:
    """A server with data-parallel copies."""

    env: dict[str, str]
    ranks_of_a_copy: int
    node_cpus: dict[int, str]


def emitted(version: str) -> Emitted:
    """By servers, clients, offline batches and served units: each kind of workload, form of request and setting."""
    found = Emitted()
    plans = [_study_plan(version, "chat", _EVERY_SETTING, FACTS)]
    for model in _CONFIGS:
        forms = [form for form in get_args(RequestForm) if (form == "texts") == (model != "chat")]
        for form in forms:
            plans.append(_study_plan(version, model, {}, FACTS, form))
    kinds = set()
    for plan in plans:
        found.variables.update(plan["client_env"])
        for point in plan["points"]:
            kinds.add(point["workload"]["kind"])
            if "warmup_argv" in point:  # A client's, to which the agent adds as it runs it.
                for argv in filter(None, (point["argv"], point["warmup_argv"])):
                    found.commands.append(_client_argv(Path("result.json"), argv)[1:])
    if unplanned := WORKLOAD_KINDS.keys() - kinds:
        raise FleetError(f"Add a workload of the kind {min(unplanned)} to {Path(__file__).name}.")
    for plan in (*plans, _serving_plan(version)):
        for unit in plan["units"].values():
            found.commands.append(unit["argv"][1:])
            found.variables.update(unit["env"])
    for server in servers_with_copies(version):
        found.variables.update(server.env)
    found.wheels = plans[0]["builds"]["default"]["wheel_candidates"]
    return found


def servers_with_copies(version: str) -> list[Copies]:
    servers = []
    for cores, ids, copies, ranks in _HOSTS_WITH_COPIES:
        topology = facts(cores=cores, ids=ids)["topology"]
        settings = {"data_parallel_size": copies, "tensor_parallel_size": ranks, "workloads": {"w": {"burst": 8}}}
        (unit,) = _study_plan(version, "chat", settings, FACTS | {"topology": topology})["units"].values()
        servers.append(Copies(unit["env"], ranks, {node["id"]: node["cpus"] for node in topology["nodes"]}))
    return servers


def _study_plan(version: str, model: str, settings: dict[str, Any], host: Any, form: str = "rendered") -> Any:
    """On a host that has read the user's requests, and found them to have this form."""
    study = _study(version, model, settings)
    host = _with_model(host, model)
    rows = {"read": 128, "left_out": {}, "altered": {}}
    sizing = {"form": form, "longest_request": 300, "usual_prompt": 20, "rows": rows}
    installed: Any = NOTHING_INSTALLED | {"subsets": {}}
    for subset in _plan_of(assess_study("host", study, host, installed, PATHS))["subsets"]:
        installed["subsets"][str(subset_marker(subset["path"]))] = sizing
    plan = _plan_of(assess_study("host", study, host, installed, PATHS))
    return complete_study(plan, expected_proofs(plan["builds"]))


def _serving_plan(version: str) -> Any:
    study = _study(version, "chat", {"listen": "::", "api_key": "a-made-up-key-0123456789"})
    plan = _plan_of(assess_serving("host", study, _with_model(FACTS, "chat"), NOTHING_INSTALLED, PATHS))
    return complete_serving(plan, expected_proofs(plan["builds"]))


def _study(version: str, model: str, settings: dict[str, Any]) -> Any:
    variables = {"vllm_version": version, "models": {model: {"id": f"org/{model}"}}, "workloads": _WORKLOADS[model]}
    study = load_study({f"fleet_{name}": value for name, value in (variables | settings).items()})
    return with_downloaded_logs(study)


def _with_model(host: Any, model: str) -> Any:
    return host | {"models": {model: FACTS["models"]["full"] | {"config": _CONFIGS[model]}}}


def _plan_of(assessment: Any) -> Any:
    if assessment["problems"] or assessment["skipped"]:
        raise FleetError(f"A made-up study was refused: {assessment['problems'] or assessment['skipped']}")
    return assessment["plan"]
