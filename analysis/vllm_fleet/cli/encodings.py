"""Ansible reads only UTF-8, and Windows saves study files with a BOM or as UTF-16. It gets copies of those."""

import os
import tempfile
from pathlib import Path

from vllm_fleet.common.text import encoding_of, read_text

_VARIABLE_FOLDERS = ("group_vars", "host_vars")
_TEXT_SUFFIXES = ("", ".yml", ".yaml", ".json", ".ini")


def readable_file(source: str, scratch: Path) -> str:
    path = Path(source)
    if not _needs_converting(path):
        return source
    copy = Path(tempfile.mkdtemp(dir=scratch), path.name)
    copy.write_text(read_text(path), encoding="utf-8")
    return str(copy)


def readable_inventory(source: str, scratch: Path) -> str:
    """The same inventory with its variable folders, mirrored only if a file in it needs that."""
    path = Path(source).absolute()
    top = path if path.is_dir() else path.parent
    parts = [path] if path.is_dir() else [path, *(top / name for name in _VARIABLE_FOLDERS)]
    files = [file for part in parts for file in ([part] if part.is_file() else part.rglob("*")) if file.is_file()]
    if not path.exists() or not any(map(_needs_converting, files)):
        return source
    mirror = Path(tempfile.mkdtemp(dir=scratch))
    for file in files:
        copy = mirror / file.relative_to(top)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.symlink_to(readable_file(str(file), scratch))
    for sibling in top.iterdir():  # What inventory_dir may be used to find.
        if not (mirror / sibling.name).exists():
            (mirror / sibling.name).symlink_to(sibling)
    return str(mirror / path.relative_to(top))


def _needs_converting(path: Path) -> bool:
    if not (path.is_file() and path.suffix.lower() in _TEXT_SUFFIXES and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        start = file.read(4)
    return encoding_of(start) != "utf-8" and not start.startswith(b"\x00\x00\x00")
