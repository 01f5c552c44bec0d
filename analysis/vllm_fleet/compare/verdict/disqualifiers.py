"""What speaks against a candidate whatever its speed: failed runs, worse answers, or runs that are not its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb
from textwrap import shorten

from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.series import Series
from vllm_fleet.results.measurement import Load, Run

_LONGEST_CAUSE = 120


@dataclass(frozen=True)
class Objection:
    """A reason why the candidate cannot pass. If it is proven, the candidate has regressed."""

    reason: str
    proven: bool = False


@dataclass(frozen=True)
class _Tally:
    failed: int
    attempts: int

    @property
    def share(self) -> float:
        return self.failed / self.attempts if self.attempts else 0


def objections(pair: Pair, alpha: float) -> list[Objection]:
    return [*_failures(pair, alpha), *_quality(pair), *_copies(pair)]


def first_cause(invalid: Sequence[Run]) -> str:
    """The first reason why these runs are invalid, shortened and in brackets, to end a sentence with."""
    for run in invalid:
        if run.reasons:
            return f" ({shorten(run.reasons[0].rstrip('.'), _LONGEST_CAUSE, placeholder='…')})"
    return ""


def _failures(pair: Pair, alpha: float) -> Iterator[Objection]:
    # A load that the study no longer asks for counts only if it is being judged.
    asked = [load for load, runs in pair.candidate.invalid.items() if not all(run.dropped for run in runs)]
    loads = sorted({*pair.loads, *asked}, key=lambda load: load.order)
    worse = [load for load in loads if _tally(pair.candidate, [load]).share > _tally(pair.baseline, [load]).share]
    if not worse:
        return
    old = _tally(pair.baseline, loads)
    new = _tally(pair.candidate, loads)
    failed = []
    for load in worse:
        failed += [run for run in pair.candidate.invalid[load] if run.failed]
    yield Objection(
        f"{pair.name}: the candidate crashed or failed in {new.failed} of {new.attempts} runs and the baseline "
        f"in {old.failed} of {old.attempts}, and more often at {', '.join(map(str, worse))}{first_cause(failed)}",
        proven=_fisher_exact_p_value(old, new) < alpha,
    )


def _tally(series: Series, loads: Sequence[Load]) -> _Tally:
    failed = sound = 0
    for load in loads:
        failed += sum(run.failed for run in series.invalid.get(load, ()))
        if load in series.points:
            sound += len({(run.sample, run.turn[1]) for run in series.points[load].runs})
    return _Tally(failed, attempts=failed + sound)


def _fisher_exact_p_value(old: _Tally, new: _Tally) -> float:
    """Fisher's exact test, one-sided. scipy.stats has it, but would treble the time that `compare` takes to start."""
    failed = old.failed + new.failed
    ways = sum(comb(new.attempts, n) * comb(old.attempts, failed - n) for n in range(new.failed, failed + 1))
    return ways / comb(old.attempts + new.attempts, failed)


def _quality(pair: Pair) -> Iterator[Objection]:
    old = pair.baseline.example.scores
    new = pair.candidate.example.scores
    if gap := pair.quality:
        why = "; ".join(gap.reasons)
        if gap.verdict == "undecided":
            yield Objection(f"{pair.name}: the quality check is undecided: {'; '.join(gap.doubts)}")
        elif gap.verdict == "the baseline fails":
            yield Objection(f"{pair.name}: the sides disagree in the quality check, the baseline scoring worse: {why}")
        elif gap.reasons:
            yield Objection(f"{pair.name}: the candidate fails the quality check: {why}", proven=True)
    elif old and new:
        yield Objection(f"{pair.name}: the quality checks scored different tokens, so quality was not judged")
    elif old or new:
        yield Objection(f"{pair.name}: the {'candidate' if old else 'baseline'} lacks the other side's quality check")


def _copies(pair: Pair) -> Iterator[Objection]:
    def identities(series: Series) -> set[object]:
        return {run.sample if run.imported else run.identity for run in series.runs}

    if shared := len(identities(pair.baseline) & identities(pair.candidate)):
        yield Objection(
            f"{pair.name}: {shared} runs are on both sides, or are copies, and a run proves nothing against itself"
        )
