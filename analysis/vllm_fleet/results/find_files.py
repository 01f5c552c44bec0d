"""Finds the files under the paths that a user gives, each once, folder by folder."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.run_folders import SERVING_FOLDER, SUMMARY_FILE, TRAFFIC_NAME
from vllm_fleet.contract.formats import REPORT_FORMAT
from vllm_fleet.results.measurement import UnreadFile

# A report is usually written into the folder that it reads.
TUNED_FILE = "tuned.yml"
DECIDED_FILE = "decided.yml"
REPORT_JSON = "report.json"
CHANGED_REPLIES = "changed-replies.csv"
CHART_FOLDER = "charts"
CHART_NAME = re.compile(r"(throughput|latency|speedup-[a-z]+|cost|choice|upgrade|history|load)-[0-9a-f]{8}\.svg")
_REPORT_FILES = {"report.md", "report.html", "runs.csv", TUNED_FILE, DECIDED_FILE, CHANGED_REPLIES}


@dataclass
class Folder:
    path: Path
    beside: set[str]  # The names of all that it holds.
    wanted: set[str] = field(default_factory=set)  # The files to read.
    named: set[str] = field(default_factory=set)  # Those that the user named, which are read whatever their suffix.


def find_result_folders(paths: Sequence[Path], unread: list[UnreadFile]) -> list[Folder]:
    folders: dict[tuple[int, int], Folder] = {}
    walked: set[tuple[int, int]] = set()
    for path in sorted(paths):
        try:
            path.stat()
        except OSError as error:
            raise FleetError(f"{path}: cannot be read ({error.strerror}). Give a result file or a folder.") from None
        if path.is_dir():
            for identity, folder in _walk(path, walked, unread):
                folders.setdefault(identity, folder).wanted |= folder.wanted
        else:
            identity = file_identity(path.parent)
            if identity not in folders:
                folders[identity] = Folder(path.parent, {entry.name for entry in _entries(path.parent, [])})
            folders[identity].wanted.add(path.name)
            folders[identity].named.add(path.name)
    return list(folders.values())


def file_identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _entries(path: Path, unread: list[UnreadFile]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda each: each.name)
    except OSError as error:
        unread.append(UnreadFile(path, f"it cannot be listed ({error.strerror}). Check its permissions"))
        return []


def _walk(
    root: Path, walked: set[tuple[int, int]], unread: list[UnreadFile]
) -> Iterator[tuple[tuple[int, int], Folder]]:
    pending = [root]
    while pending:
        path = pending.pop()
        try:
            identity = file_identity(path)
        except OSError as error:
            unread.append(UnreadFile(path, f"it cannot be read ({error.strerror}). Check its permissions"))
            continue
        if identity in walked:
            continue
        walked.add(identity)
        entries = _entries(path, unread)
        folder = Folder(path, {entry.name for entry in entries})
        for entry in reversed(entries):
            if not _is_folder(entry):
                if not _is_report_file(path, entry.name):
                    folder.wanted.add(entry.name)
            elif entry.name != SERVING_FOLDER and (
                entry.name != "builds" or not folder.beside & {SUMMARY_FILE, "runs"}
            ):
                pending.append(path / entry.name)
        yield identity, folder


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # Such as a link to itself. Reading it as a file gives the cause.


def _is_report_file(folder: Path, name: str) -> bool:
    if name == REPORT_JSON and (folder / name).is_file():
        try:
            with (folder / name).open("rb") as file:
                return REPORT_FORMAT.encode() in file.read(100)
        except OSError:
            return False
    return name in _REPORT_FILES or bool(CHART_NAME.fullmatch(name) or TRAFFIC_NAME.fullmatch(name))
