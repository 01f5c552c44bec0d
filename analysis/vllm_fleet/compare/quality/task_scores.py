"""The share of right replies to the user's rows, and how two servers' replies to the same rows differ."""

from dataclasses import dataclass, field

from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.intervals import WithInterval, paired_difference, share
from vllm_fleet.contract.quality_check import ServedReply
from vllm_fleet.results.quality.generation import AnyScores, Reply, Scores


@dataclass(frozen=True)
class TaskScore:
    """Of the replies as clients would get them."""

    right: WithInterval
    rows: int
    cut_off: int  # Wrong replies that our limit on their length ended.
    greedy: float | None  # The share at a temperature of 0, if the rows ask for another or for none.


@dataclass(frozen=True)
class ReplyChanges:
    """Two servers' greedy replies to the rows that both were asked, the reference's first."""

    pairs: list[tuple[Reply, Reply]] = field(default_factory=list)

    @property
    def changed(self) -> list[tuple[Reply, Reply]]:
        return [(old, new) for old, new in self.pairs if old.text != new.text or old.is_right != new.is_right]

    @property
    def gained(self) -> int:
        return sum(old.is_right is False and new.is_right is True for old, new in self.pairs)

    @property
    def lost(self) -> int:
        return sum(old.is_right is True and new.is_right is False for old, new in self.pairs)

    @property
    def score_change(self) -> WithInterval | None:
        scored = sum(old.is_right is not None and new.is_right is not None for old, new in self.pairs)
        return paired_difference(self.gained, self.lost, scored) if scored else None

    def __str__(self) -> str:
        words = f"{len(self.changed)} of {len(self.pairs)} replies to your requests changed"
        if change := self.score_change:
            words += f", {self.lost} to wrong and {self.gained} to right: {limits.SCORE.figure(change)} in the score"
        return words


def task_score(scores: AnyScores | None, workload: str | None) -> TaskScore | None:
    replies = _replies_to_rows(scores, workload)
    served = served_replies(scores, workload)
    if not served:
        return None
    greedy = sum(reply.is_right is True for reply in replies) / len(served)
    return TaskScore(
        right=share(sum(each["is_right"] for each in served), len(served)),
        rows=len(served),
        cut_off=sum(each["is_cut_off"] and not each["is_right"] for each in served),
        greedy=greedy if any(each["is_sampled"] for each in served) else None,
    )


def served_replies(scores: AnyScores | None, workload: str | None = None) -> list[ServedReply]:
    return [reply.served for reply in _replies_to_rows(scores, workload) if reply.served]


def score_lead(one: AnyScores | None, other: AnyScores | None, workload: str | None = None) -> WithInterval | None:
    """Returns by how much the other's score is the higher, on the rows that both were asked."""
    pairs = reply_changes(one, other, workload).pairs
    rights = [(old.served["is_right"], new.served["is_right"]) for old, new in pairs if old.served and new.served]
    if not rights:
        return None
    return paired_difference(rights.count((False, True)), rights.count((True, False)), len(rights))


def reply_changes(
    reference: AnyScores | None, candidate: AnyScores | None, workload: str | None = None
) -> ReplyChanges:
    """Pairs the replies to the user's rows, of one workload or of all."""
    earlier = {reply.row: reply for reply in _replies_to_rows(reference, workload)}
    pairs = []
    for reply in _replies_to_rows(candidate, workload):
        if old := earlier.get(reply.row):
            pairs.append((old, reply))
    return ReplyChanges(pairs)


def _replies_to_rows(scores: AnyScores | None, workload: str | None) -> list[Reply]:
    if not isinstance(scores, Scores):
        return []
    return [reply for reply in scores.replies if reply.workloads and workload in (None, *reply.workloads)]
