"""How long the requests of a user's own file are, as far as that is known before a server is sized.

A host counts them when it builds the subset, and is then sized again. Until then, the controller estimates them.
"""

import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import RowCounts, SubsetPlan
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.plan.request_logs import StoredLog
from vllm_fleet.plan.subsets import SubsetPlanner
from vllm_fleet.prompts.own_requests import opening_request
from vllm_fleet.prompts.row_files import read_rows
from vllm_fleet.prompts.row_tally import RowTally, describe_rows
from vllm_fleet.request_log.summary import ESTIMATE_MARGIN
from vllm_fleet.study.servers import Server

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class LongestRequest:
    """The tokens of a file's longest request: as the host counted them, or else as estimated. Unknown is 0."""

    counted: int = 0
    estimated: int = 0
    context_needed: int = 0  # By nearly all requests of a log, with their max_tokens, as the host counted it.


class RequestLengths:
    """Finds the longest request of each file once, and gathers the warnings and problems that come up."""

    def __init__(self, subsets: SubsetPlanner) -> None:
        self._subsets = subsets
        self._known: dict[tuple[str, str], LongestRequest] = {}
        self.warnings: list[str] = []
        self.problems: list[str] = []

    def of(self, server: Server) -> dict[str, LongestRequest]:
        """Return the longest request of each of the server's workloads that is sized by its file."""
        family = self._subsets.study.family_of(server.model)
        names = [name for name, workload in server.workloads.items() if workload.is_sized_by_its_rows]
        for name in names:
            if (name, family) not in self._known:
                self._known[name, family] = self._longest(name, family)
        return {name: self._known[name, family] for name in names}

    def logs_of(self, server: Server) -> dict[str, StoredLog]:
        """Return the request logs of the server's workloads. One that cannot be read is among the problems."""
        return {name: self._subsets.logs[name] for name in self.of(server) if name in self._subsets.logs}

    def _longest(self, name: str, family: str) -> LongestRequest:
        try:
            subset = self._subsets.plan(name, family)
            if sizing := subset["sizing"]:
                self._warn_of(name, sizing["rows"])
                return LongestRequest(sizing["longest_request"], context_needed=sizing.get("context_needed", 0))
            return LongestRequest(estimated=self._estimate(name, subset))
        except FleetError as error:
            self.problems.append(str(error))
            return LongestRequest()

    def _estimate(self, name: str, subset: SubsetPlan) -> int:
        recipe = subset["requests"]
        if "log" in recipe:
            summary = self._subsets.log(name).summary
            tokens, rows = summary.longest_sampled, summary.rows
        elif file := self._subsets.file_at_hand(name):
            tokens, rows = _read_ahead(subset, file)
        else:
            return 0
        self._warn_of(name, rows)
        if ModelTask(recipe["task"]) is not ModelTask.GENERATE:
            return min(
                round(ESTIMATE_MARGIN * tokens), recipe["token_range"][1] if recipe["token_range"] else sys.maxsize
            )
        return TEMPLATE_TOKENS + round(ESTIMATE_MARGIN * tokens) + recipe["output_tokens"]

    def _warn_of(self, name: str, rows: RowCounts) -> None:
        if words := describe_rows(rows):
            self.warnings.append(f"fleet_workloads.{name}: {words}.")


def _read_ahead(subset: SubsetPlan, file: Path) -> tuple[int, RowCounts]:
    """The estimated tokens of the longest of a dataset's first turns that a run needs, and what became of the rows."""
    recipe = subset["requests"]
    tally = RowTally()
    longest = 0
    try:
        requests = tally.usable(islice(read_rows(file), _MOST_ROWS), lambda row: opening_request(recipe, row))
        for request in islice(requests, recipe["count"] * (recipe["batch_size"] or 1)):
            longest = max(longest, request.estimated_prompt_tokens())
        if not longest and tally.read < _MOST_ROWS:
            raise FleetError(f"{file}: {tally.why_too_few(0, recipe['count'])}")
    except FleetError as error:
        cause = str(error).replace(str(file), subset["origin"])
        raise FleetError(f"fleet_workloads.{subset['workload']}.source: {cause}") from None
    return longest, tally.counts()
