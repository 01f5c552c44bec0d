"""Gives each slice requests of its own, which are the same for every server that takes that turn."""

from __future__ import annotations

import os
import random
from pathlib import Path

from vllm_fleet.contract.prompt_subsets import SubsetInfo
from vllm_fleet.host.study.remaining_runs import ScheduledRun
from vllm_fleet.upstream.bench_arguments import DATASET_PATH, IN_ORDER, SEED, with_value


class Traffic:
    """What a run sends. A whole run sends what its plan says."""

    def __init__(self, run: ScheduledRun, subset: SubsetInfo | None, scratch: Path) -> None:
        assert run.point["argv"]
        self.argv = run.point["argv"]
        self.rows = run.point["subset"]
        self.subset = subset
        self._copy: Path | None = None
        if "slice" not in run.point:
            return
        turn = run.point["slice"]
        chance = random.Random(f"{run.point['workload']['seed']} {run.repeat} {turn['number']}")
        self.argv = with_value(self.argv, SEED, str(chance.randrange(2**31)))
        if self.rows and subset and IN_ORDER in self.argv:  # No seed changes which rows are the first.
            prompts = run.point["load"]["prompts"]
            first = chance.randint(0, max(min(turn["drawn_from"], subset["count"]) - prompts, 0))
            self._copy = scratch / Path(self.rows).name
            _copy_rows(Path(self.rows), self._copy, slice(first, first + prompts))
            self.rows = str(self._copy)
            self.argv = with_value(self.argv, DATASET_PATH, self.rows)
            self.subset = _from_row(subset, first)

    def close(self) -> None:
        if self._copy:
            self._copy.unlink(missing_ok=True)


def _copy_rows(subset: Path, copy: Path, wanted: slice) -> None:
    """Write a file that only the owner of its folder, who runs the client, can read."""
    owner = copy.parent.stat()
    copy.unlink(missing_ok=True)
    with os.fdopen(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file, subset.open("rb") as rows:
        os.fchown(file.fileno(), owner.st_uid, -1)
        file.writelines(rows.readlines()[wanted])


def _from_row(subset: SubsetInfo, first: int) -> SubsetInfo:
    rest = subset.copy()
    rest["prompt_tokens"] = subset["prompt_tokens"][first:]
    rest["output_tokens"] = subset["output_tokens"][first:]
    rest["texts"] = subset["texts"][first:]
    return rest
