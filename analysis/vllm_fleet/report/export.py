"""The report for programs: runs.csv and report.json."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd
from pandas.api.types import infer_dtype
from pydantic_core import to_json

from vllm_fleet.common.untrusted_values import printable
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.series import Point, Series
from vllm_fleet.compare.hardware_utilization import PHASES, ceiling_shares_at
from vllm_fleet.compare.history import HistoryEntry
from vllm_fleet.compare.ranking.eligibility import UndecidedReason
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking
from vllm_fleet.compare.slo.attainment import Attainment
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.verdict.judge import Judgement
from vllm_fleet.contract import metrics
from vllm_fleet.contract.counted_fleet import CountedFleet
from vllm_fleet.contract.formats import FORMAT_VERSION, REPORT_FORMAT
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.kinds import DEFAULT_KIND
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.report.export_decision import decision_view
from vllm_fleet.report.export_quality import gap_json, quality_json
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.sections.comparisons import compared_metrics, ranges
from vllm_fleet.report.sections.model_choice import candidate_json
from vllm_fleet.report.sections.verdict import verdict_json
from vllm_fleet.report.text.requests import length_spreads, profile_of, row_counts
from vllm_fleet.results.measurement import Load

_Json = dict[str, object]
# Every kind has these keys, so that a script finds null rather than a missing one.
_ALWAYS_COMPARED = compared_metrics(DEFAULT_KIND)
_ALWAYS_AT_A_POINT = (
    *_ALWAYS_COMPARED,
    metrics.TTFT.mean,
    metrics.TPOT.mean,
    metrics.INPUT_TOKENS,
    metrics.OUTPUT_TOKENS,
)


def as_csv(rows: Sequence[_Json]) -> bytes:
    # As objects, a count in a column with gaps stays a whole number.
    table = pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=["source", "host", "model", "status"])
    for name in table.columns:
        if infer_dtype(table[name]) not in ("floating", "integer", "mixed-integer-float", "empty"):
            table[name] = table[name].map(_as_spreadsheet_text)
    return table.rename(columns=_as_spreadsheet_text).to_csv(index=False, lineterminator="\n").encode()


def _as_spreadsheet_text(value: object) -> object:
    """Returns the value as a cell that a spreadsheet will not run as a formula."""
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    value = printable(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


def _gate(findings: Findings) -> _Json:
    thresholds = findings.options.thresholds
    alphas = [thresholds.alpha, *(each.outcome.thresholds.alpha for each in findings.upgrades)]
    # A lost tolerance stays unknown, or the next report would take the default for the check's own.
    return {"tolerance": None if thresholds.tolerance_is_lost else thresholds.tolerance, "alpha": min(alphas)}


def report_json(findings: Findings, summary: str, answer: Sequence[str], rows: Sequence[_Json]) -> bytes:
    results = findings.results
    options = findings.options
    document = {
        "format": REPORT_FORMAT,
        "format_version": FORMAT_VERSION,
        "summary": summary,
        "answer": answer,
        "baseline": options.baseline,
        "slo": str(options.slo) if options.slo else None,
        "prices": dict(sorted(options.prices.items())),
        "price_source": options.price_source,
        "target_rate": options.target_rate,
        "currency": options.currency,
        "min_score": options.min_score,
        "gate": _gate(findings),
        "upgrades": [
            {"baseline": each.baseline, "candidate": each.candidate, **verdict_json(each.outcome)}
            for each in findings.upgrades
        ],
        "hosts": [asdict(host) for host in findings.hosts],
        "decision": decision_view(findings.standings) if findings.standings else None,
        "models": _model_choice(findings),
        "groups": [_group(each, findings) for each in findings.groups],
        "tuning": [tuning.model_dump() for tuning in results.tunings],
        "runs": rows,
        "missing": [{"host": study.host.name, **planned.model_dump()} for study, planned in findings.missing],
        "passed_over": [{"host": study.host.name, **each.model_dump()} for study, each in findings.passed_over],
        "skipped": [{"host": s.host.name, **each.model_dump()} for s in results.studies for each in s.skipped],
        "problems": [{"host": s.host.name, "problem": each} for s in results.studies for each in s.problems],
        "unread": [
            {"source": findings.relative(each.path), "cause": each.cause, "harmless": each.harmless}
            for each in results.unread
        ],
    }
    try:
        return to_json(document) + b"\n"
    except ValueError:  # A name that is not valid Unicode, which only the slower encoder can escape.
        return json.dumps(document).encode() + b"\n"


def _model_choice(findings: Findings) -> _Json | None:
    if not (choice := findings.model_choice):
        return None
    return {
        "winner": candidate_json(choice.winner, findings.bars) if choice.winner else None,
        "decided": bool(choice.winner and not choice.doubts),
        "reasons": [doubt.reason for doubt in choice.doubts],
        "candidates": [candidate_json(each, findings.bars) for each in choice.candidates],
    }


def _group(each: GroupFindings, findings: Findings) -> _Json:
    return {
        "title": each.group.title,
        "workload": each.group.description,
        "kind": each.group.kind.name,
        "lengths": {name: asdict(spread) for name, spread in length_spreads(each.group).items()},
        "rows": row_counts(each.group),
        "traffic": profile_of(each.group),
        "fastest": _ranking(each.fastest, each),
        "cheapest": _ranking(each.cheapest, each),
        "order": _order(each),
        "history": [[_history_entry(entry) for entry in history.entries] for history in each.histories],
        "series": [_series(series, findings) for series in each.group.series],
        "comparisons": [_comparison(pair, each.verdicts.get(pair)) for pair in each.pairs],
        "capacity": [_capacity(capacity, each.host_counts.get(capacity)) for capacity in each.capacities],
    }


def _series(series: Series, findings: Findings) -> _Json:
    points = [_point(point, series.kind, findings) for point in series.points.values()]
    quality = quality_json(findings.bars.quality(series), series.example.workload.name)
    return {"name": series.name, **series.labels.as_json(), "quality": quality, "points": points}


def _ranking(ranking: Ranking | None, each: GroupFindings) -> _Json | None:
    if not ranking or not ranking.leader.point:
        return None
    return {
        "server": ranking.leader.series.name,
        **_decision(ranking.undecided_reasons, each),
        "load": vars(ranking.leader.point.load),
        "tied": [runner_up.capacity.series.name for runner_up in ranking.standing("tied")],
        "same_type": [runner_up.capacity.series.name for runner_up in ranking.standing("same type")],
        "undecided": [runner_up.capacity.series.name for runner_up in ranking.standing("undecided")],
        "ahead_of": [
            {"server": runner_up.capacity.series.name, "ratio": runner_up.lead.value, **_bounds(runner_up.bounds)}
            for runner_up in ranking.runners_up
        ],
        "not_ranked": [series.name for series in ranking.not_ranked],
    }


def _decision(reasons: Sequence[UndecidedReason], each: GroupFindings) -> _Json:
    return {
        "decided": not reasons,
        "reasons": [undecided.reason for undecided in reasons],
        "remedy": each.remedies.words(reasons) or None,
    }


def _bounds(bounds: tuple[float, float] | None) -> _Json:
    low, high = bounds or (None, None)
    return {"low": low, "high": high}


def _order(each: GroupFindings) -> _Json | None:
    if not each.order:
        return None
    best = each.order.best
    return {
        "server": best.capacity.series.name,
        **_decision(each.order.undecided_reasons, each),
        "server_is_decided": not each.order.doubts,
        "hosts": best.recommended,
        "cost_per_hour": best.hourly_cost,
        "cost_per_hour_with_spare": best.hourly_cost_with_spare,
    }


def _fleet(count: HostCount | None) -> CountedFleet | None:
    if not (count and count.estimate and count.highest_rate):
        return None
    estimate = count.estimate
    run = count.capacity.series.example
    return {
        "host": run.host.name,
        "cpu": run.host.cpu,
        "physical_cores": run.host.physical_cores,
        "model": run.model_name,
        "variant": run.variant,
        "hosts": count.recommended,
        "is_confirmed": count.enough is not None,
        "routing": estimate.routing,
        "peak_rate": count.peak_rate,
        "highest_rate": count.highest_rate,
        "texts_a_request": estimate.demand.texts_a_request,
        "worst_window_ms": {str(limit): value for limit, value in estimate.at_the_peak.slo_check.observed_ms.items()},
        "step_seconds": estimate.fit.model.costs._asdict(),
        "margin": estimate.caution - 1,
        "replays": [{"hosts": each.hosts, "meets": each.meets} for each in estimate.fleets],
    }


def _history_entry(entry: HistoryEntry) -> _Json:
    return {
        "server": entry.series.name,
        "date": entry.date.isoformat(),
        "study": entry.series.example.study,
        "build": entry.build,
        "ratio": entry.ratio and entry.ratio.value,
        **_bounds(entry.interval),
        "change": entry.change,
    }


def _point(point: Point, kind: WorkloadKind, findings: Findings) -> _Json:
    return {
        "load": vars(point.load),
        "repeats": point.repeats,
        "suspect": point.suspect,
        **{str(metric): point.reported(metric) for metric in (*_ALWAYS_AT_A_POINT, *compared_metrics(kind))},
        "steady_speed": point.mean(kind.lead),
        **{str(metric): point.average(metric) for metric in (metrics.CACHE_HIT_RATE, metrics.ACCEPTANCE_RATE)},
        "runs": [findings.source(run) for run in point.runs],
        "ceiling": _ceiling(point),
    }


def _ceiling(point: Point) -> _Json | None:
    found = ceiling_shares_at(point)
    if not found:
        return None
    return {
        "read_gb_s": found.rates["read_gb_s"],
        "matrix_gflop_s": found.rates["matrix_gflop_s"],
        "disturbed": found.rates["disturbed"],
        **{phase: found.shares.get(phase) for phase in PHASES},
        "likely_cause": found.likely_cause,
    }


def _comparison(pair: Pair, outcome: Judgement | None) -> _Json:
    return {
        "axis": pair.axis,
        "baseline": pair.baseline.name,
        "candidate": pair.candidate.name,
        "verdict": outcome.verdict if outcome else None,
        "differences": pair.changes,
        "quality": pair.quality and gap_json(pair.quality),
        **{name: [min(values), max(values)] if values else None for name, values in ranges(pair).items()},
        "points": [_compared_load(pair, load) for load in pair.loads],
    }


def _compared_load(pair: Pair, load: Load) -> _Json:
    point: _Json = {
        "load": vars(load),
        "like_work": load not in pair.unlike_loads,
        "output_tokens_ratio": pair.work(load),
    }
    for metric in (*_ALWAYS_COMPARED, *compared_metrics(pair.group.kind)):
        ratio = pair.at(metric, load)
        point[metric] = ratio.as_json() if ratio else None
    return point


def _capacity(capacity: Capacity, count: HostCount | None) -> _Json:
    return {
        "server": capacity.series.name,
        "load": vars(capacity.point.load) if capacity.point else None,
        "highest_load": vars(capacity.highest) if capacity.highest else None,
        "at_least": capacity.at_least,
        metrics.OUTPUT_THROUGHPUT: capacity.rate(metrics.OUTPUT_THROUGHPUT),
        metrics.INPUT_THROUGHPUT: capacity.rate(metrics.INPUT_THROUGHPUT),
        "output_throughput_per_core": capacity.tokens_per_core if capacity.rate(metrics.OUTPUT_THROUGHPUT) else None,
        "cost_per_million_output_tokens": capacity.cost_per_million(metrics.OUTPUT_THROUGHPUT),
        "cost_per_million_input_tokens": capacity.cost_per_million(metrics.INPUT_THROUGHPUT),
        "hosts_needed": count and count.needed,
        "hosts_fewest": count and count.fewest,
        "hosts_enough": count and count.enough,
        "fleet": _fleet(count),
        "points": [_attainment(each) for each in capacity.attainments],
    }


def _attainment(attainment: Attainment) -> _Json:
    observed = [None if value == math.inf else value for value in attainment.observed_ms]
    return vars(attainment) | {"load": vars(attainment.load), "observed_ms": observed}
