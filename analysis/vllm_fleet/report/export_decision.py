"""A decision for programs: what `decide --json` prints, and `decision` in report.json."""

from typing import TypedDict

from vllm_fleet.contract.replay import Routing
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.standings import Standings, State
from vllm_fleet.report.sections.decision_screen import open_questions
from vllm_fleet.report.text.decision import monthly_cost, precision_of, why_it_stands


class CandidateView(TypedDict):
    host: str
    server: str
    model: str  # Its id.
    family: str
    precision: str | None
    build: str
    variant: str
    state: State
    why: str
    starts: int
    hosts: int | None  # To order.
    hosts_needed: int | None
    hosts_enough: int | None
    routing: Routing | None
    cost_per_month: float | None
    quality: str | None
    score: float | None


class DecisionView(TypedDict):
    decided: bool
    recommendation: CandidateView | None  # The best so far, unless it is decided.
    candidates: list[CandidateView]
    open: list[str]
    minutes: float
    host_hours: float
    released: list[str]


def decision_view(standings: Standings) -> DecisionView:
    decision = standings.decision
    return {
        "decided": standings.is_decided,
        "recommendation": _view(standings.leader, standings) if standings.leader else None,
        "candidates": [_view(each, standings) for each in standings.ranked],
        "open": open_questions(standings),
        "minutes": round(decision.seconds / 60, 1),
        "host_hours": round(sum(decision.host_seconds.values()) / 3600, 2),
        "released": decision.released,
    }


def _view(each: MeasuredCandidate, standings: Standings) -> CandidateView:
    candidate, count = each.candidate, each.count
    quality, score = standings.quality(each), standings.score(each)
    return {
        "host": candidate.host,
        "server": candidate.server,
        "model": candidate.model_id,
        "family": candidate.family,
        "precision": precision_of(each),
        "build": candidate.build,
        "variant": candidate.variant,
        "state": standings.states[each],
        "why": why_it_stands(each, standings),
        "starts": candidate.starts,
        "hosts": each.hosts_to_order,
        "hosts_needed": count.needed if count else None,
        "hosts_enough": count.enough if count else None,
        "routing": count.estimate.routing if count and count.estimate else None,
        "cost_per_month": monthly_cost(each),
        "quality": quality.state if quality else None,
        "score": score.right.value if score else None,
    }
