"""Charts with a bar for each server or ratio."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure as Drawing

from vllm_fleet.compare.confidence_intervals import ALPHA, Ratio, mean_interval
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.verdict.judge import Judgement
from vllm_fleet.compare.verdict.metric_checks import MetricCheck
from vllm_fleet.counting.order import Order
from vllm_fleet.report.charts.style import BEST, CHARACTER, MAX_SERIES, PLAIN, WORSE, blank_canvas, shortened
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.text.formatting import HOURS_A_MONTH, format_number, mark_suspect, money
from vllm_fleet.report.text.host_counts import count_words
from vllm_fleet.report.text.rankings import name_of
from vllm_fleet.report.text.workloads import load_words, without_acronyms

_MAX_BARS = 48


@dataclass(frozen=True)
class _Bar:
    name: str
    length: float
    words: str
    bounds: tuple[float, float] | None = None


def _bar_axes(title: str, names: Sequence[str], height: float) -> tuple[Drawing, Axes]:
    longest = max(len(line) for name in names for line in name.split("\n"))
    drawing, (axes,) = blank_canvas(title, max(height, 0.9), 0.35 + longest * CHARACTER, below=0.55)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return drawing, axes


def _rectangle(y: float, length: float, thickness: float) -> list[tuple[float, float]]:
    top = y - thickness / 2
    bottom = y + thickness / 2
    return [(0, top), (length, top), (length, bottom), (0, bottom)]


def _bar_meaning(ratio: Ratio, is_unlike: bool) -> tuple[str, str]:
    """Returns a bar's colour, and the remark that says the same in words."""
    if is_unlike:
        return "#bbbbbb", ", different work"
    if ratio.interval and not ratio.differs:
        return "#bbbbbb", ", tied" if ratio.tied else ", undecided"
    colour = PLAIN if ratio.value > 1 else "#E69F00"
    return colour, "" if ratio.interval else ", no interval"


def speedup_chart(group: Group, usable: Sequence[Pair], title: str) -> Drawing:
    loads = [load for load in group.loads if any(load in pair.loads for pair in usable)][-MAX_SERIES:]
    pairs = usable[: min(MAX_SERIES, _MAX_BARS // len(loads))]
    if len(pairs) < len(usable):
        title = f"{title} (the first {len(pairs)} of {len(usable)})"
    names = [f"{shortened(pair.candidate.name)}\nover {shortened(pair.baseline.name)}" for pair in pairs]
    drawing, axes = _bar_axes(title, names, len(pairs) * (0.17 * max(len(loads), 2) + 0.15))
    thickness = 0.8 / len(loads)
    right = 1.0
    bars = []
    colours = []
    whiskers = []
    for slot, load in enumerate(loads):
        for row, pair in enumerate(pairs):
            ratio = pair.at(group.kind.lead, load) if load in pair.loads else None
            if not ratio:
                continue
            y = row - 0.4 + thickness * (slot + 0.5)
            colour, remark = _bar_meaning(ratio, is_unlike=load in pair.unlike_loads)
            colours.append(colour)
            bars.append(_rectangle(y, ratio.value, thickness * 0.85))
            low, high = ratio.interval or (ratio.value, ratio.value)
            end = min(high, ratio.value * 2)  # Two repeats can give an interval that would flatten every bar.
            if ratio.interval:
                whiskers.append([(low, y), (end, y)])
                whiskers += [[(x, y - thickness / 4), (x, y + thickness / 4)] for x in (low, high) if x <= end]
            if end < high:
                remark += f", up to {high:.1f}x"
            remark = mark_suspect(remark, pair.suspect(load))
            axes.text(end, y, f"\u00a0 {ratio.value:.2f}x at {shortened(str(load), 24)}{remark}", size=8, va="center")
            right = max(right, end)
    axes.add_collection(PolyCollection(bars, facecolors=colours))
    axes.add_collection(LineCollection(whiskers, colors="black", linewidths=1))
    axes.axvline(1, color="#555555", linewidth=1, linestyle=":")
    unit = group.kind.lead.unit.capitalize()
    axes.set(xlim=(0, right * 1.75), xlabel=f"{unit} over the baseline's (lines: 95% interval)")
    return drawing


def speed_chart(each: GroupFindings, ranking: Ranking, title: str) -> Drawing:
    bars = []
    for capacity in ranking.best_first:
        speed = capacity.best_speed
        bars.append(
            _Bar(name_of(capacity), speed, f"{format_number(speed)} {_load_label(capacity)}", _speed_bounds(capacity))
        )
    axis = f"{each.group.kind.lead.unit.capitalize()} {_limits_label(each)}; higher is better"
    return _ranked_bars(title, bars, axis, ranking.decided)


def cost_chart(each: GroupFindings, ranking: Ranking, currency: str | None, title: str) -> Drawing:
    bars = []
    for capacity in ranking.best_first:
        cost = capacity.cost_per_million_tokens or 0
        speeds = _speed_bounds(capacity)
        spent = cost * capacity.best_speed
        bounds = (spent / speeds[1], spent / speeds[0]) if speeds else None
        bars.append(_Bar(name_of(capacity), cost, f"{money(cost, currency)} {_load_label(capacity)}", bounds))
    axis = f"Cost per million {each.group.kind.lead.counted} {_limits_label(each)}; lower is better"
    return _ranked_bars(title, bars, axis, ranking.decided)


def order_chart(each: GroupFindings, order: Order, currency: str | None, title: str) -> Drawing:
    bars = []
    for count in (order.best, *order.others):
        length, words = float(count.recommended), count_words(count)
        if count.hourly_cost:
            length = count.hourly_cost * HOURS_A_MONTH
            words = f"{money(length, currency)}, {words}"
        bars.append(_Bar(name_of(count.capacity), length, words))
    axis = f"{'Cost a month' if order.best.hourly_cost else 'Hosts'} {_limits_label(each)}; lower is better"
    return _ranked_bars(title, bars, axis, not order.doubts)


def upgrade_chart(outcome: Judgement, title: str) -> Drawing:
    overall = [check for check in outcome.checks if check.load is None]
    # A loss that is proven at one load, or in a tail, is the verdict, and the means over all loads may hide it.
    alone = [check for check in (*outcome.checks, *outcome.tails) if check.regressed and check not in overall]
    if any(check.regressed for check in overall):
        alone = []
    shown = sorted(overall + alone, key=lambda check: (not check.regressed, -check.excess))[:MAX_SERIES]
    if len(shown) < len(overall + alone):
        title = f"{title} (the worst {len(shown)} of {len(overall + alone)})"
    several = len({check.pair for check in overall}) > 1
    drawing, axes = _bar_axes(title, [_check_name(check, several) for check in shown], 0.26 * len(shown) + 0.2)
    for row, check in enumerate(shown):
        colour = WORSE if check.regressed else "black"
        if interval := check.ratio.interval_at(check.thresholds.alpha):
            reach = max(1, 2 * abs(check.loss_at(check.ratio.value)))  # Two repeats can give bounds without end.
            low, high = (100 * min(max(check.loss_at(end), -reach), reach) for end in interval)
            axes.hlines(row, low, high, colour, linewidth=1.4)
        axes.plot(100 * check.loss_at(check.ratio.value), row, "o", color=colour)
    tolerance = outcome.thresholds.tolerance
    axes.axvline(0, color="#555555", linewidth=1, linestyle=":")
    axes.axvline(tolerance, color=WORSE, linewidth=1.2, linestyle="-.")
    axes.xaxis.set_major_formatter(ticker.PercentFormatter())
    axes.set(xlabel=f"How much worse the candidate is (lines: intervals; dashed: the {tolerance:g}% tolerance)")
    return drawing


def _check_name(check: MetricCheck, with_server: bool) -> str:
    name = without_acronyms(check.metric.label)
    if check.load:
        name += f" at {check.load}"
    return f"{shortened(check.pair.name, 32)}: {name}" if with_server else name


def _load_label(capacity: Capacity) -> str:
    return f"at {shortened(load_words(capacity.point.load), 28)}" if capacity.point else ""


def _limits_label(each: GroupFindings) -> str:
    return "within the limits" if each.slo else "at the best load"


def _speed_bounds(capacity: Capacity) -> tuple[float, float] | None:
    """Returns the speed's 95% interval, widened to what the server might do between its load points."""
    interval = capacity.point and mean_interval(capacity.point.samples(capacity.series.kind.lead), ALPHA)
    if not interval:
        return None
    return interval[0], interval[1] * capacity.upper_bound / capacity.best_speed


def _ranked_bars(title: str, bars: Sequence[_Bar], axis: str, is_decided: bool) -> Drawing:
    if len(bars) > MAX_SERIES:
        title = f"{title} (the best {MAX_SERIES} of {len(bars)})"
        bars = bars[:MAX_SERIES]
    drawing, axes = _bar_axes(title, [shortened(bar.name) for bar in bars], 0.21 * len(bars) + 0.3)
    colours = [BEST if is_decided else PLAIN] + [PLAIN] * (len(bars) - 1)
    axes.barh(range(len(bars)), [bar.length for bar in bars], 0.7, color=colours)
    longest = max(bar.length for bar in bars)
    right = longest
    for row, bar in enumerate(bars):
        low, high = bar.bounds or (bar.length, bar.length)
        end = min(high, longest * 1.5)  # Two repeats can give bounds that would flatten every bar.
        axes.hlines(row, low, end, "black", linewidth=1)
        axes.text(end, row, f"\u00a0 {bar.words}", size=8, va="center")
        right = max(right, end)
    lines = " (lines: what the runs leave possible)" if any(bar.bounds for bar in bars) else ""
    axes.set(xlim=(0, right * 1.4), xlabel=axis + lines)
    return drawing
