"""Knows the texts that stand where a prompt would, and are none: JSON, and the lines of a server's log."""

import json
import re

from vllm_fleet.prompts.row_values import Json, Misread

_LEVEL = r"(TRACE|DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)"
_CLOCK = r"\d\d:\d\d:\d\d"
_LOG_LINE = re.compile(
    rf"""(\(\w+\ pid=\d+\)\ )
    | \W?{_LEVEL}(:\ \ +|:[\w.]+:|\W+[\d/-]+[\ T]{_CLOCK})      # INFO:   ..., INFO 12-01 10:00:00 ...
    | \W?(\d[\d/-]+[\ T]|\w{{3}}\ +\d+\ ){_CLOCK}.{{0,60}}?(\b{_LEVEL}\b|\w\[\d+\]:)   # A time, then a level or a pid.
    | .{{0,120}}"(GET|POST)\ /\S*\ HTTP/[\d.]+"\ \d{{3}}         # An access log.
    | (time|ts|level)=\S+\ .*\bmsg=
    """,
    re.VERBOSE,
)
# It may have been cut short, or printed by Python.
_JSON = re.compile(r"""\s*(\[\s*)?\{\s*("[^"\n]*"|'[^'\n]*')\s*:""")
_LOGGERS_KEYS = {"levelname", "severity", "logger", "log_level"}


def require_a_prompt(text: str, row: Json) -> None:
    """Raises Misread unless a text that stands alone in its row can be a user's message."""
    if _JSON.match(text) and not _goes_on_after_json(text):
        raise Misread(
            "have JSON that is no request where a prompt would be",
            "If the JSON is what users send, put it in `messages` as a user's content.",
        )
    is_record = bool(_LOGGERS_KEYS & row.keys()) or bool(re.fullmatch(_LEVEL, str(row.get("level")).upper()))
    if _LOG_LINE.match(text) or (is_record and text == row.get("text")):
        raise Misread(
            "are lines of a server's log, which does not hold whole requests",
            "Log the requests' bodies in your gateway or client. If users send such lines, put them in `messages`.",
        )


def _goes_on_after_json(text: str) -> bool:
    """Whether whole JSON is followed by words, as in a question about it."""
    try:
        end = json.JSONDecoder().raw_decode(text.strip())[1]
    except (ValueError, RecursionError):
        return False
    return end < len(text.strip())
