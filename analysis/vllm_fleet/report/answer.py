"""The top of the report: what is fastest, what is cheapest, what is tied, and what cannot be trusted."""

from collections import Counter
from collections.abc import Iterator

from vllm_fleet.compare.pairs import Pair
from vllm_fleet.compare.ranking import Entry, Ranking
from vllm_fleet.compare.verdict import DEFAULT_TOLERANCE
from vllm_fleet.report.findings import Findings, GroupFindings
from vllm_fleet.report.page import Cell, Table
from vllm_fleet.report.quality_tables import quality_lines
from vllm_fleet.report.tuning_tables import tuning_line
from vllm_fleet.report.wording import figure, marked, number, plural, ratio_cell, some, times

_GROUPS_ANSWERED = 4
_ROWS_A_GROUP = 12
_HEADLINE_ROWS = 40
_WIDE_SPREAD = 0.25


def answer_lines(findings: Findings) -> list[tuple[str, str]]:
    # A group with something to compare comes first.
    groups = sorted(findings.groups, key=lambda each: len(each.group.series) == 1)
    lines = [tuning_line(tuning) for tuning in findings.results.tunings[:_HEADLINE_ROWS]]
    lines += [line for each in groups[:_GROUPS_ANSWERED] for line in _answer(each, findings)]
    if len(groups) > _GROUPS_ANSWERED:
        more = len(groups) - _GROUPS_ANSWERED
        lines.append(("More", f"{plural(more, 'other pairing')} of model and workload: see the tables."))
    if not groups:
        lines.append(("No answer", "there is no usable serving run."))
    lines += [*quality_lines(findings), *_upgrades(findings)]
    return lines + [("Not to be trusted", doubt) for doubt in _doubts(findings)] + list(_absences(findings))


def headline_table(findings: Findings) -> Table:
    rows: list[dict[str, Cell | str | None]] = []
    for each in findings.groups:
        if not (ranking := each.fastest) or len(rows) >= _HEADLINE_ROWS:
            continue
        kind = each.group.kind
        for entry, lead in [(ranking.leader, None), *ranking.others][:_ROWS_A_GROUP]:
            rows.append(
                {
                    "Model, workload": each.group.title,
                    "Server": _name(entry),
                    "Load": each.group.name_load(entry.point.load),
                    kind.lead.heading: number(entry.point.mean(kind.lead)),
                    "Fastest is ahead by": ratio_cell(lead) or "",
                    **{each.median.heading: number(entry.point.mean(each.median)) for each in kind.latencies},
                    "Repeats": number(entry.point.repeats),
                }
            )
    return Table(rows)


def _name(entry: Entry) -> str:
    return marked(entry.series.name, entry.point.suspect)


def _answer(each: GroupFindings, findings: Findings) -> Iterator[tuple[str, str]]:
    title = each.group.title
    slo = findings.question.slo
    scope = f" for {title}" if len(findings.groups) > 1 else ""
    if ranking := each.fastest:
        leader = ranking.leader
        speed = f"{figure(leader.score)} {each.group.kind.lead.unit}"
        result = f"{_name(leader)}, {speed} at {each.group.name_load(leader.point.load)}"
        lead = "Fastest" if ranking.others else "Measured"
        yield f"{lead} for {title}", f"{result}.{_margin(ranking, 'no usable run at that load')}"
    if ranking := each.cheapest:
        leader = ranking.leader
        amount = figure(leader.cost_per_million_tokens)
        cost = f"{_name(leader)}, {amount} per million output tokens at {leader.point.load}"
        absent = "no price, or not within the SLO" if slo else "no price"
        yield f"Cheapest {f'within {slo}' if slo else 'with no SLO'}{scope}", f"{cost}.{_margin(ranking, absent)}"
    elif slo and each.capacities:
        yield f"Within {slo}{scope}", _within_slo(each)


def _within_slo(each: GroupFindings) -> str:
    met = [(capacity, capacity.point) for capacity in each.capacities if capacity.point]
    if not met:
        unknown = any(found.meets is None for capacity in each.capacities for found in capacity.attainments)
        return "nothing is known to meet it: the results lack a figure it needs." if unknown else "nothing meets it."
    met.sort(key=lambda pair: -pair[1].load.order[0])
    loads = []
    for capacity, point in met:
        load = f"at least {point.load}" if capacity.at_least else str(point.load)
        loads.append(f"{marked(capacity.series.name, point.suspect)} carries {load}")
    return f"{some(loads, separator='; ')}."


def _margin(ranking: Ranking, why_absent: str) -> str:
    sentences = []
    if ranking.tied:
        sentences.append(f"Tied with it, within the noise: {some(map(_name, ranking.tied))}.")
    if behind := next(((entry, lead) for entry, lead in ranking.others if not lead.tied), None):
        sentences.append(f"Ahead of {_name(behind[0])} by {times(behind[1])}.")
    for left_out, why in ((ranking.unlike, "a different amount of text"), (ranking.absent, why_absent)):
        if left_out:
            sentences.append(f"Not ranked ({why}): {some(series.name for series in left_out)}.")
    return "".join(f" {sentence}" for sentence in sentences)


def _upgrades(findings: Findings) -> list[tuple[str, str]]:
    by_builds: dict[str, dict[str, list[Pair]]] = {}
    for each in findings.groups:
        for pair, outcome in each.verdicts.items():
            builds = (
                f"Build {pair.candidate.labels.build or 'unknown'} against {pair.baseline.labels.build or 'unknown'}"
            )
            by_builds.setdefault(builds, {}).setdefault(outcome.verdict, []).append(pair)
    lines = []
    for builds, verdicts in list(by_builds.items())[:_GROUPS_ANSWERED]:
        parts = [
            f"{verdict.replace('_', ' ')} for {some(map(_where, pairs), 2)}"
            for verdict in ("regressed", "not_comparable", "inconclusive", "pass")
            if (pairs := verdicts.get(verdict))
        ]
        lines.append((f"{builds}, at {DEFAULT_TOLERANCE:g}% tolerance", f"{'; '.join(parts)}."))
    return lines


def _where(pair: Pair) -> str:
    return f"{pair.baseline.labels.model} on {pair.baseline.labels.host}"


def _doubts(findings: Findings) -> Iterator[str]:
    points = [
        (series, point) for each in findings.groups for series in each.group.series for point in series.points.values()
    ]
    if findings.results.tunings:
        yield "the fastest of many trials is overstated. Go by the confirmed figure."
    if suspect := findings.with_status("suspect"):
        where = some(f"{run.model_name or 'unknown model'} on {run.host.name} at {run.load}" for run in suspect)
        reason = Counter(reason for run in suspect for reason in run.reasons).most_common(1)
        why = f" Most often: {reason[0][0].rstrip('.')}." if reason else ""
        yield f"{plural(len(suspect), 'suspect run')}, included and marked: {where}.{why}"
    if single := sum(point.repeats == 1 for _, point in points):
        yield f"{single} of {plural(len(points), 'measurement')} rest on one run, so their noise is unknown."
    if wide := [(series, point) for series, point in points if (point.spread(series.kind.lead) or 0) > _WIDE_SPREAD]:
        where = some(f"{series.name} at {point.load}" for series, point in wide)
        yield f"repeats differ by more than {_WIDE_SPREAD:.0%} for {where}. Look for a warm cache or a busy host."
    if mixed := [series for series, _ in points if not series.example.imported and series.mixed_facts]:
        changed = some(key for series in mixed for key in series.mixed_facts)
        yield f"{changed} changed between the runs of {some(series.name for series in mixed)}."
    capacities = [capacity for each in findings.groups for capacity in each.capacities]
    if thin := [each.series.name for each in capacities if each.attainment and each.attainment.too_few]:
        yield f"too few requests to be sure of the SLO's percentile for {some(thin)}."


def _absences(findings: Findings) -> Iterator[tuple[str, str]]:
    results = findings.results
    for conflict in findings.question.conflicts:
        yield "Conflict", conflict
    if findings.baseline_absent:
        yield "Baseline", f"{findings.question.baseline} has no usable run, so the ratios use the default baselines."
    if community := [run.host.name or "" for run in results.runs if run.facts.get("build source") == "community"]:
        yield "Community build", f"{some(community)} ran a community wheel of vLLM, not the official one."
    counts = {
        "invalid run": len(findings.with_status("invalid")),
        "missing run": len(findings.missing),
        "skipped server": sum(len(study.skipped) for study in results.studies),
        "host problem": sum(len(study.problems) for study in results.studies),
        "unreadable file": sum(not each.harmless for each in results.unread),
    }
    if found := [plural(count, noun) for noun, count in counts.items() if count]:
        causes = [f"{study.host.name}: {problem}" for study in results.studies for problem in study.problems]
        causes += [
            f"{study.host.name} skipped {skipped.server}: {reason}"
            for study in results.studies
            for skipped in study.skipped
            for reason in skipped.reasons[:1]
        ]
        first = f" {causes[0][:300]}" if causes else ""
        yield "Left out", f"{', '.join(found)}, listed at the end of the report.{first}"
