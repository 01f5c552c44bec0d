"""A page as plain blocks of text, and the two templates that escape it for Markdown and HTML."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from vllm_fleet.common.collection_files import resource
from vllm_fleet.common.untrusted_values import printable

UNKNOWN = "n/a"
# An underscore inside a word, as in arm_hosts, is not markup.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?![0-9])|(?<=^[0-9])[.)](?= )|#$")
_COMMAND = re.compile(r"`((?:vllm|vllm-fleet|ansible-playbook|\(cd) [^`]+)`")
_TAG_START = re.compile(r"<(?![0-9=])")  # The sign in p95<3s starts no tag.


@dataclass(frozen=True, slots=True)
class Link:
    text: str
    path: str


@dataclass(frozen=True, slots=True)
class Cell:
    text: str = ""
    number: float | None = None  # What the HTML table sorts by.
    links: Sequence[Link] = ()


Row = dict[str, Cell | str | None]  # By column heading. None is unknown.
Line = tuple[str, str]  # A lead in bold, which may be empty, and the rest.


class WarningLine(NamedTuple):
    """A line that the first screen shows too, and does not leave to a folded section."""

    lead: str
    text: str


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Line]


@dataclass(frozen=True)
class Callout:
    """The one answer that a reader must not miss."""

    lead: str
    text: str
    is_good: bool


@dataclass(frozen=True)
class Figure:
    path: str
    caption: str
    svg: bytes = field(repr=False)


class Table:
    """A table of cells, without the columns in which nothing is known."""

    def __init__(self, rows: Sequence[Row]) -> None:
        names = _merged(dict.fromkeys(tuple(row) for row in rows))
        self.columns = [name for name in names if any(row.get(name) for row in rows)]
        self.rows = [[_cell(row.get(name)) for name in self.columns] for row in rows]
        self.numeric = [any(row[index].number is not None for row in self.rows) for index in range(len(self.columns))]


Block = Heading | Paragraph | Callout | Bullets | Figure | Table


def without_uniform_columns(rows: list[Row], columns: Iterable[str]) -> list[Row]:
    """Returns the rows without those of these columns that have one text throughout."""
    for column in columns:
        if len({row[column] for row in rows if isinstance(row[column], str)}) < 2:
            rows = [row | {column: None} for row in rows]
    return rows


def _merged(headers: Iterable[tuple[str, ...]]) -> list[str]:
    """Returns the names of all headers, each after the one that it follows where it first appears."""
    names: list[str] = []
    for header in headers:
        position = 0
        for name in header:
            if name not in names:
                names.insert(position, name)
            position = names.index(name) + 1
    return names


def _cell(content: Cell | str | None) -> Cell:
    if isinstance(content, Cell):
        return content
    return Cell(UNKNOWN if content is None else content)


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", text)
    return _TAG_START.sub("&lt;", escaped.replace("&", "&amp;").replace(">", "&gt;"))


def _with_code(text: str, plain: Callable[[str], str], code: Callable[[str], str]) -> str:
    """Returns the text with our commands set as code. Any other backtick is part of a user's name, and stays text."""
    parts = _COMMAND.split(printable(text).strip())
    return "".join(code(part) if index % 2 else plain(part) for index, part in enumerate(parts))


def render(template: str, blocks: Sequence[Block]) -> bytes:
    environment = Environment(
        loader=FileSystemLoader(resource("templates") / "report"),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "md": lambda text: _escaped(printable(text).strip()),
        "md_prose": lambda text: _with_code(text, _escaped, "`{}`".format),
        "prose": lambda text: Markup(_with_code(text, escape, Markup("<code>{}</code>").format)),
        "text": printable,
        "url": lambda path: quote(path, errors="surrogateescape"),
        "base64": lambda data: base64.b64encode(data).decode(),
        "kind": lambda block: type(block).__name__,
    }
    return environment.get_template(template).render(blocks=blocks).encode()
