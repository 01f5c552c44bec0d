"""Where each of `decide`'s candidates stands: which leads, which may yet overtake it, and which are out.

The search and the report both go by this. The rules for hosts, quality and noise are those of an order.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from vllm_fleet.compare.groups.turns import MARGIN
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.intervals import WithInterval
from vllm_fleet.compare.quality.states import Quality, QualityStates, is_lossy
from vllm_fleet.compare.quality.task_scores import TaskScore, score_lead
from vllm_fleet.compare.ranking.quality_bars import QualityBars
from vllm_fleet.counting.fit import Fit
from vllm_fleet.counting.fleet_search import MOST_HOSTS
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.order import TOLERANCE, joint_margin, slowest_of_its_type
from vllm_fleet.results.native.decision import Decision

MOST_STARTS = 12  # By then, a server's speed is known far better than the next machine's of its type.
_ERROR_OF_A_FIT = 1.15  # From the few requests of one start, beside the noise. More starts send other requests.
_MOSTLY_WRONG = 0.5  # Only a least score of the user's makes a lower one good enough.

State = Literal[
    "leads",
    "may be cheaper",
    "too close to tell",
    "not cheaper",
    "same type",  # As a slower host, by which the type counts.
    "misses the SLO",
    "quality in doubt",
    "fails on quality",
    "scores too low",
    "scores lower",  # Than another model, where the user has set no least score.
    "cannot work",
    "not measured",
]
_OPEN: tuple[State, ...] = ("may be cheaper", "not measured")


class Standings:
    def __init__(self, decision: Decision, measured: Sequence[MeasuredCandidate], min_score: float | None) -> None:
        self.decision = decision
        self.measured = list(measured)
        self.bars = QualityBars(QualityStates(run for each in measured for run in each.runs), min_score)
        self.has_prices = all(each.candidate.price for each in measured)
        self._out: dict[MeasuredCandidate, State] = {}
        for each in measured:
            if state := self._why_out(each):
                self._out[each] = state
        self._out |= dict.fromkeys(self._lower_scorers(), "scores lower")
        self._counted_by = self._slower_twins()
        self._out |= dict.fromkeys(self._counted_by, "same type")

    @cached_property
    def ranked(self) -> list[MeasuredCandidate]:
        """All, with the best first."""
        return sorted(self.measured, key=self._rank)

    @cached_property
    def leader(self) -> MeasuredCandidate | None:
        return next((each for each in self.ranked if each not in self._out and each.hosts_to_order), None)

    @cached_property
    def states(self) -> dict[MeasuredCandidate, State]:
        return {each: self._state(each) for each in self.ranked}

    @property
    def open(self) -> list[MeasuredCandidate]:
        """Those of which more runs might change the answer."""
        return [each for each, state in self.states.items() if state in _OPEN]

    @property
    def unseen_hosts(self) -> list[str]:
        """The hosts that failed before it was known which candidates they have."""
        return sorted(set(self.decision.failed_hosts) - {each.candidate.host for each in self.measured})

    @property
    def is_decided(self) -> bool:
        leader = self.leader
        if not (leader and leader.count and leader.count.enough):
            return False
        return not (self.open or self.unseen_hosts or self.doubt_about_answers(leader))

    def cost(self, each: MeasuredCandidate, hosts: int | None) -> float:
        """Returns what so many of its hosts cost an hour or, unless all have prices, their number."""
        price = each.candidate.price if self.has_prices else 1
        return hosts * price if hosts and price else math.inf

    def likely_cost(self, each: MeasuredCandidate) -> float:
        return self.cost(each, each.count.needed if each.count else None)

    def may_be_cheaper(self, each: MeasuredCandidate) -> bool:
        """Whether more starts might bring its order that far below the leader's present one. It may be the leader."""
        error = _ERROR_OF_A_FIT ** (1 / max(each.candidate.starts, 1))
        return self.is_cheaper_if_faster(each, joint_margin(self._luck(each), error))

    def is_cheaper_if_faster(self, each: MeasuredCandidate, factor: float) -> bool:
        """Whether its order would then cost less than the leader's by over the tolerance, or be the only one."""
        return self._may_cost_less(each, factor, self._cost_to_order(self.leader) / (1 + TOLERANCE))

    def is_in_the_running(self, each: MeasuredCandidate) -> bool:
        """Whether only its speed could keep it from leading."""
        if each in self._out:
            return False
        return not self.doubt_about_answers(each) or not self.leader or bool(self.doubt_about_answers(self.leader))

    def is_clearly_behind(self, each: MeasuredCandidate) -> bool:
        """Whether it would be no cheaper even on a faster machine, and with the runs of both misleading."""
        state = self.states[each]
        if state in (*_OPEN, "leads"):
            return False
        if state == "same type":
            return self.is_clearly_behind(self._counted_by[each])
        if not self.is_in_the_running(each):
            return True
        return not self._may_cost_less(each, joint_margin(self._luck(each), 1 + MARGIN), self._leaders_cost_at_worst)

    def may_win_on_another_machine(self, each: MeasuredCandidate) -> bool:
        """Whether the difference between two machines of one type could make it the cheaper by over the tolerance."""
        if not self.leader or each.candidate.host == self.leader.candidate.host or not self.is_in_the_running(each):
            return False
        return self.is_cheaper_if_faster(each, 1 + MARGIN)

    def quality(self, each: MeasuredCandidate) -> Quality | None:
        return self.bars.quality(each.capacity.series) if each.capacity else None

    def score(self, each: MeasuredCandidate) -> TaskScore | None:
        return self.bars.score(each.capacity.series) if each.capacity else None

    def doubt_about_answers(self, each: MeasuredCandidate) -> str | None:
        if not each.capacity:
            return None
        score = self.score(each)
        if self.bars.min_score is None and score and score.right.high < _MOSTLY_WRONG:
            return f"{each.candidate.name} gets most of your scored requests wrong"
        if doubt := self.bars.doubt_about_score(each.capacity.series):
            return doubt
        # A quantized model that the user has named by itself has nothing to be held against.
        forms = {other.candidate.server for other in self.measured if other.candidate.family == each.candidate.family}
        return (
            self.bars.doubt_about_quality(each.capacity.series) if len(forms) > 1 or each.candidate.quantize else None
        )

    def _score_change(self, one: MeasuredCandidate, other: MeasuredCandidate) -> WithInterval | None:
        """Returns by how much the other's share of right replies is the higher, on the rows that both were asked."""
        ours, theirs = self.quality(one), self.quality(other)
        if not (ours and ours.check and theirs and theirs.check):
            return None
        return score_lead(ours.check.scores, theirs.check.scores)

    def _why_out(self, each: MeasuredCandidate) -> State | None:
        if each.why_it_cannot_work:
            return "cannot work"
        if not each.capacity:
            return "not measured"
        if self.bars.quality(each.capacity.series).state == "failed":
            return "fails on quality"
        if self.bars.is_below_the_score(each.capacity.series):
            return "scores too low"
        return None

    def _lower_scorers(self) -> list[MeasuredCandidate]:
        """Without a least score, a model may not win by its price if another that will do is surely more right."""
        scores = {each: score for each in self.measured if each not in self._out and (score := self.score(each))}
        usable = [each for each in scores if each.hosts_to_order]
        if self.bars.min_score is not None or not usable:
            return []
        best = max(usable, key=lambda each: scores[each].right.value)
        lower = []
        for each in scores:
            change = self._score_change(best, each)
            if each.candidate.family != best.candidate.family and change and limits.SCORE.is_broken_by(change):
                lower.append(each)
        return lower

    def _slower_twins(self) -> dict[MeasuredCandidate, MeasuredCandidate]:
        """Returns each that counts by a slower host of its type, with that one."""
        left = {each.capacity: each for each in self.measured if each.capacity and each not in self._out}
        slowness = {capacity: (self.likely_cost(each), self._cost_to_order(each)) for capacity, each in left.items()}
        twins = {}
        for capacity, each in left.items():
            slowest = left[slowest_of_its_type(capacity, slowness)]
            if slowest is not each:
                twins[each] = slowest
        return twins

    def _rank(self, each: MeasuredCandidate) -> tuple[object, ...]:
        """At equal cost, the better answers win, as far as they are known, and then the model that was named first."""
        families = [other.candidate.family for other in self.measured]
        score = self.score(each)
        return (
            each in self._out,
            not each.hosts_to_order,
            bool(self.doubt_about_answers(each)),
            self._cost_to_order(each),
            not (each.count and each.count.enough),
            -(score.right.value if score else 0),
            families.index(each.candidate.family),
            bool(each.capacity and is_lossy(each.capacity.series.example)),
            self.likely_cost(each),
            each.estimate.at_the_peak.slo_check.share if each.estimate and not each.estimate.is_too_many else math.inf,
        )

    def _state(self, each: MeasuredCandidate) -> State:
        if each in self._out:
            return self._out[each]
        if each is self.leader:
            return "leads"
        if each.hosts_to_order and not self.is_in_the_running(each):
            return "quality in doubt"
        may_be_cheaper = self.is_in_the_running(each) and self.may_be_cheaper(each)
        if may_be_cheaper and each.candidate.starts < MOST_STARTS:
            return "may be cheaper"
        if not each.hosts_to_order:
            return "misses the SLO"
        return "too close to tell" if may_be_cheaper else "not cheaper"

    def _may_cost_less(self, each: MeasuredCandidate, factor: float, cost: float) -> bool:
        """Whether its order costs less than that, if it is faster by this factor and has had all its starts."""
        estimate = each.estimate
        if not estimate or estimate.is_too_many:
            return False
        hosts = MOST_HOSTS if cost == math.inf else min(math.ceil(round(cost / self.cost(each, 1), 9)) - 1, MOST_HOSTS)
        if hosts < 1:
            return False
        margin = estimate.fit.margin_among(self._fits, MOST_STARTS, min(hosts, estimate.simulated or 1))
        return estimate.would_do(hosts, factor / estimate.with_the_luck_of_arrivals(margin))

    def _luck(self, each: MeasuredCandidate) -> float:
        """Returns the factor by which it may be faster or slower than its runs make it seem."""
        if not each.estimate:
            return 1
        return each.estimate.fit.margin_among(self._fits, each.estimate.fit.starts)

    @cached_property
    def _leaders_cost_at_worst(self) -> float:
        leader = self.leader
        if not (leader and leader.estimate):
            return math.inf
        hosts = leader.estimate.most_if_slower(self._luck(leader))
        return max(self.cost(leader, hosts), self._cost_to_order(leader))

    @cached_property
    def _fits(self) -> list[Fit]:
        return [each.estimate.fit for each in self.measured if each.estimate]

    def _cost_to_order(self, each: MeasuredCandidate | None) -> float:
        return self.cost(each, each.hosts_to_order) if each else math.inf
