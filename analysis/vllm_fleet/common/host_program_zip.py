"""Packs the host program into one zip file, whose bytes change only when its code does."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

_ON_HOSTS = ("host", "quantizer", "hub", "migrations", "prompts", "speed", "kinds", "upstream", "contract", "common")
_MAIN = b"from vllm_fleet.host.main import main\n\nmain()\n"


@cache
def program_sources() -> dict[str, bytes]:
    """The source files by their names in the zip. On a host, they are read from the zip that is running."""
    sources = {"__main__.py": _MAIN}
    for entry in resources.files("vllm_fleet").iterdir():
        if entry.is_file() or entry.name in _ON_HOSTS:
            sources.update(_sources_in(entry, f"vllm_fleet/{entry.name}"))
    return dict(sorted(sources.items()))


def release_mark() -> bytes:
    """A hash of the sources. It is the comment of every zip that is made from them."""
    return hashlib.sha256(repr(program_sources()).encode()).hexdigest().encode()


def pack(files: dict[str, bytes], compression: int) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = release_mark()
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


@cache
def agent_archive() -> bytes:
    """The zip as it travels to a host."""
    return pack(program_sources(), zipfile.ZIP_DEFLATED)


def _sources_in(entry: "Traversable", name: str) -> Iterator[tuple[str, bytes]]:
    if name.endswith(".py"):
        yield name, entry.read_bytes()
    elif entry.is_dir() and entry.name != "__pycache__":
        for child in entry.iterdir():
            yield from _sources_in(child, f"{name}/{child.name}")
