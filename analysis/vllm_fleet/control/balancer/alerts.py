"""Prometheus's alert rules for the served models: one for each limit of the SLO, and one for load near the limit."""

import json
from collections.abc import Iterator, Sequence

import yaml

from vllm_fleet.common.group_by import group_by
from vllm_fleet.contract.metrics import E2EL, TPOT, TTFT
from vllm_fleet.control.balancer.served_hosts import Backend
from vllm_fleet.study.slo import Objective, parse_slo

NEAR_THE_LIMIT = 0.9
_WINDOW = "5m"  # That in which a count holds the SLO.
# vLLM's histograms, and the seconds at which their first bucket ends. No percentile below that can be told.
_HISTOGRAMS = {
    TTFT: ("vllm:time_to_first_token_seconds", 0.001),
    TPOT: ("vllm:request_time_per_output_token_seconds", 0.01),
    E2EL: ("vllm:e2e_request_latency_seconds", 0.3),
}


def alert_rules(backends: Sequence[Backend]) -> str:
    groups = []
    for model, own in group_by(backends, lambda each: each["model"]).items():
        groups.append({"name": f"vllm-fleet {model}", "rules": list(_rules(model, own))})
    text = yaml.safe_dump({"groups": groups}, sort_keys=False, width=1000)
    return f"# Written by `vllm-fleet serve`, which replaces it.\n{text}"


def _rules(model: str, backends: list[Backend]) -> Iterator[dict[str, object]]:
    selector = f"{{model_name={json.dumps(model, ensure_ascii=False)}}}"
    slos = [parse_slo(each["slo"]) for each in backends if each["slo"]]
    for objective in dict.fromkeys(objective for slo in slos for objective in slo.objectives):
        summary = f"{{{{ $labels.model_name }}}} misses {objective}, with {{{{ $value | humanizeDuration }}}}."
        yield _rule("VllmMissesSlo", _missed(objective, selector), {"limit": str(objective)}, summary)
    if rates := [each["highest_rate"] for each in backends if each["highest_rate"]]:
        limit = sum(rates) / len(rates)
        # Over the hosts that report, so it also fires when the others must carry a lost host's share.
        finished = f"sum by (model_name, instance) (rate(vllm:request_success_total{selector}[{_WINDOW}]))"
        summary = '{{ $labels.model_name }} gets {{ $value | printf "%.3g" }} requests a second a host'
        summary += f", and one carries {limit:.3g}."
        yield _rule("VllmNearItsLimit", f"avg by (model_name) ({finished}) > {NEAR_THE_LIMIT * limit:.4g}", {}, summary)


def _missed(objective: Objective, selector: str) -> str:
    histogram, first_bucket = _HISTOGRAMS[objective.latency]
    seconds = objective.limit_ms / 1000
    if objective.percentile is None:
        total, count = (
            f"sum by (model_name) (rate({histogram}_{part}{selector}[{_WINDOW}]))" for part in ("sum", "count")
        )
        return f"{total} / {count} > {seconds:g}"
    buckets = f"sum by (model_name, le) (rate({histogram}_bucket{selector}[{_WINDOW}]))"
    return f"histogram_quantile({objective.percentile / 100:g}, {buckets}) > {max(seconds, first_bucket):g}"


def _rule(name: str, expression: str, labels: dict[str, str], summary: str) -> dict[str, object]:
    return {
        "alert": name,
        "expr": expression,
        "for": "2m",
        "labels": {"severity": "warning", **labels},
        "annotations": {"summary": summary},
    }
