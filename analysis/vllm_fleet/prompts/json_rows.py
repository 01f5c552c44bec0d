"""Streams the rows of JSON text in bounded memory: JSON Lines, an array, or an array inside an object."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain
from typing import TextIO

MAX_ROW_CHARACTERS = 8 * 2**20
MAX_DEPTH = 64
FORMATS = "Use a JSON array, JSON Lines, CSV, Parquet, or a .txt file with one prompt a line."
TOO_LONG = f"is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Remove it, or check the file's format."

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels. Remove it, or check the file's format."
# The keys under which an API's answer or an export lists its rows.
_LIST_KEYS = ("data", "rows", "items", "records", "requests", "observations", "logs", "spans", "resourceSpans")
_OPENS_A_LIST = re.compile(rf'"({"|".join(_LIST_KEYS)})"\s*:\s*\[')
# JSON can spell half an emoji, which no tokenizer accepts. Group 1 is an escape that is fine as it is.
_SURROGATE_ESCAPE = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")
_LONGEST_ESCAPE = len(r"\ud83d\ude00")

_Event = tuple[str, object]


class BadFile(Exception):
    """The place, the cause and the remedy, without the file's name."""


def parse_row(text: str) -> object:
    """Returns the parsed row. Raises ValueError if it is not JSON, and RecursionError if it is nested too deeply."""
    row = json.loads(_mend_surrogates(text))
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        return row
    level = [row]
    for _ in range(MAX_DEPTH + 1):
        containers: list[Iterable[object]] = [each for each in level if isinstance(each, list)]
        containers += [each.values() for each in level if isinstance(each, dict)]
        if not containers:
            return row
        level = list(chain.from_iterable(containers))
    raise RecursionError


def has_a_row_a_line(start: str) -> bool:
    """Whether JSON that begins like this is JSON Lines, and not a document that holds the rows."""
    if start.startswith("["):
        return False
    first_line = start.partition("\n")[0].strip()
    is_indented = first_line == "{"
    return not (is_indented or (first_line.startswith("{") and _OPENS_A_LIST.search(first_line)))


def json_lines(lines: Iterable[str]) -> Iterator[object]:
    for number, line in enumerate(lines, start=1):
        if text := line.strip():
            try:
                yield parse_row(text)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise BadFile(f"line {number} is not valid JSON ({cause}). {FORMATS}") from None
            except RecursionError:
                raise BadFile(f"line {number} {_TOO_DEEP}") from None


class JsonDocuments:
    """The rows of documents that follow each other, such as the pages of an export.

    It reads ijson's bare events, because ijson's `items` needs memory by the square of the depth.
    """

    def __init__(self, file: TextIO) -> None:
        import ijson

        self._file = file
        self._rows_read = 0
        self._characters_of_row = 0
        self._events: Iterator[_Event] = ijson.basic_parse(self, multiple_values=True)

    def rows(self) -> Iterator[object]:
        import ijson

        try:
            for event in self._events:
                if event[0] == "start_map":
                    yield from self._rows_of_object()
                elif event[0] == "start_array":
                    yield from self._items(next(self._events))
                else:
                    yield self._ended(event[1])
        except ijson.JSONError as error:
            detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise BadFile(
                f"is not valid JSON after row {self._rows_read} ({detail.splitlines()[0].strip()}). "
                "Mend it there, or download it again if it was cut short."
            ) from None

    def read(self, size: int) -> bytes:
        """Feeds ijson, whose C parser takes only UTF-8 bytes, and would hold a row of any size."""
        pieces = [self._take(size)]
        while "\\" in pieces[-1][-_LONGEST_ESCAPE:]:  # An escape must not be cut in two.
            pieces.append(self._take(_LONGEST_ESCAPE))
        return _mend_surrogates("".join(pieces)).encode()

    def _rows_of_object(self) -> Iterator[object]:
        """Yields the objects that it lists under a well-known key, or else the object itself."""
        row: dict[object, object] = {}
        lists_rows = False
        for name, key in self._events:
            if name == "end_map":
                break
            event = next(self._events)
            if key not in _LIST_KEYS or event[0] != "start_array" or {"messages", "prompt", "input"} & row.keys():
                row[key] = self._value(event, depth=1)
                continue
            first = next(self._events)
            if first[0] in ("start_map", "end_array"):
                lists_rows = True
                yield from self._items(first)
            else:
                row[key] = self._value(event, first, depth=1)
        if not lists_rows:
            yield self._ended(row)

    def _items(self, event: _Event) -> Iterator[object]:
        while event[0] != "end_array":
            yield self._ended(self._value(event, depth=0))
            event = next(self._events)

    def _value(self, *begun: _Event, depth: int) -> object:
        """Returns the value that these events begin, which lies at this depth of its row."""
        import ijson

        builder = ijson.ObjectBuilder()
        level = depth
        for name, value in chain(begun, self._events):
            if name in ("start_map", "start_array"):
                level += 1
            elif name in ("end_map", "end_array"):
                level -= 1
            if level > MAX_DEPTH:
                raise BadFile(f"row {self._rows_read + 1} {_TOO_DEEP}")
            builder.event(name, float(value) if isinstance(value, Decimal) else value)
            if level == depth:
                break
        return builder.value

    def _ended(self, row: object) -> object:
        self._rows_read += 1
        self._characters_of_row = 0
        return row

    def _take(self, size: int) -> str:
        if self._characters_of_row > MAX_ROW_CHARACTERS:
            raise BadFile(f"row {self._rows_read + 1} {TOO_LONG}")
        text = self._file.read(size)
        self._characters_of_row += len(text)
        return text


def _mend_surrogates(json_text: str) -> str:
    if "\\ud" not in json_text and "\\uD" not in json_text:
        return json_text
    return _SURROGATE_ESCAPE.sub(lambda escape: escape[0] if escape[1] else "\ufffd", json_text)
