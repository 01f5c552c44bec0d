"""All that the report found, a line each: what is fastest and cheapest, the verdicts, and what cannot be trusted."""

import difflib
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain

from vllm_fleet.common.hosts_apart import no_shared_work
from vllm_fleet.compare.groups.series import WIDE_SPREAD, Point
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.counting.standings import Standings
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.page import Cell, Line, Row, Table, WarningLine
from vllm_fleet.report.sections.hardware_utilization import ceiling_lines
from vllm_fleet.report.sections.history import history_lines
from vllm_fleet.report.sections.quality import quality_lines
from vllm_fleet.report.sections.tuning import tuning_line
from vllm_fleet.report.text.decision import why_it_stands
from vllm_fleet.report.text.formatting import bounded_cell, first_few, number, plural, sentence
from vllm_fleet.report.text.host_counts import confidence
from vllm_fleet.report.text.rankings import name_of, ranking_lines
from vllm_fleet.report.text.requests import request_lines
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.run_times import time_span
from vllm_fleet.study.variables import DEFAULT

_GROUPS_ANSWERED = 4
_ROWS_A_GROUP = 12
_HEADLINE_ROWS = 40
_LONG_STUDY = timedelta(days=14)


def finding_lines(findings: Findings) -> list[Line]:
    if findings.standings:
        return _of_a_decision(findings.standings, findings)
    lines = [*_upgrades(findings), *map(tuning_line, findings.results.tunings[:_HEADLINE_ROWS]), *_rankings(findings)]
    for each in findings.leading_groups:
        lines += request_lines(each.group, findings.scope_of(each))
    return lines + _of_the_runs(findings)


def _of_a_decision(standings: Standings, findings: Findings) -> list[Line]:
    """Returns a decision's findings, of which only those about the leader's requests are warnings."""
    lines: list[Line] = [(each.candidate.name, f"{why_it_stands(each, standings)}.") for each in standings.ranked]
    leader = standings.leader
    if leader and leader.count and leader.group:
        lines.append(("The number of hosts", confidence(leader.count)))
        lines += request_lines(leader.group, "")
    return lines + [(lead, text) for lead, text in _of_the_runs(findings)]


def _of_the_runs(findings: Findings) -> list[Line]:
    lines = _not_accepted(findings)
    if apart := findings.hosts_apart:
        lines.append(WarningLine("No shared work", no_shared_work(apart)))
    lines += _models_of_one_name(findings)
    lines += quality_lines(findings)
    lines += ceiling_lines(findings)
    lines += [("Not to be trusted", caution) for caution in _cautions(findings)]
    return [*lines, *_prices(findings), *_caveats(findings)]


def _rankings(findings: Findings) -> Iterator[Line]:
    groups = findings.leading_groups
    for each in groups[:_GROUPS_ANSWERED]:
        scope = findings.scope_of(each)
        yield from ranking_lines(each, findings.options, scope)
        yield from history_lines(each, scope)
    if len(groups) > _GROUPS_ANSWERED:
        more = len(groups) - _GROUPS_ANSWERED
        yield "More", f"{plural(more, 'other pairing')} of model and workload: see their sections."
    if not groups:
        yield "No answer", "there is no usable serving run."


def _not_accepted(findings: Findings) -> list[Line]:
    """A line for each server that cannot win because it does not cope with the log's requests."""
    said = {}
    for run in findings.results.runs:
        if run.bars_its_server:
            names = [name for name in (run.model_name, run.variant, run.build) if name and name != DEFAULT]
            said[f"{'-'.join(names)} on {run.host.name}"] = f"{run.reasons[0]} {run.remedy}"
    return [WarningLine(f"{server} cannot take your requests", why) for server, why in said.items()]


def headline_table(findings: Findings) -> Table:
    if findings.standings:  # A decision has a table of its own.
        return Table([])
    rows: list[Row] = []
    for each in findings.leading_groups:
        ranking = each.fastest
        if not ranking or len(rows) >= _HEADLINE_ROWS:
            continue
        rows.append(_headline_row(each, ranking.leader))
        for runner_up in ranking.runners_up[: _ROWS_A_GROUP - 1]:
            lead = bounded_cell(runner_up.lead.value, runner_up.bounds)
            rows.append(_headline_row(each, runner_up.capacity, lead, runner_up.standing))
    return Table(rows)


def _headline_row(each: GroupFindings, capacity: Capacity, lead: Cell | str = "", standing: str = "") -> Row:
    point = capacity.point
    assert point
    kind = each.group.kind
    return {
        "Model, workload": each.group.title,
        "Server": name_of(capacity),
        "Best load": each.group.name_load(point.load),
        kind.lead.heading: number(point.mean(kind.lead)),
        "First over this": lead,
        "Standing": standing,
        **{latency.median.heading: number(point.mean(latency.median)) for latency in kind.latencies},
        "Repeats": number(point.repeats),
    }


def _upgrades(findings: Findings) -> Iterator[Line]:
    for upgrade in findings.upgrades[:_GROUPS_ANSWERED]:
        outcome = upgrade.outcome
        lead = f"Build {upgrade.candidate} against {upgrade.baseline}, at {outcome.thresholds.tolerance:g}% tolerance"
        yield lead, f"{outcome.words}: {first_few(outcome.reasons, separator='; ')}."


def _models_of_one_name(findings: Findings) -> Iterator[Line]:
    hosts: dict[str, dict[str, list[str]]] = {}  # By family and model.
    for each in findings.groups:
        group = each.group
        for series in group.series:
            if group.checkpoint and not series.labels.superseded:
                hosts.setdefault(group.family, {}).setdefault(group.checkpoint, []).append(series.labels.host)
    for family, models in hosts.items():
        if len(models) > 1:
            places = first_few((f"{model} on {first_few(names)}" for model, names in models.items()), separator="; ")
            remedy = "To rank them together, pin one id and revision, or give them two names and one family."
            yield WarningLine("Not one model", f"{family} stands for {places}. Each is ranked by itself. {remedy}")


def _prices(findings: Findings) -> Iterator[Line]:
    prices = findings.options.prices
    if not prices:
        return
    if source := findings.options.price_source:
        yield "Prices", f"for an hour, from {source}."
    names = sorted({host.name or "unknown host" for host in findings.hosts})
    unused = {name.lower(): name for name in sorted(prices) if name not in names}
    lacking = []
    for name in names:
        if name not in prices:
            nearest = [unused[each] for each in difflib.get_close_matches(name.lower(), list(unused), 2, cutoff=0)]
            lacking.append(f"{name} (the nearest in the price list: {', '.join(nearest)})" if nearest else name)
    if lacking:
        yield WarningLine("No price", f"{first_few(lacking, 6, '; ')}. A price goes by the host's exact name.")
    replaced = [host for host in findings.hosts if host.name in prices and not findings.is_current(host)]
    if replaced:
        machines = first_few((f"{host.name} with {host.hardware}" for host in replaced), separator="; ")
        yield WarningLine("Not priced", f"{machines}: another machine has that name now, and the price is that one's.")


def _cautions(findings: Findings) -> Iterator[str]:
    """Yields each reason not to trust some of the figures."""
    if findings.results.tunings:
        yield "the fastest of many trials is overstated. Go by the confirmed figure."
    if suspect := findings.with_status("suspect"):
        where = first_few(f"{run.model_name or 'unknown model'} on {run.host.name} at {run.load}" for run in suspect)
        words = f"{plural(len(suspect), 'suspect run')}, included and marked: {where}."
        for reason, _ in Counter(chain.from_iterable(run.reasons for run in suspect)).most_common(1):
            words += f" Most often: {sentence(reason)}"
        yield words
    all_series = [series for each in findings.groups for series in each.group.series]
    repeats = []
    far_apart = []
    noisy = []
    for series in all_series:
        for point in series.points.values():
            repeats.append(point.repeats)
            span = time_span(point.runs)
            if span and span[1] - span[0] > _LONG_STUDY:
                far_apart.append(series.name)
            if (point.spread(series.kind.lead) or 0) > WIDE_SPREAD:
                noisy.append(f"{series.name} at {point.load}")
    if far_apart:
        yield f"the repeats of {first_few(far_apart)} are more than {_LONG_STUDY.days} days apart."
    if 1 in repeats and not findings.standings:  # A decision allows for that, and starts no loser twice.
        yield f"{repeats.count(1)} of {plural(len(repeats), 'measurement')} rest on one start of their server."
    if noisy:
        where = first_few(noisy)
        yield f"repeats differ by more than {WIDE_SPREAD:.0%} for {where}. Look for a warm cache or a busy host."
    if mixed := [series for series in all_series if not series.example.imported and series.mixed_facts]:
        changed = first_few(key for series in mixed for key in series.mixed_facts)
        yield f"{changed} changed between the runs of {first_few(series.name for series in mixed)}."
    if findings.standings:  # It rests on replays, and not on a best load.
        return
    capacities = [capacity for each in findings.groups for capacity in each.capacities]
    if short := [each.series.name for each in capacities if each.point and _is_cut_short(each.point)]:
        yield (
            f"the capacity and cost of {first_few(short)} come from slices, which are too short for a steady load. "
            "Measure the one that you choose in whole runs."
        )
    if thin := [each.series.name for each in capacities if each.attainment and each.attainment.too_few]:
        yield f"too few requests at the best load of {first_few(thin)} to be sure of the SLO's percentile there."


def _caveats(findings: Findings) -> Iterator[Line]:
    results = findings.results
    for conflict in findings.options.conflicts:
        yield WarningLine("Conflict", conflict)
    if findings.baseline_absent:
        yield "Baseline", f"{findings.options.baseline} has no usable run, so the ratios use the default baselines."
    if community := [run.host.name or "" for run in results.runs if run.facts.get("build source") == "community"]:
        yield "Community build", f"{first_few(community)} ran a community wheel of vLLM, not the official one."
    tried_it = {run.host.name for run in results.runs if "zentorch" in run.facts}
    if plain := [run.host.name or "" for run in results.runs if _lacks_zentorch(run) and run.host.name not in tried_it]:
        yield (
            "EPYC",
            f"{first_few(plain)} ran without AMD's zentorch kernels. Compare a build that has `extras: [zen]`.",
        )
    if findings.passed_over:
        places = [
            f"{run.server} on {study.host.name} above {run.passed_over_after}" for study, run in findings.passed_over
        ]
        runs = plural(len(places), "run")
        yield WarningLine("Passed over", f"{runs}, after a clear miss of the study's SLO: {first_few(places)}.")
    counts = {
        "invalid run": len(findings.with_status("invalid")),
        "missing run": len(findings.missing),
        "skipped server": sum(len(study.skipped) for study in results.studies),
        "host problem": sum(len(study.problems) for study in results.studies),
        "unreadable file": sum(not each.harmless for each in results.unread),
    }
    if found := [plural(count, noun) for noun, count in counts.items() if count]:
        causes = [f"{study.host.name}: {problem}" for study in results.studies for problem in study.problems]
        for study in results.studies:
            for skipped in study.skipped:
                causes += [f"{study.host.name} skipped {skipped.server}: {reason}" for reason in skipped.reasons]
        first = f" {causes[0][:300]}" if causes else ""
        yield WarningLine("Left out", f"{', '.join(found)}, listed at the end of the report.{first}")


def _is_cut_short(point: Point) -> bool:
    return any(run.slice and run.slice["drawn_from"] != run.load.prompts for run in point.runs)


def _lacks_zentorch(run: Run) -> bool:
    """Whether an EPYC with AVX-512 ran without zentorch. A run that does not list torch lists no packages."""
    could_use_it = "EPYC" in (run.host.cpu or "") and "avx512f" in (run.host.features or ())
    return could_use_it and "torch" in run.facts and "zentorch" not in run.facts
