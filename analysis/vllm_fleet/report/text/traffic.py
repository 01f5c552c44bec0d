"""A request log's profile in plain words, for `plan` and for the report."""

from vllm_fleet.contract.request_log import Arrivals, LengthSpread, LogProfile, ReplySource
from vllm_fleet.report.text.formatting import first_few, listed, plural

_SOURCES: dict[ReplySource, str] = {
    "usage": "the log's own count",
    "reply": "the logged reply",
    "learnt": "where the model stops by itself, as max_tokens is only a cap",
    "natural": "where the model stops by itself in each run",
    "workload": "the workload's output_tokens",
}
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def traffic_lines(profile: LogProfile) -> list[tuple[str, str]]:
    """Returns a lead and a sentence for each thing that is known of the traffic."""
    requests = profile["requests"]
    lines = [("Requests", _arrivals(requests, profile["arrivals"]))]
    lengths = f"Prompts have {_spread(profile['prompt_tokens'])}."
    if replies := profile["reply_tokens"]:
        lengths += f" Logged replies have {_spread(replies)}."
    lines.append(("Lengths", f"{lengths} Counts that the log lacks are estimated."))
    if sources := profile["reply_sources"]:
        parts = [f"{_SOURCES[source]} ({_share(count, requests)})" for source, count in sources.items()]
        lines.append(("Length of a measured reply", f"It comes from {listed(parts)}."))
    shares = [f"{_share(profile['repeats'], requests)} repeat an earlier request"]
    if sources:
        shares[:0] = [
            f"{_share(profile['with_tools'], requests)} have tools",
            f"{_share(profile['with_format'], requests)} ask for a schema or another format",
        ]
    if profile["without_text"] < requests:
        lines.append(("Shapes", f"{listed(shares)}."))
    if profile["without_text"]:
        share = _share(profile["without_text"], requests)
        lines.append(("No text", f"{share} have only lengths, and are measured with made-up words."))
    if names := profile["names"]:
        by_count = sorted(names, key=lambda name: -names[name])
        asked = [f"{name} ({_share(names[name], requests)})" for name in by_count]
        lines.append(("Names", f"Clients ask for {first_few(asked, 8)}."))
    return lines


def _arrivals(requests: int, arrivals: Arrivals | None) -> str:
    if arrivals is None:
        return f"{requests:,}, without the times that would give their rate."
    sentence = f"{requests:,} over {_duration(arrivals['seconds'])}, which is {_rate(arrivals['mean_rate'])} a second."
    peaks = [f"{_rate(peak['rate'])} in the busiest {_window(peak['window_seconds'])}" for peak in arrivals["peaks"]]
    return f"{sentence} That rises to {listed(peaks)}." if peaks else sentence


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}s"
    return f"{seconds:.3g} seconds"


def _window(seconds: int) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return unit if seconds == size else plural(seconds // size, unit)
    return plural(seconds, "second")


def _spread(tokens: LengthSpread) -> str:
    return f"{tokens['median']:,} tokens at the median, {tokens['p95']:,} at p95 and {tokens['most']:,} at most"


def _share(count: int, requests: int) -> str:
    share = count / requests
    if 0 < share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
