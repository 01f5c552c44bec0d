"""The time of a log's row, in its usual spellings, and the rates at which the rows came."""

import re
from array import array
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import numpy as np

from vllm_fleet.common.untrusted_values import number
from vllm_fleet.contract.request_log import Arrivals, Peak
from vllm_fleet.prompts.rows import Row

# A small number under these is seconds from the log's start. Under the others, it may be how long a request took.
_OFFSET_KEYS = ("timestamp", "ts", "arrivaltime", "arrivedat")
_KEYS = (*_OFFSET_KEYS, "starttime", "startedat", "requesttime", "receivedat", "time", "datetime", "createdat")
_LATER_KEYS = ("created", "date")
_MILLISECOND_KEYS = ("timestampms", "tsms", "timems")
_EARLIEST_DATE = 10**9  # The year 2001, in Unix time.
_LATEST_DATE = 10**10
_SPREADSHEET_DATES = (43_831, 54_789)  # The years 2020 to 2050, in days.
_CLOCK = re.compile(r"\d\d:\d\d\S*")
_COMPACT = re.compile(r"(20\d{6})(\d{6})")
_ACCESS_LOG_TIME = re.compile(r"(\d\d)/([A-Za-z]{3})/(\d{4}):")
_WINDOWS = (10, 60, 600, 3600)
_LEAST_SHARE_WITH_A_TIME = 0.95
_CHUNK = 2**18


def time_of(row: Row) -> float | None:
    """Returns the row's time in seconds, or None if it has none that is certain."""
    labels = row.labels
    if _CLOCK.fullmatch(str(labels.get("time"))):  # The day is in a column of its own.
        labels = {**labels, "time": f"{labels.get('date')} {labels['time']}"}
    for key in (*_KEYS, *_MILLISECOND_KEYS, *_LATER_KEYS):
        if labels.get(key) not in (None, "") and (seconds := _seconds(labels[key], key)) is not None:
            return seconds
    return _seconds(row.response.get("created"), "created")


def has_a_time_key(row: Row) -> bool:
    return any(row.labels.get(key) for key in _KEYS)


def may_count_days(times: "array[float]") -> bool:
    """Whether the times may be a spreadsheet's dates as well as seconds, as all lie where those are today."""
    return bool(times) and _SPREADSHEET_DATES[0] <= min(times) and max(times) <= _SPREADSHEET_DATES[1]


def arrivals_of(times: "array[float]", requests: int) -> Arrivals | None:
    """Returns the mean and peak rates, or None if too few requests have a time. It sorts `times`."""
    if not times or may_count_days(times):
        return None
    ordered = np.frombuffer(times)
    ordered.sort()
    if ordered[len(ordered) // 2] >= _EARLIEST_DATE:  # Then a 0 stands for a missing time.
        ordered = ordered[np.searchsorted(ordered, _EARLIEST_DATE) :]
    if len(ordered) < max(2, _LEAST_SHARE_WITH_A_TIME * requests) or ordered[0] == ordered[-1]:
        return None
    seconds = float(ordered[-1] - ordered[0])
    resolution = _resolution(ordered)
    peaks: list[Peak] = []
    for window in _WINDOWS:
        if resolution <= window <= seconds / 2:
            peaks.append({"window_seconds": window, "rate": _most_within(ordered, window) / window})
    return {"seconds": round(seconds, 3), "mean_rate": requests / seconds, "peaks": peaks}


def spread_out(times: np.ndarray) -> np.ndarray:
    """Returns the times of a log's rows, with none missing, and with no burst that only rounding made."""
    is_known = times >= _EARLIEST_DATE
    if 2 * np.count_nonzero(is_known) < len(times):  # They are seconds from the log's start.
        is_known = ~np.isnan(times)
    some = times[np.flatnonzero(is_known)[:_CHUNK]]
    step = _resolution(some) or int(not np.any(some % 1))
    first, last = times.min(where=is_known, initial=np.inf), times.max(where=is_known, initial=0)
    chance = np.random.default_rng(0)
    times[~is_known] = chance.uniform(first, last, np.count_nonzero(~is_known))
    if step:
        times += chance.uniform(0, step, len(times))
    return times


def _seconds(value: object, key: str) -> float | None:
    if compact := _COMPACT.fullmatch(str(value)):
        value = f"{compact[1]}T{compact[2]}"
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, str):
        return _from_text(value.strip())
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value < 10**20:
        return None
    if value < _EARLIEST_DATE:
        if key in _MILLISECOND_KEYS:
            return value / 1000
        return number(value) if key in _OFFSET_KEYS else None
    while value >= _LATEST_DATE:  # Milliseconds, microseconds or nanoseconds.
        value /= 1000
    return float(value)


def _from_text(text: str) -> float | None:
    """A time without a zone is taken as UTC. A date such as 01/02/2026 is not read, as it may mean either."""
    iso = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text).removesuffix(" UTC")
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        try:
            moment = parsedate_to_datetime(_ACCESS_LOG_TIME.sub(r"\1 \2 \3 ", text))
        except (ValueError, OverflowError):
            return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _resolution(ordered: np.ndarray) -> int:
    """Times that were cut to the minute, hour or day would show a false peak in any shorter window."""
    for step in (86400, 3600, 60):
        if not np.any(ordered[:_CHUNK] % step):
            return step
    return 0


def _most_within(ordered: np.ndarray, window: int) -> int:
    most = 0
    for start in range(0, len(ordered), _CHUNK):
        firsts = ordered[start : start + _CHUNK]
        within = np.searchsorted(ordered, firsts + window) - np.arange(start, start + len(firsts))
        most = max(most, int(within.max()))
    return most
