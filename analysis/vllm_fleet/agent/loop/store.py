"""A study's folder on the host. A run's folder appears whole, and never changes."""

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import Any

from vllm_fleet.common.files import json_bytes, read_json, sync_folder, write_synced
from vllm_fleet.common.hostpaths import HostPaths

FORMAT_VERSION = 1
_RESERVE_BYTES = 8 * 2**20


def write_run(runs: Path, run_id: str, files: dict[str, bytes]) -> None:
    temporary = runs / f".{run_id}.{os.getpid()}"
    temporary.mkdir(parents=True, exist_ok=True)
    try:
        for name, content in files.items():
            write_synced(temporary / name, content)
        sync_folder(temporary)
        temporary.rename(runs / run_id)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    sync_folder(runs)


def run_folders(runs: Path) -> list[Path]:
    return sorted(folder for folder in runs.glob("*") if not folder.name.startswith("."))


class Store:
    def __init__(self, paths: HostPaths, study: str) -> None:
        self.folder = paths.studies / study
        self.runs = self.folder / "runs"
        self.plan = self.folder / "plan.json"
        self.progress = self.folder / "progress.json"
        self.in_flight = self.folder / "in-flight.json"
        self._reserve = paths.state / "reserve"

    def records(self) -> list[dict[str, Any]]:
        return sorted((read_json(run / "record.json") for run in run_folders(self.runs)), key=lambda run: run["order"])

    def keep_reserve(self) -> None:
        """Hold some disk back, to be able to record a run, and why it failed, when the disk is full."""
        with contextlib.suppress(OSError):
            if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
                write_synced(self._reserve, os.urandom(_RESERVE_BYTES))

    def release_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def add(self, record: dict[str, Any], files: dict[str, bytes]) -> None:
        files = {**files, "record.json": json_bytes(record)}
        try:
            write_run(self.runs, record["id"], files)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.release_reserve()
            write_run(self.runs, record["id"], files)
