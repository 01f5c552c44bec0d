"""Numbers, money, dates and lists as the report writes them."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from vllm_fleet.report.page import Cell
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.run_times import time_span

if TYPE_CHECKING:  # Listing runs should not wait for scipy.
    from vllm_fleet.compare.confidence_intervals import Ratio

HOURS_A_MONTH = 730
_SHOWS_NOTHING = 5  # An interval that reaches this factor both ways.
_SIGNS = ("$", "€", "£", "¥")


def format_number(value: float) -> str:
    """Returns the number with at least three significant digits, and never an exponent."""
    if value == 0 or value >= 1000 or isinstance(value, int) or not math.isfinite(value):
        return f"{value:.0f}"
    if value >= 100:
        return f"{value:.1f}"
    return f"{value:.{max(2, 2 - math.floor(math.log10(abs(value))))}f}"


def mark_suspect(name: str, is_suspect: bool) -> str:
    return f"{name} (suspect)" if is_suspect else name


def number(value: float | None) -> Cell | None:
    return None if value is None else Cell(format_number(value), value)


def percent(share: float | None, signed: bool = False) -> Cell | None:
    if share is None:
        return None
    return Cell(f"{round(share, 3) + 0.0:{'+' if signed else ''}.1%}", share)


def ratio_cell(ratio: "Ratio | None") -> Cell | None:
    return None if ratio is None else bounded_cell(ratio.value, ratio.interval)


def bounded_cell(ratio: float, bounds: tuple[float, float] | None) -> Cell:
    interval = " ({:.2f} to {:.2f})".format(*bounds) if bounds else ""
    if bounds and bounds[0] < ratio / _SHOWS_NOTHING and bounds[1] > ratio * _SHOWS_NOTHING:
        interval = " (too noisy to bound)"
    return Cell(f"{ratio:.2f}x{interval}", ratio)


def sentence(words: str) -> str:
    """Returns the words with a full stop. The first word keeps its case, because it may be a name."""
    return f"{words.rstrip('.')}."


def range_cell(values: Sequence[float], pattern: str) -> Cell | None:
    """Returns a cell of the lowest to the highest value, or of one value if both look the same."""
    if not values:
        return None
    ends = dict.fromkeys(pattern.format(value) for value in (min(values), max(values)))
    return Cell(" to ".join(ends), min(values))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def first_few(items: Iterable[str], limit: int = 3, separator: str = ", ") -> str:
    """Returns the first few distinct items, joined, and how many more there are."""
    distinct = list(dict.fromkeys(items))
    more = f"{separator}and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return separator.join(distinct[:limit]) + more


def dates(runs: Iterable[Run]) -> str | None:
    span = time_span(runs)
    return " to ".join(dict.fromkeys(f"{time.day} {time:%B %Y}" for time in span)) if span else None


def money(amount: float, currency: str | None) -> str:
    if amount >= 100:
        digits = f"{amount:,.0f}"
    elif math.isclose(amount, round(amount, 2)):
        digits = f"{amount:.2f}"
    else:
        digits = format_number(amount)
    if currency in _SIGNS:
        return f"{currency}{digits}"
    return f"{digits} {currency}" if currency else digits


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
