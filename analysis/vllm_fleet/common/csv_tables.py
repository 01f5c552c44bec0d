"""The one reader of CSV and TSV files."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from itertools import chain

MAX_CELL_CHARACTERS = 8 * 2**20
# In order of preference. The comma comes last, because beside another of these it is a decimal sign.
_DELIMITERS = "\t;|,"


class TableError(ValueError):
    """A table is not valid CSV. The message gives the line, the cause and the remedy."""


def read_table(
    lines: Iterable[str], strict: bool = True, usual_delimiter: str = ","
) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not empty. The first line shows the delimiter.

    With `strict`, text after a closing quote and a quote that is never closed are errors.
    `usual_delimiter` is that of a table with one column.
    """
    lines = iter(lines)
    start = []
    for line in lines:
        start.append(line)
        if line.strip():
            break
    heading = "".join(start).strip("\r\n")
    delimiter = _delimiter_of(heading) or usual_delimiter
    is_padded = f"{delimiter} " in heading  # Otherwise a cell's first spaces are its own.
    if start and start[-1].startswith("sep="):  # Excel's hint, which is no row.
        start[-1] = ""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    reader = csv.reader(chain(start, lines), delimiter=delimiter, skipinitialspace=is_padded, strict=strict)
    width = None
    try:
        for cells in reader:
            if not any(map(str.strip, cells)):
                continue
            width = width or len(cells)
            if any(map(str.strip, cells[width:])):
                raise csv.Error("it has more cells than the first row")
            yield reader.line_num, cells
    except csv.Error as error:
        raise TableError(
            f"line {reader.line_num} is not valid CSV ({error}). Put double quotes around a cell that holds a "
            "comma, a quote or a line break, and double each quote inside it"
        ) from None


def _delimiter_of(line: str) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(line[:4096], _DELIMITERS).delimiter
    except csv.Error:
        return None
