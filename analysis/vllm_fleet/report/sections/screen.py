"""What a report's first screen holds."""

from dataclasses import dataclass, field

from vllm_fleet.compare.verdict.upgrades import Upgrade
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.page import Line, Table

REASONS_SHOWN = 3


@dataclass(frozen=True)
class FirstScreen:
    """What the first screen says."""

    question: str
    lead: str
    answer: str
    is_decided: bool
    details: list[Line] = field(default_factory=list)
    upgrade: Upgrade | None = None  # What its chart shows: this, or else the group's ranking.
    group: GroupFindings | None = None
    count: HostCount | None = None  # Or else the load on these hosts.
    table: Table | None = None
    last_table: Table | None = None  # Below all else, for a reader who wants the words first.
