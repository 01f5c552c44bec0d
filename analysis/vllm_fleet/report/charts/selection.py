"""Which charts a report has."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.figure import Figure as Drawing

from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.report.charts.bars import cost_chart, order_chart, speed_chart, speedup_chart, upgrade_chart
from vllm_fleet.report.charts.curves import history_chart, latency_chart, throughput_chart
from vllm_fleet.report.charts.load import load_chart
from vllm_fleet.report.charts.style import MAX_SERIES, as_figure, our_style
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Figure
from vllm_fleet.report.sections.screen import FirstScreen
from vllm_fleet.report.text.host_counts import rate_words

MAX_CHARTS = 24
_LOAD = "The load against what the hosts carry"
_Chart = tuple[str, str, Callable[[str], Drawing]]  # Its name, its caption, and what draws it under a title.


def draw_charts(findings: Findings, screen: FirstScreen) -> tuple[list[Figure], dict[Group, dict[str, Figure]]]:
    """Returns the first screen's charts, and each group's by name. There is a limit, because drawing is slow."""
    charts: dict[Group, dict[str, Figure]] = {}
    room = MAX_CHARTS
    with our_style():
        first = list(_first_charts(screen, findings.options))
        for each in findings.leading_groups:
            wanted = list(_charts_of(each, findings.options, is_first=each is screen.group))
            room -= len(wanted)
            if room < 0:
                break
            title = each.group.title
            charts[each.group] = {name: as_figure(name, title, caption, draw) for name, caption, draw in wanted}
    return first, charts


def _first_charts(screen: FirstScreen, options: Options) -> Iterator[Figure]:
    upgrade, each = screen.upgrade, screen.group
    if upgrade and upgrade.outcome.checks:
        builds = f"{upgrade.candidate} against {upgrade.baseline}"
        yield as_figure("upgrade", builds, "Change", partial(upgrade_chart, upgrade.outcome))
        return
    if screen.count:
        yield as_figure("load", screen.count.capacity.series.labels.model, _LOAD, partial(load_chart, screen.count))
    if not each:
        return
    title = each.group.title
    if order := each.order:
        if order.others or not order.best.estimate:
            caption = f"What {rate_words(order.best.peak_rate)} requests a second take"
            yield as_figure("choice", title, caption, partial(order_chart, each, order, options.currency))
        if order.best.estimate:
            yield as_figure("load", title, _LOAD, partial(load_chart, order.best))
    elif each.cheapest:
        yield as_figure("choice", title, "Cost", partial(cost_chart, each, each.cheapest, options.currency))
    elif each.fastest:
        yield as_figure("choice", title, "Speed", partial(speed_chart, each, each.fastest))
    elif each.slo:
        draw = partial(latency_chart, each.group.kind, each.group.series[:MAX_SERIES], each.slo)
        yield as_figure("choice", title, "Latency against its limits", draw)


def _charts_of(each: GroupFindings, options: Options, is_first: bool) -> Iterator[_Chart]:
    group = each.group
    plotted = [series for series in group.series if _peak(series)]
    fastest = set(sorted(plotted, key=_peak, reverse=True)[:MAX_SERIES])
    shown = [series for series in plotted if series in fastest]
    cut = f" (the fastest {len(shown)} of {len(plotted)})" if len(shown) < len(plotted) else ""
    has_curves = sum(len(series.points) for series in shown) > 1
    if has_curves:
        yield "throughput", f"Throughput against load{cut}", partial(throughput_chart, group, shown)
    if group.kind.latencies and (each.slo or has_curves) and shown:
        yield "latency", f"Latency against throughput{cut}", partial(latency_chart, group.kind, shown, each.slo)
    if each.histories:
        yield "history", "Over time", partial(history_chart, group, each.histories[:MAX_SERIES])
    usable = [pair for pair in each.pairs if any(pair.at(group.kind.lead, load) for load in pair.loads)]
    for axis in dict.fromkeys(pair.axis for pair in usable):
        pairs = [pair for pair in usable if pair.axis == axis]
        yield f"speedup-{axis}", f"Speed-up by {axis}", partial(speedup_chart, group, pairs)
    if each.cheapest and (each.order or not is_first):
        yield "cost", "Cost", partial(cost_chart, each, each.cheapest, options.currency)
    if each.order and each.order.best.estimate and not is_first:
        yield "load", _LOAD, partial(load_chart, each.order.best)


def _peak(series: Series) -> float:
    return max(point.mean(series.kind.lead) or 0 for point in series.points.values())
