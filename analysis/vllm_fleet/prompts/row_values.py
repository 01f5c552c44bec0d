"""What every reader of rows needs: JSON in a string, a message's text, a count, and the reasons to leave a row out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from vllm_fleet.prompts.json_rows import parse_row

Json = Mapping[str, Any]
"""An object of a user's file, which may hold anything."""

NOT_TEXT = "have a part that is not text, like an image or token ids"
NO_TEXT = "have no text that we know where to find"
OTHER_ENDPOINT = "are for another endpoint"


class LeftOut(Exception):
    """Why a row cannot be sent, in words that follow a number of rows and hold none of its text."""


class Misread(LeftOut):
    """A row that is not what its keys suggest. A file with many is refused, with this remedy."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


class NoRequest(Exception):
    """A row of a log that records something else than a call to a model, such as a span of the application."""


def unpacked(value: Any) -> Any:
    """Returns the value, parsed if it is a list or an object as JSON in a string, as tables and logs keep them."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return parse_row(value)
    return value


def as_object(value: Any) -> dict[str, Any]:
    """Returns the object that the value is or spells, or an empty one."""
    value = unpacked(value)
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[dict[str, Any]]:
    """Returns the objects of the list that the value is or spells."""
    value = unpacked(value)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def folded(row: Json) -> dict[str, Any]:
    """Returns the row with keys in one spelling, so that startTime, start_time and STARTTIME are alike."""
    return {_fold(key): value for key, value in row.items()}


def first_of(row: Json, *keys: str) -> Any:
    """Returns the first value under these keys that is not empty, or None."""
    for key in keys:
        if value := row.get(key):
            return value
    return None


def text_of(content: Any) -> str | None:
    """Returns a message's text, or None if it has a picture or a sound, without which it is another request."""
    if isinstance(content, list):  # OpenAI's content parts.
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        return "\n".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else None
    if content is None:
        return ""
    return content if isinstance(content, str) else None


def token_count(value: Any) -> int | None:
    """Returns a row's count of tokens, or None if it gives none. Raises Misread if it is no plain number."""
    written = str(value).strip()
    if written.lower() in ("none", "null", "", "-1", "nan", "inf", "infinity", "n/a", "-"):
        return None
    if not re.fullmatch(
        r"[0-9]{1,9}(\.00?)?|[0-9](\.[0-9]+)?[eE]\+?0?[0-8]", written
    ):  # A spreadsheet's 1.200 may mean either.
        raise Misread("have a number of tokens that is not plain digits", "Write 1200, and not 1,200 or 1.200.")
    return round(float(written)) or None


@lru_cache(maxsize=1024)
def _fold(key: str) -> str:
    return re.sub(r"[_@ .-]", "", key.lower())
