"""The chart of a log's load over time, against what the recommended hosts carry."""

import numpy as np
from matplotlib.figure import Figure as Drawing

from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.schedule import WINDOW_SECONDS, rates_from_each
from vllm_fleet.report.charts.style import PLAIN, WORSE, blank_canvas
from vllm_fleet.report.text.formatting import plural
from vllm_fleet.report.text.host_counts import rate_words

_POINTS = 300
_UNITS = (("Days", 86400), ("Hours", 3600), ("Minutes", 60), ("Seconds", 1))


def load_chart(count: HostCount, title: str) -> Drawing:
    assert count.estimate and count.highest_rate
    times = count.estimate.demand.schedule.times
    span = max(float(times[-1] - times[0]), 1)
    window = min(WINDOW_SECONDS, span)
    # The rate in the window that begins at each request. A point has the highest near it, so that no peak is lost.
    rates = rates_from_each(times, window)
    edges = np.linspace(times[0], times[-1] - window, _POINTS)
    load = (np.searchsorted(times, edges + window, "right") - np.searchsorted(times, edges)) / window
    np.maximum.at(load, np.searchsorted(edges, times, "right") - 1, rates)
    name, seconds = next(unit for unit in _UNITS if span >= 2 * unit[1] or unit[1] == 1)
    places = np.concatenate([[times[0]], edges + window / 2, [times[-1]]]) / seconds

    drawing, (axes,) = blank_canvas(title, 1.9, left=0.7, below=0.55)
    axes.fill_between(places, np.pad(load, 1, "edge"), color=PLAIN, linewidth=0)
    axes.axhline(count.highest_rate, color=WORSE, linewidth=1.4)
    hosts = f"{plural(count.recommended, 'host')} {'carries' if count.recommended == 1 else 'carry'}"
    words = f"\u00a0{hosts} a peak of about {rate_words(count.highest_rate)} a second"
    axes.text(places[0], count.highest_rate, words, size=8, va="bottom")
    start = "the log's start" if count.estimate.demand.has_times else "the start of random arrivals"
    axes.set(xlabel=f"{name} from {start}", ylabel="Requests a second")
    axes.set(xlim=(places[0], places[0] + span / seconds), ylim=(0, 1.18 * max(count.highest_rate, load.max())))
    axes.grid(axis="y")
    return drawing
