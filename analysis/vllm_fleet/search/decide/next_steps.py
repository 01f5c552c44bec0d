"""What to measure next: only that which may still change the answer."""

from dataclasses import dataclass
from typing import Literal

from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.standings import MOST_STARTS, Standings

_LEAST_STARTS = 2  # Of the leader, before its replays.
_LIKELY_GAIN = 1.25  # By tuning a sized server.
_MOST_TUNINGS = 2


@dataclass(frozen=True)
class Step:
    kind: Literal["measure", "tune", "replay"]
    of: MeasuredCandidate
    starts: int = 0  # For `measure`, how many it is to have had in all.


def stages_wanted(standings: Standings) -> list[list[Step]]:
    """Returns sets of steps that can be taken side by side, with the most urgent set first."""
    stages = [_first_starts(standings), _race(standings), _margin(standings), _tunings(standings), _replay(standings)]
    return [steps for steps in stages if steps]


def _first_starts(standings: Standings) -> list[Step]:
    return [Step("measure", each, 1) for each in standings.measured if standings.states[each] == "not measured"]


def _race(standings: Standings) -> list[Step]:
    """More starts of those that may be cheaper. The leader keeps up with them, as its first may have been lucky."""
    rivals = [each for each in standings.open if each.estimate]
    steps = [_more_starts(each) for each in rivals]
    leader = standings.leader
    if leader and any(each.candidate.starts >= leader.candidate.starts for each in rivals):
        steps.insert(0, _more_starts(leader))
    return steps


def _tunings(standings: Standings) -> list[Step]:
    """The best few, if a likely gain would lower the cost. One host that is enough cannot become less than one."""
    steps: list[Step] = []
    left = _MOST_TUNINGS - sum(each.candidate.was_tuned for each in standings.measured)
    for each in standings.ranked:
        if len(steps) >= left or each.candidate.was_tuned or each.candidate.tuned_from:
            continue
        if standings.is_in_the_running(each) and standings.is_cheaper_if_faster(each, _LIKELY_GAIN):
            steps.append(Step("tune", each))
    return steps


def _margin(standings: Standings) -> list[Step]:
    """More starts of the leader, while those might spare a tenth of its hosts."""
    leader = standings.leader
    if not leader:
        return []
    wanted = MOST_STARTS if standings.may_be_cheaper(leader) else _LEAST_STARTS
    return [_more_starts(leader)] if leader.candidate.starts < wanted else []


def _replay(standings: Standings) -> list[Step]:
    leader = standings.leader
    return [Step("replay", leader)] if leader and leader.estimate and leader.estimate.next_to_replay else []


def _more_starts(each: MeasuredCandidate) -> Step:
    starts = each.candidate.starts
    return Step("measure", each, min(starts + max(starts // 3, 1), MOST_STARTS))
