"""Streams the rows of a prompt file, in bounded memory: JSON, a table, or one prompt a line. It may be gzipped."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TextIO

from vllm_fleet.common.csv_tables import TableError, read_table
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.text_decoding import open_text
from vllm_fleet.prompts.json_rows import (
    MAX_ROW_CHARACTERS,
    TOO_LONG,
    BadFile,
    JsonDocuments,
    has_a_row_a_line,
    json_lines,
)

TABLE_SUFFIXES = (".csv", ".tsv")

_STARTS_WITH_JSON_ROW = re.compile(r'(\[\s*)?\{\s*"')
_ID_AND_TEXT = re.compile(r"[0-9]+\t[^\t\n]+(\n|$)")  # MS MARCO's files have no heading, and quote nothing.
_TOTAL = re.compile(r"(grand )?(totals?|sum|average):?", re.IGNORECASE)


def read_rows(path: Path) -> Iterator[object]:
    if path.exists() and not path.is_file():
        raise FleetError(f"{path}: is not a regular file. Name a saved prompt file, not a folder or a pipe.")
    if is_parquet(path):
        raise FleetError(f"{path}: is Parquet, which only the controller reads. Save it there, and give its path.")
    try:
        with open_text(path) as file:
            yield from _rows(kind_of_file(path.name), file)
    except UnicodeError:
        raise FleetError(f"{path}: is not UTF-8 or UTF-16 text. Unpack it, or save it as UTF-8.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FleetError(f"{path}: is not a whole gzip file ({error}). Copy or download it again.") from None
    except TableError as error:
        raise FleetError(f"{path}: {error}.") from None
    except BadFile as error:
        raise FleetError(f"{path}: {error}") from None


def kind_of_file(name: str) -> str:
    """Returns the suffix that tells the reader what a file's first bytes cannot."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".txt", ".log"):
        return ".txt"
    return suffix if suffix in TABLE_SUFFIXES else ".json"


def is_parquet(path: Path) -> bool:
    """Whether the file is Parquet. If it cannot be read, its reader will say so."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"
    return False


def _rows(kind: str, file: TextIO) -> Iterator[object]:
    start = file.read(4096).lstrip()
    file.seek(0)
    if not _STARTS_WITH_JSON_ROW.match(start):
        if kind == ".txt":
            return (line.strip() for line in _lines(file) if line.strip())
        if kind == ".tsv" and _ID_AND_TEXT.match(start):
            return ({"text": line.rstrip("\n").partition("\t")[2]} for line in _lines(file) if line.strip())
        if kind in TABLE_SUFFIXES:
            return _table_rows(file, "\t" if kind == ".tsv" else ",")
    if has_a_row_a_line(start):
        return json_lines(_lines(file))
    return JsonDocuments(file).rows()


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise BadFile(f"line {number} {TOO_LONG}")
        yield line.lstrip("\ufeff")  # Files joined with cat have a byte-order mark at every seam.


def _table_rows(file: TextIO, usual_delimiter: str) -> Iterator[object]:
    rows = (cells for _, cells in read_table(_lines(file), usual_delimiter=usual_delimiter))
    header = next(rows, [])
    # Only the spaces of known headings go, so that a prompt in a heading's place never looks like a key and is shown.
    names = [
        re.sub(r"[ -](?=(tokens|prompt|completion|length|time|id)\b)", "_", name.strip().lower()) for name in header
    ]
    last = next(rows, None)
    for following in chain(rows, [None]):
        if last and last != header and (following or not _is_a_total(last)):
            yield {name: cell for name, cell in zip(names, last) if cell}
        last = following


def _is_a_total(cells: list[str]) -> bool:
    """Whether a table's last row is a spreadsheet's sum: a word such as Total, and nothing else but numbers."""
    words = [cell.strip() for cell in cells if any(map(str.isalpha, cell))]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))
