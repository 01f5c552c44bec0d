"""Turns users' files into text, as people really save them: with a BOM, CRLF, UTF-16 or UTF-32."""

import gzip
import io
import json
from pathlib import Path
from typing import TextIO

from vllm_fleet.common.errors import FleetError


def decode(content: bytes) -> str:
    """Returns the text of a file's bytes. Raises UnicodeError if the bytes are not Unicode text."""
    return content.decode(json.detect_encoding(content))


def open_text(path: Path) -> TextIO:
    """Opens a file, which may be gzipped, for streaming. Reading raises UnicodeError if it is not Unicode text."""
    try:
        with path.open("rb") as raw:
            is_gzipped = raw.read(2) == b"\x1f\x8b"
        file = gzip.GzipFile(path) if is_gzipped else path.open("rb")
    except OSError as error:
        raise _unreadable(path, error) from None
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))


def read_text(path: Path, max_mib: int = 16) -> str:
    """Returns a file's text. The file is opened once, so it may be a pipe."""
    try:
        with path.open("rb") as file:
            content = file.read(max_mib * 2**20 + 1)
    except OSError as error:
        raise _unreadable(path, error) from None
    if len(content) > max_mib * 2**20:
        raise FleetError(f"{path}: is larger than the limit of {max_mib} MiB. Check that it is the right file.")
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError:
        raise FleetError(f"{path}: is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def _unreadable(path: Path, error: OSError) -> FleetError:
    return FleetError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.")
