"""Stream the opening exchange of every row of a prompt file, in constant memory."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.text import open_text

LAYOUTS = (
    "Use a JSON array or JSON Lines whose rows are strings or have 'prompt', 'conversations', 'conversation' or "
    "'messages', or a .txt file with one prompt a line."
)
_TURN_LISTS = ("conversations", "conversation", "messages")
_HUMAN = ("human", "user", "prompter")
_SYSTEM = ("system", "developer")
_STARTS_WITH_JSON_ROW = re.compile(r'(\[\s*)?\{\s*"')
# JSON can spell half an emoji, which no tokenizer accepts. Group 1 is an escape that is fine as it is.
_SURROGATE_ESCAPE = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


@dataclass(frozen=True)
class Exchange:
    prompt: str
    reply: str


def read_exchanges(path: Path) -> Iterator[Exchange | None]:
    """One item a row: None where the row does not open with text from a human."""
    if path.exists() and not path.is_file():
        raise FleetError(f"{path}: is not a regular file. Name a saved prompt file, not a folder or a pipe.")
    with open_text(path) as file:
        try:
            yield from map(_exchange, _rows(path, file))
        except UnicodeError:
            raise FleetError(f"{path}: is not UTF-8 or UTF-16 text. Unpack it, or save it as UTF-8.") from None
        except RecursionError:
            raise FleetError(f"{path}: a row is nested too deeply. {LAYOUTS}") from None


def _rows(path: Path, file: TextIO) -> Iterator[Any]:
    start = file.read(4096).lstrip()
    file.seek(0)
    if path.suffix.lower() == ".txt" and not _STARTS_WITH_JSON_ROW.match(start):
        return (line.strip() for line in file if line.strip())
    return _array_items(path, file) if start.startswith("[") else _json_lines(path, file)


def _json_lines(path: Path, file: TextIO) -> Iterator[Any]:
    for number, line in enumerate(file, start=1):
        # Files joined with cat have a byte-order mark at every seam.
        if text := line.lstrip("\ufeff").strip():
            try:
                yield json.loads(_mend_surrogates(text))
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise FleetError(f"{path}: line {number} is not valid JSON ({cause}). {LAYOUTS}") from None


@dataclass
class _Utf8Reader:
    """ijson's C parser takes only UTF-8 bytes."""

    file: TextIO

    def read(self, size: int) -> bytes:
        text = self.file.read(size)
        while "\\" in text[-_LONGEST_ESCAPE:] and (more := self.file.read(_LONGEST_ESCAPE)):
            text += more
        return _mend_surrogates(text).encode()


def _mend_surrogates(json_text: str) -> str:
    return _SURROGATE_ESCAPE.sub(lambda escape: escape[0] if escape[1] else "\ufffd", json_text)


def _array_items(path: Path, file: TextIO) -> Iterator[Any]:
    import ijson

    rows_read = 0
    try:
        for row in ijson.items(_Utf8Reader(file), "item"):
            rows_read += 1
            yield row
    except ijson.JSONError as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise FleetError(
            f"{path}: is not valid JSON after row {rows_read} ({detail.splitlines()[0].strip()}). "
            "Mend it there, or download it again if it was cut short."
        ) from None


def _exchange(row: Any) -> Exchange | None:
    turns = [_turn(turn) for turn in _turn_list(row)[:8]]
    while turns and turns[0][0] in _SYSTEM:
        del turns[0]
    if not turns:
        return None
    (speaker, prompt), (answerer, reply) = [*turns, ("", "")][:2]
    if (speaker and speaker not in _HUMAN) or not prompt.strip():
        return None
    return Exchange(prompt, "" if answerer in _HUMAN else reply)


def _turn_list(row: Any) -> list[Any]:
    if isinstance(row, dict):
        row = next((row[key] for key in (*_TURN_LISTS, "prompt") if row.get(key)), None)
    if isinstance(row, str):
        return [row]
    return row if isinstance(row, list) else []


def _turn(turn: Any) -> tuple[str, str]:
    """The speaker and the text; either is empty where the turn does not give it."""
    if not isinstance(turn, dict):
        return "", _text(turn)
    return str(turn.get("from") or turn.get("role") or "").lower(), _text(turn.get("value") or turn.get("content"))


def _text(content: Any) -> str:
    if isinstance(content, list):
        # OpenAI's content parts. Without its picture or sound, a turn would be a different prompt.
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        content = "\n".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else None
    return content if isinstance(content, str) else ""
