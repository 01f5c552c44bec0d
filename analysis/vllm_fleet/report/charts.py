"""The charts, as SVG. Every series has its own marker as well as a colour, so none depends on colour alone."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure as Drawing

from vllm_fleet.common.values import printable
from vllm_fleet.compare.intervals import Ratio
from vllm_fleet.compare.pairs import Pair
from vllm_fleet.compare.series import Group, Series
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.report.findings import Findings, GroupFindings
from vllm_fleet.report.page import Figure
from vllm_fleet.report.wording import figure, marked
from vllm_fleet.results.discover import CHART_FOLDER

MAX_CHARTS = 24
_MAX_SERIES = 12
_MAX_BARS = 48
# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000")
_MARKERS = "osD^vPX<>*ph"
# In inches. Margins are worked out here, because automatic layout draws twice.
_WIDTH = 9.0
_LINE = 0.2
_CHARACTER = 0.075
_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "vllm-fleet",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}


def draw_charts(findings: Findings) -> dict[Group, dict[str, Figure]]:
    """Each group's charts by name, up to a limit: drawing is the slowest part of a report."""
    charts: dict[Group, dict[str, Figure]] = {}
    room = MAX_CHARTS
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A user's own style would change the bytes.
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser draws the text.
        for each in sorted(findings.groups, key=lambda each: len(each.group.series) == 1):
            wanted = list(_wanted(each))
            if (room := room - len(wanted)) < 0:
                break
            charts[each.group] = {name: _save(name, each.group, caption, draw) for name, caption, draw in wanted}
    return charts


def _wanted(each: GroupFindings) -> Iterator[tuple[str, str, Callable[[str], Drawing]]]:
    group = each.group
    plotted = [series for series in group.series if _peak(series)]
    fastest = set(sorted(plotted, key=_peak, reverse=True)[:_MAX_SERIES])
    shown = [series for series in plotted if series in fastest]
    cut = f" (the fastest {len(shown)} of {len(plotted)})" if len(shown) < len(plotted) else ""
    if sum(len(series.points) for series in shown) > 1:
        yield "throughput", f"Throughput against load{cut}", partial(_throughput, group, shown)
        if group.kind.latencies:
            yield "latency", f"Latency against throughput{cut}", partial(_latency, group.kind, shown)
    usable = [pair for pair in each.pairs if any(pair.at(group.kind.lead, load) for load in pair.loads)]
    for axis in dict.fromkeys(pair.axis for pair in usable):
        pairs = [pair for pair in usable if pair.axis == axis]
        yield f"speedup-{axis}", f"Speed-up by {axis}", partial(_speedup, group, pairs)
    if each.cheapest:
        yield "cost", "Cost", partial(_cost, each)


def _peak(series: Series) -> float:
    return max(point.mean(series.kind.lead) or 0 for point in series.points.values())


def _save(chart: str, group: Group, caption: str, draw: Callable[[str], Drawing]) -> Figure:
    svg = io.BytesIO()
    canvas: Any = FigureCanvasSVG(draw(f"{caption}: {group.title}"))
    # Not savefig, which may draw twice.
    canvas.print_svg(svg, metadata={"Date": None, "Creator": None})
    name = hashlib.sha256(ascii(group.title).encode()).hexdigest()[:8]
    return Figure(f"{CHART_FOLDER}/{chart}-{name}.svg", f"{caption}: {group.title}", svg.getvalue())


def _label(text: str, limit: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def _canvas(title: str, height: float, left: float, below: float, panels: int = 1) -> tuple[Drawing, list[Axes]]:
    total = 0.45 + height + below
    drawing = Drawing(figsize=(_WIDTH, total), dpi=72, facecolor="white")
    drawing.subplots_adjust(left / _WIDTH, below / total, 1 - 0.25 / _WIDTH, 1 - 0.45 / total, wspace=0.22)
    drawing.text(0.015, 1 - 0.26 / total, _label(title, 100), size=10, weight="bold")
    return drawing, [drawing.add_subplot(1, panels, panel + 1) for panel in range(panels)]


def _curves(title: str, shown: Sequence[Series], panels: int) -> tuple[Drawing, list[Axes], Callable[[], object]]:
    names = [marked(_label(series.name, 44), any(p.suspect for p in series.points.values())) for series in shown]
    columns = max(1, min(4, len(names), int(_WIDTH / (max(map(len, names)) * _CHARACTER + 0.8))))
    drawing, axes = _canvas(title, 3.2, 0.85, 0.7 + _LINE * -(-len(names) // columns), panels)
    for panel in axes:
        panel.grid()
    return (
        drawing,
        axes,
        lambda: drawing.legend(axes[0].lines, names, loc="lower center", ncols=columns, handlelength=3),
    )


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


def _throughput(group: Group, shown: Sequence[Series], title: str) -> Drawing:
    drawing, (axes,), add_legend = _curves(title, shown, 1)
    lead = group.kind.lead
    for index, series in enumerate(shown):
        points = [point for point in series.points.values() if point.samples(lead)]
        loads = [point.load.value or 1 for point in points]
        axes.plot(loads, [point.mean(lead) or 0 for point in points], **_line_style(index))
        repeats = [[value for run in point.runs if (value := run.metrics.get(lead))] for point in points]
        axes.vlines(loads, list(map(min, repeats)), list(map(max, repeats)), _line_style(index)["color"], linewidth=1)
    ticks = sorted({load.value or 1 for load in group.loads})
    if ticks[-1] > 4 * ticks[0]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    ticks = ticks[:: len(ticks) // 16 + 1]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(
        xlabel=f"{_label(group.pattern).capitalize()} (whiskers: lowest to highest repeat)",
        ylabel=lead.unit.capitalize(),
    )
    axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
    add_legend()
    return drawing


def _latency(kind: WorkloadKind, shown: Sequence[Series], title: str) -> Drawing:
    drawing, panels, add_legend = _curves(title, shown, len(kind.latencies))
    for axes, latency in zip(panels, kind.latencies, strict=True):
        for index, series in enumerate(shown):
            speeds, times = (
                [point.mean(metric) or float("nan") for point in series.points.values()]
                for metric in (kind.lead, latency.median)
            )
            axes.plot(speeds, times, **_line_style(index))
        axes.set(
            xlabel=f"{kind.lead.unit.capitalize()} (a marker a load point)", ylabel=f"Median {latency.name.upper()}, ms"
        )
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.locator_params(nbins=5)
    add_legend()
    return drawing


def _bars(title: str, names: Sequence[str], height: float, below: float) -> tuple[Drawing, Axes]:
    longest = max(len(line) for name in names for line in name.split("\n"))
    drawing, (axes,) = _canvas(title, max(height, 0.9), 0.35 + longest * _CHARACTER, below)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return drawing, axes


def _bar(y: float, length: float, thickness: float) -> list[tuple[float, float]]:
    top = y - thickness / 2
    bottom = y + thickness / 2
    return [(0, top), (length, top), (length, bottom), (0, bottom)]


def _bar_meaning(ratio: Ratio, is_unlike: bool) -> tuple[str, str]:
    """A bar's colour, and the remark that says the same in words."""
    if is_unlike:
        return "#bbbbbb", ", different work"
    if ratio.tied:
        return "#bbbbbb", ", tied"
    return "#56B4E9" if ratio.value > 1 else "#E69F00", "" if ratio.interval else ", no interval"


def _speedup(group: Group, usable: Sequence[Pair], title: str) -> Drawing:
    loads = [load for load in group.loads if any(load in pair.loads for pair in usable)][-_MAX_SERIES:]
    pairs = usable[: min(_MAX_SERIES, _MAX_BARS // len(loads))]
    if len(pairs) < len(usable):
        title = f"{title} (the first {len(pairs)} of {len(usable)})"
    names = [f"{_label(pair.candidate.name)}\nover {_label(pair.baseline.name)}" for pair in pairs]
    drawing, axes = _bars(title, names, len(pairs) * (0.17 * max(len(loads), 2) + 0.15), 0.55)
    thickness = 0.8 / len(loads)
    reach = 1.0
    bars = []
    colours = []
    whiskers = []
    for slot, load in enumerate(loads):
        for row, pair in enumerate(pairs):
            if load not in pair.loads or not (ratio := pair.at(group.kind.lead, load)):
                continue
            y = row - 0.4 + thickness * (slot + 0.5)
            colour, remark = _bar_meaning(ratio, is_unlike=load in pair.unlike_loads)
            colours.append(colour)
            bars.append(_bar(y, ratio.value, thickness * 0.85))
            low, high = ratio.interval or (ratio.value, ratio.value)
            end = min(high, ratio.value * 2)  # Two repeats can give an interval that would flatten every bar.
            if ratio.interval:
                whiskers.append([(low, y), (end, y)])
                whiskers += [[(x, y - thickness / 4), (x, y + thickness / 4)] for x in (low, high) if x <= end]
            if end < high:
                remark += f", up to {high:.1f}x"
            remark = marked(remark, pair.suspect(load))
            axes.text(end, y, f"\u00a0 {ratio.value:.2f}x at {_label(str(load), 24)}{remark}", size=8, va="center")
            reach = max(reach, end)
    axes.add_collection(PolyCollection(bars, facecolors=colours))
    axes.add_collection(LineCollection(whiskers, colors="black", linewidths=1))
    axes.axvline(1, color="#555555", linewidth=1, linestyle=":")
    axes.set(
        xlim=(0, reach * 1.75), xlabel=f"{group.kind.lead.unit.capitalize()} over the baseline's (lines: 95% interval)"
    )
    return drawing


def _cost(each: GroupFindings, title: str) -> Drawing:
    assert each.cheapest
    entries = [each.cheapest.leader, *(entry for entry, _ in each.cheapest.others)]
    if len(entries) > _MAX_SERIES:
        title = f"{title} (the cheapest {_MAX_SERIES} of {len(entries)})"
        entries = entries[:_MAX_SERIES]
    names = [marked(_label(entry.series.name), entry.point.suspect) for entry in entries]
    drawing, axes = _bars(title, names, 0.32 * len(entries), 0.55)
    costs = [entry.cost_per_million_tokens for entry in entries]
    axes.barh(range(len(entries)), costs, 0.65, color="#56B4E9")
    for row, (entry, cost) in enumerate(zip(entries, costs, strict=True)):
        axes.text(cost, row, f"\u00a0 {figure(cost)} at {_label(str(entry.point.load), 24)}", size=8, va="center")
    within = "within the SLO" if each.capacities[0].attainments else "at peak throughput"
    axes.set(xlim=(0, max(costs) * 1.4), xlabel=f"Cost per million output tokens, {within}")
    return drawing
