"""Charts with a line for each server. Each has its own marker too, so none depends on colour alone."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing

from vllm_fleet.compare.groups.series import Group, Point, Series
from vllm_fleet.compare.history import History, HistoryEntry
from vllm_fleet.compare.slo.attainment import attainment_at
from vllm_fleet.contract.metrics import Metric
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.report.charts.style import CHARACTER, LINE, WIDTH, blank_canvas, shortened
from vllm_fleet.report.sections.history import history_name
from vllm_fleet.report.text.formatting import mark_suspect
from vllm_fleet.study.slo import Objective, Slo

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000")
_LIMIT = "#b00020"
_MARKERS = "osD^vPX<>*ph"


def _names(shown: Sequence[Series]) -> list[str]:
    names = []
    for series in shown:
        is_suspect = any(point.suspect for point in series.points.values())
        names.append(mark_suspect(shortened(series.name), is_suspect))
    return names


def _legend_columns(names: Sequence[str]) -> int:
    return max(1, min(4, len(names), int(WIDTH / (max(map(len, names)) * CHARACTER + 0.8))))


def _curve_axes(title: str, names: Sequence[str], panels: int = 1) -> tuple[Drawing, list[Axes]]:
    legend_height = LINE * math.ceil(len(names) / _legend_columns(names))
    drawing, axes = blank_canvas(title, height=3.2, left=0.85, below=0.7 + legend_height, panels=panels)
    for panel in axes:
        panel.grid()
    return drawing, axes


def _with_legend(drawing: Drawing, names: Sequence[str]) -> Drawing:
    lines = [line for line in drawing.axes[0].lines if line.get_marker() != "None"]
    drawing.legend(lines, names, loc="lower center", ncols=_legend_columns(names), handlelength=3)
    return drawing


def _line_style(index: int) -> dict[str, Any]:
    colour = _COLOURS[index % len(_COLOURS)]
    second_round = index >= len(_COLOURS)
    return {
        "color": colour,
        "marker": _MARKERS[index],
        "linestyle": "--" if second_round else "-",
        "markerfacecolor": "white" if second_round else colour,
        "linewidth": 1.4,
    }


def throughput_chart(group: Group, shown: Sequence[Series], title: str) -> Drawing:
    drawing, (axes,) = _curve_axes(title, _names(shown))
    lead = group.kind.lead
    for index, series in enumerate(shown):
        points = [point for point in series.points.values() if point.samples(lead)]
        loads = [point.load.value or 1 for point in points]
        axes.plot(loads, [point.mean(lead) or 0 for point in points], **_line_style(index))
        repeats = []
        for point in points:
            repeats.append([math.exp(log) for log in point.logs(lead).values()])
        axes.vlines(loads, list(map(min, repeats)), list(map(max, repeats)), _line_style(index)["color"], linewidth=1)
    ticks = sorted({load.value or 1 for load in group.loads})
    if ticks[-1] > 4 * ticks[0]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    ticks = ticks[:: len(ticks) // 16 + 1]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(
        xlabel=f"{shortened(group.pattern).capitalize()} (whiskers: lowest to highest repeat)",
        ylabel=lead.unit.capitalize(),
    )
    axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
    return _with_legend(drawing, _names(shown))


def latency_chart(kind: WorkloadKind, shown: Sequence[Series], slo: Slo | None, title: str) -> Drawing:
    """Draws a panel for each limit of the SLO, in its own statistic, and one for the median of any other latency."""
    objectives = slo.objectives if slo else ()
    limited = {each.latency for each in objectives}
    wanted: list[tuple[Metric, Objective | None]] = [(each.latency.of(each.statistic), each) for each in objectives]
    wanted += [(latency.median, None) for latency in kind.latencies if latency not in limited]
    drawing, panels = _curve_axes(title, _names(shown), len(wanted))
    for axes, (metric, objective) in zip(panels, wanted, strict=True):
        for index, series in enumerate(shown):
            points = series.points.values()
            speeds = [point.mean(kind.lead) or math.nan for point in points]
            times = [_time(series, point, metric, objective) or math.nan for point in points]
            axes.plot(speeds, times, **_line_style(index))
        axes.set(xlabel=f"{kind.lead.unit.capitalize()} (a marker a load)", ylabel=metric.heading)
        axes.update_datalim([(0, 0), (0, objective.limit_ms * 1.08 if objective else 0)])
        if objective:
            axes.axhline(objective.limit_ms, color=_LIMIT, linewidth=1.2, linestyle="-.")
            where = axes.get_yaxis_transform()
            words = f"SLO limit: {objective}"
            axes.text(0.99, objective.limit_ms, words, color=_LIMIT, ha="right", va="bottom", transform=where)
        axes.autoscale_view()
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.locator_params(nbins=5)
    return _with_legend(drawing, _names(shown))


def _time(series: Series, point: Point, metric: Metric, objective: Objective | None) -> float | None:
    """Returns the time to plot: with an objective, the very figure that was held to its limit."""
    if objective is None:
        return point.mean(metric)
    (observed,) = attainment_at(series, point.load, Slo((objective,))).observed_ms
    return None if observed == math.inf else observed


def history_chart(group: Group, histories: Sequence[History], title: str) -> Drawing:
    lead = group.kind.lead
    names = [shortened(f"{history_name(history)}, {history.load}") for history in histories]
    drawing, (axes,) = _curve_axes(title, names)
    # Evenly spaced: studies an hour and a year apart would otherwise hide each other.
    days = sorted(
        {(entry.date.date(), _place_in_day(history, entry)) for history in histories for entry in history.entries}
    )
    for index, history in enumerate(histories):
        measured = [entry for entry in history.entries if history.load in entry.series.points]
        places = [days.index((entry.date.date(), _place_in_day(history, entry))) for entry in measured]
        speeds = [entry.series.points[history.load].mean(lead) or math.nan for entry in measured]
        axes.plot(places, speeds, **_line_style(index))
        for entry, place, speed in zip(measured, places, speeds, strict=True):
            is_proven = entry.change in ("faster", "slower")
            words = shortened(entry.build, 16) + (f"\nproven {entry.change}" if is_proven else "")
            weight = "bold" if is_proven else "normal"
            axes.annotate(words, (place, speed), (0, 6), textcoords="offset points", ha="center", size=8, weight=weight)
    ticks = range(0, len(days), len(days) // 8 + 1)
    axes.set_xticks(ticks, [str(days[tick][0]) for tick in ticks])
    axes.set(xlabel="Date, with the build at each point", ylabel=lead.unit.capitalize(), xlim=(-0.5, len(days) - 0.5))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.15)
    return _with_legend(drawing, names)


def _place_in_day(history: History, entry: HistoryEntry) -> int:
    """Returns the entry's place among those of its day, from 0."""
    return [each for each in history.entries if each.date.date() == entry.date.date()].index(entry)
