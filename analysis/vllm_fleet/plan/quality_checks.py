"""Which of a study's servers have their quality checked, and what each is asked."""

from collections.abc import Mapping
from pathlib import Path

from vllm_fleet.common.group_by import group_by
from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.plan import PlannedPoint
from vllm_fleet.contract.quality_check import REQUESTS_AT_ONCE, CheckText
from vllm_fleet.kinds import CHECKS
from vllm_fleet.plan.common_parts import Software
from vllm_fleet.plan.models import shape_of
from vllm_fleet.plan.our_texts import our_texts
from vllm_fleet.plan.request_logs import stored_log
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, expand_servers
from vllm_fleet.study.workloads import Workload
from vllm_fleet.upstream.flags import has_random_weights
from vllm_fleet.upstream.lossy_settings import lossy_settings

# About what the check reads and writes with our own text, in requests of this size. It is only for estimates.
_REQUESTS = 64
_TOKENS_A_REQUEST = 150


def check_points(software: Software) -> list[PlannedPoint]:
    study = software.study
    # Whatever the filters leave, so that a study that is run in parts asks all its servers the same.
    families = group_by(expand_servers(study.unfiltered()), lambda server: study.family_of(server.model))
    points = []
    for server in software.sized.servers:
        family = families[study.family_of(server.model)]
        if is_checked(study, software.facts, family):
            points.append(_point(software, server, family))
    return points


def min_score_problems(study: Study) -> list[str]:
    """Raises FleetError for a log that cannot be read."""
    logs = (stored_log(study, name) for name, workload in study.workloads.items() if workload.dataset == "prompts")
    if study.min_score is None or any(log.summary.has_scored_rows for log in logs):
        return []
    return [
        "fleet_min_score: no row of a workload with `dataset: prompts` says what a right reply is. "
        "Give rows an `expected`, or remove it."
    ]


def is_checked(study: Study, facts: HostFacts, family: list[Server]) -> bool:
    """Unless the user has said, it is whenever the family's servers may answer differently, or there is a task."""
    if study.quality is not None:
        return study.quality
    forms = set()
    for server in family:
        settings = server.settings
        if not has_random_weights(settings.extra_args):
            lossy = lossy_settings(settings.dtype, settings.extra_args)
            forms.add((_precision(server.model, study, facts), server.build, settings.dtype, lossy))
    logs = [stored_log(study, name) for name, workload in _workloads(family).items() if workload.dataset == "prompts"]
    return len(forms) > 1 or study.min_score is not None or any(log.summary.has_expected for log in logs)


def _precision(model: str, study: Study, facts: HostFacts) -> str:
    """A model that the filters leave out may not have been looked up, and is then taken to have its own."""
    found = facts["models"].get(model)
    if not found or found["error"] is not None:
        return model
    return study.models[model].precision or shape_of(found).precision


def _workloads(family: list[Server]) -> Mapping[str, Workload]:
    return {name: workload for server in family for name, workload in server.workloads.items()}


def _point(software: Software, server: Server, family: list[Server]) -> PlannedPoint:
    study = software.study
    check = CHECKS[next(iter(server.workloads.values())).rules.task]
    own_files = {}
    asked = {}
    context_tokens = 0
    requests = _REQUESTS
    for name, workload in _workloads(family).items():
        log = stored_log(study, name) if workload.dataset == "prompts" else None
        if log and log.own_texts:
            own_files[name] = software.staging.stage_private(log.own_texts)
            if name in server.workloads:
                asked[name] = [each.name for each in workload.lengths(name)]
                requests += log.summary.checked_rows
        else:
            context_tokens = max(context_tokens, log.summary.least_context if log else workload.context_tokens)
    text: CheckText = {
        **our_texts(check.text_file),
        "own_files": own_files,
        "workloads": asked,
        "context_tokens": context_tokens,
    }
    contents = {name: Path(path).parent.name for name, path in own_files.items()}
    return {
        "server": server.name,
        "unit": server.name,
        "workload": {"name": check.name, "kind": check.name, "subset_sha256": digest({**text, "own_files": contents})},
        "load": {
            "shape": "concurrency",
            "value": REQUESTS_AT_ONCE,
            "prompts": requests + context_tokens // _TOKENS_A_REQUEST,
        },
        "subset": None,
        "argv": None,
        "text": text,
    }
