"""What a report has found for one model under one workload."""

from dataclasses import dataclass, field

from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.history import History
from vllm_fleet.compare.ranking.eligibility import ServersToRank
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranking
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.verdict.judge import Judgement
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.order import Order, Uncounted
from vllm_fleet.report.text.remedies import Remedies
from vllm_fleet.study.slo import Slo


@dataclass
class GroupFindings:
    """The comparisons and rankings of one model under one workload."""

    group: Group
    servers: ServersToRank
    slo: Slo | None  # The limits on those times that its requests have.
    pairs: list[Pair]
    verdicts: dict[Pair, Judgement]  # For the latest pairs of builds.
    fastest: Ranking | None
    histories: list[History]
    remedies: Remedies
    # These are there only if the options ask for them.
    capacities: list[Capacity] = field(default_factory=list)
    host_counts: dict[Capacity, HostCount] = field(default_factory=dict)
    uncounted: dict[Capacity, Uncounted] = field(default_factory=dict)
    cheapest: Ranking | None = None
    order: Order | None = None
