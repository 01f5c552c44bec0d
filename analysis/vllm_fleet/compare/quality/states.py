"""The one state that each server has, which every command and the report go by."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.groups.label_repeats import DEFAULT_VARIANT
from vllm_fleet.compare.groups.model_revisions import Checkpoint, tell_models_apart
from vllm_fleet.compare.groups.pairs import REFERENCE_PRECISIONS, build_order
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.compare_checks import quality_gap
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.compare.quality.generation import OLD_CHECK, decoding_gap
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.quality.generation import Scores
from vllm_fleet.results.quality.server_form import ServerForm
from vllm_fleet.results.run_times import started_at
from vllm_fleet.upstream.flags import has_random_weights

_MOST_FAULTS = 2 / 3  # Of its replies.

State = Literal["reference", "passed", "failed", "undecided", "not compared"]


@dataclass(frozen=True)
class Quality:
    state: State
    why: str = ""  # Unless it is the reference, or passed.
    check: Run | None = None  # The one that it rests on.
    reference: Run | None = None
    gap: QualityGap | None = None

    @property
    def is_final(self) -> bool:
        """Whether running the study again would leave it as it is."""
        return self.state != "not compared" or bool(self.reference and not self.gap)


_UNCHECKED = Quality("not compared", "it has had no quality check")


def is_lossy(run: Run) -> bool:
    """Whether its weights are quantized, or a setting makes it compute more coarsely."""
    is_quantized = run.precision is not None and run.precision.lower() not in REFERENCE_PRECISIONS
    return is_quantized or bool(run.form and run.form.lossy)


class QualityStates:
    def __init__(self, runs: Iterable[Run]) -> None:
        """`runs` may be of any kind. Only the sound quality checks among them count."""
        self.checks = sorted((run for run in runs if run.own_scores and run.is_sound), key=started_at, reverse=True)
        self._models = tell_models_apart(self.checks)
        self._families = group_by(self.checks, self._family_of)
        self._by_scores = {check.scores: check for check in self.checks}
        self._states: dict[Run, Quality] = {}

    def of(self, run: Run) -> Quality:
        """The state of the server that made this run."""
        if run.scores and run.scores in self._by_scores:
            return self._of_check(self._by_scores[run.scores])
        return self.of_form(run.form) if run.form else _UNCHECKED

    def of_form(self, form: ServerForm) -> Quality:
        """The state of a server that had no check itself, from the checked one that is most like it.

        A failure carries over to other hosts and flags, lossy ones too, and a pass only to the same CPU, build and
        settings.
        """
        latest: dict[ServerForm, Run] = {}
        for check in self.checks:
            if check.form and check.form.computes_like(form):
                latest.setdefault(check.form, check)
        if not latest:
            for setting in form.lossy:
                finer = self.of_form(replace(form, lossy=tuple(each for each in form.lossy if each != setting)))
                if finer.state == "failed":
                    return finer
            return _UNCHECKED
        # Of two that are equally near, nothing says that the failed one is this server.
        nearest = min(latest, key=lambda each: (each.distance(form), self._of_check(latest[each]).state == "failed"))
        found = self._of_check(latest[nearest])
        if found.state == "failed" or nearest.vouches_for(form):
            return found
        return replace(_UNCHECKED, why="it was checked only on another CPU or build, or with other settings")

    def _of_check(self, check: Run) -> Quality:
        if check not in self._states:
            self._states[check] = self._judge(check)
        return self._states[check]

    def _judge(self, check: Run) -> Quality:
        reference = self._reference_for(check)
        gap = quality_gap(reference.scores, check.scores) if reference is not check else None
        if gap and gap.reasons:
            return Quality("failed", "; ".join(gap.reasons), check, reference, gap)
        if broken := _broken_by_itself(check):
            return Quality("failed", broken, check)
        if is_lossy(reference):
            return Quality("not compared", "no unquantised server of its family has had the check", check)
        if reference is check:
            return Quality("reference", check=check)
        if not gap:
            why = "it read other tokens than the reference, as its tokenizer or its requests differ"
            return Quality("not compared", why, check, reference)
        if OLD_CHECK in gap.doubts:
            return Quality("not compared", OLD_CHECK, check, reference, gap)
        if gap.doubts:
            return Quality("undecided", "; ".join(gap.doubts), check, reference, gap)
        return Quality("passed", "", check, reference, gap)

    def _reference_for(self, check: Run) -> Run:
        """An unquantised server of its family, if there is one. Of several, one that no other shows to be worse."""
        others = [each for each in self._families[self._family_of(check)] if not _is_other_revision(each, check)]
        others = [each for each in others if each is check or not _broken_by_itself(each)]

        def fitness(each: Run) -> tuple[bool, ...]:
            is_apart = (each.study, each.occasion) != (check.study, check.occasion)
            return (
                is_lossy(each),
                bool(_broken_by_itself(each)),
                each.workload != check.workload,
                is_apart,
                each.dropped,
            )

        best = min(map(fitness, others))
        candidates = sorted((each for each in others if fitness(each) == best), key=_preference)
        reference = candidates[0]
        for candidate in candidates[1:]:
            gap = quality_gap(reference.scores, candidate.scores)
            if gap and gap.verdict == "the baseline fails":
                reference = candidate
        return reference

    def _family_of(self, check: Run) -> tuple[object, ...]:
        """As in a report, a name that came to stand for other weights begins a family of its own."""
        return check.family, self._models.get(check), check.kind


def _preference(check: Run) -> tuple[object, ...]:
    return build_order(check), check.dtype != "float32", check.variant != DEFAULT_VARIANT, check.host.name or ""


def _is_other_revision(one: Run, other: Run) -> bool:
    return one.model == other.model and not Checkpoint.of(one).is_model_of(Checkpoint.of(other))


def _broken_by_itself(check: Run) -> str | None:
    """What is wrong with a text generator that takes no reference to see."""
    scores = check.scores
    if not isinstance(scores, Scores):
        return None
    if (found := decoding_gap(scores)) and limits.DECODING.is_broken_by(found):
        return limits.DECODING.against(found)
    is_garbled = len(scores.faults) > _MOST_FAULTS * len(scores.replies)
    if is_garbled and not (check.form and has_random_weights(check.form.extras)):
        return scores.describe_faults()
    return None
