"""Gives each repeat and each slice requests of its own, which are the same for every server that takes that turn."""

from __future__ import annotations

import os
import random
from pathlib import Path
from typing import TypeVar

from vllm_fleet.contract.prompt_subsets import SubsetInfo
from vllm_fleet.host.study.remaining_runs import ScheduledRun
from vllm_fleet.upstream.bench_arguments import DATASET_PATH, IN_ORDER, SEED, with_value

_Row = TypeVar("_Row")


class RunTraffic:
    """What a run sends. The first whole run sends what its plan says, which is what the recipes define."""

    def __init__(self, run: ScheduledRun, subset: SubsetInfo | None, scratch: Path) -> None:
        assert run.point["argv"]
        self.argv = run.point["argv"]
        self.rows = run.point["subset"]
        self.subset = subset
        self._copy: Path | None = None
        turn = run.point.get("slice")
        if run.repeat == 1 and not turn:
            return
        chance = random.Random(f"{run.point['workload']['seed']} {run.repeat} {turn['number'] if turn else 0}")
        self.argv = with_value(self.argv, SEED, str(chance.randrange(2**31)))
        if not (self.rows and subset and IN_ORDER in self.argv):  # Otherwise no seed changes which rows are the first.
            return
        prompts = run.point["load"]["prompts"]
        first = (run.repeat - 1) * prompts
        if turn or first + prompts > subset["count"]:
            first = chance.randrange(subset["count"])
        self._copy = scratch / Path(self.rows).name
        _copy_rows(Path(self.rows), self._copy, first, prompts)
        self.rows = str(self._copy)
        self.argv = with_value(self.argv, DATASET_PATH, self.rows)
        self.subset = _from_row(subset, first)

    def close(self) -> None:
        if self._copy:
            self._copy.unlink(missing_ok=True)


def _copy_rows(subset: Path, copy: Path, first: int, count: int) -> None:
    """Write a file that only the owner of its folder, who runs the client, can read."""
    owner = copy.parent.stat()
    copy.unlink(missing_ok=True)
    with os.fdopen(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file, subset.open("rb") as rows:
        os.fchown(file.fileno(), owner.st_uid, -1)
        file.writelines(_rotated(rows.readlines(), first)[:count])


def _from_row(subset: SubsetInfo, first: int) -> SubsetInfo:
    rest = subset.copy()
    rest["prompt_tokens"] = _rotated(subset["prompt_tokens"], first)
    rest["output_tokens"] = _rotated(subset["output_tokens"], first)
    rest["texts"] = _rotated(subset["texts"], first)
    if "logged" in subset:
        rest["logged"] = _rotated(subset["logged"], first)
    return rest


def _rotated(rows: list[_Row], first: int) -> list[_Row]:
    return rows[first:] + rows[:first]
