"""`vllm-fleet compare`: reads two sides, pairs like with like, and asks the gate."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.like_work import describe_changes, differing, resolve_workloads
from vllm_fleet.compare.pairs import Pair
from vllm_fleet.compare.series import Group, Series, group_runs
from vllm_fleet.compare.variants import PER_RUN_KEY
from vllm_fleet.compare.verdict import DEFAULT_TOLERANCE, Judgement, judge, name_pair
from vllm_fleet.results.load import load_results
from vllm_fleet.results.measurement import MeasuredHost, Run
from vllm_fleet.results.selection import select

_LABELS = ("host", "model", "precision", "build", "variant")
_MAX_CHANGES = 12


@dataclass
class Side:
    runs: list[Run]
    remarks: list[str] = field(default_factory=list)


def read_side(argument: str) -> Side:
    """PATH, or PATH:SELECTION such as results/upgrade:build=0.31.0."""
    cuts = [index for index, character in enumerate(argument) if character == ":"]
    cut = next((index for index in [len(argument), *reversed(cuts)] if index and _exists(argument[:index])), None)
    if cut is None:
        raise FleetError(f"{argument}: does not exist. Give a result file, a folder, or FOLDER:build=NAME.")
    results = load_results([Path(argument[:cut])])
    runs = select(results.runs, argument[cut + 1 :]) if cut < len(argument) and results.runs else results.runs
    remarks = [f"not read: {each.path}: {each.cause}" for each in results.unread if not each.harmless]
    if missing := Counter(study.host.name for study, _ in results.missing()):
        remarks += [f"the study is incomplete: {host} lacks {count} planned runs" for host, count in missing.items()]
    return Side(runs, remarks)


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def compare_sides(baseline: Side, candidate: Side, tolerance: float = DEFAULT_TOLERANCE) -> Judgement:
    if not 0 <= tolerance < 100:
        raise FleetError(f"--tolerance {tolerance:g}: give a percentage from 0 up to 100, such as 5.")
    old, new = ([_as_repeat(run) for run in side.runs if run.is_comparable] for side in (baseline, candidate))
    outcome = _without_suspects(_compare(old, new, tolerance), old, new, tolerance)
    if outcome.verdict == "pass" and (shared := {run.identity for run in old} & {run.identity for run in new}):
        doubt = f"{len(shared)} runs are on both sides, and a run proves nothing against itself: check the two sides"
        outcome = replace(outcome, verdict="inconclusive", reasons=[doubt])
    elif any(run.imported for run in old) and {run.sample for run in old} & {run.sample for run in new}:
        outcome.notes.insert(
            0, "some of the candidate's files have the same content as the baseline's: are they copies?"
        )

    for name, side in (("baseline", baseline), ("candidate", candidate)):
        outcome.notes += [f"{name}: {remark}" for remark in side.remarks]
        for run in side.runs:
            if run.status != "valid":
                treatment = "excluded" if not run.is_sound else "suspect"
                outcome.notes.append(f"{name}: {treatment}: {run.source}: {'; '.join(run.reasons)}")
    return outcome


def judge_pair(pair: Pair) -> Judgement:
    """The verdict that `compare` would give on two series of a report."""
    outcome = judge([pair], gaps=_load_gaps(pair))
    sides = pair.baseline.runs, pair.candidate.runs
    return _without_suspects(outcome, *sides, DEFAULT_TOLERANCE)


def _without_suspects(outcome: Judgement, old: Sequence[Run], new: Sequence[Run], tolerance: float) -> Judgement:
    """A verdict stands only if it holds both with the suspect runs and without them."""
    if outcome.verdict not in ("pass", "regressed") or all(run.status != "suspect" for run in (*old, *new)):
        return outcome
    sound_old, sound_new = ([_as_repeat(run) for run in side if run.status != "suspect"] for side in (old, new))
    if _compare(sound_old, sound_new, tolerance).verdict == outcome.verdict:
        return outcome
    doubt = f"the verdict would be {outcome.verdict}, but not without the suspect runs: measure those again"
    return replace(outcome, verdict="inconclusive", reasons=[doubt, *outcome.reasons])


def _as_repeat(run: Run) -> Run:
    """Other tools' files of one model, workload and load point are repeats, whatever their names and folders."""
    if not run.imported:
        return run
    workload = replace(run.workload, natural_stop=None, name=None)
    return replace(
        run, host=MeasuredHost(), model_name=run.model, family=run.model, precision=None, build=None, workload=workload
    )


def _compare(baseline: Sequence[Run], candidate: Sequence[Run], tolerance: float) -> Judgement:
    workloads = resolve_workloads([run for run in (*baseline, *candidate) if run.is_sound])
    old, new = (group_runs(side, workloads, split_by_metadata=False) for side in (baseline, candidate))
    if empty := [name for name, groups in (("baseline", old), ("candidate", new)) if not groups]:
        return Judgement("not_comparable", [f"the {name} has no usable serving run" for name in empty])

    pairs: list[Pair] = []
    gaps: list[str] = []
    notes: list[str] = []
    unmatched = {group.key: group for group in new}
    for group in old:
        if other := unmatched.pop(group.key, None):
            pairs += _pair_series(group, other, gaps, notes)
        elif not all(run.dropped for series in group.series for run in series.runs):
            nearest = min(new, key=lambda other: len(differing([group.description, other.description])))
            changes = "; ".join(describe_changes(group.description, nearest.description))
            gaps.append(f"{group.title}: the candidate has nothing like it. Its nearest differs in {changes}")
    notes += [f"{group.title}: only the candidate has it, so it was not judged" for group in unmatched.values()]
    for pair in pairs:
        gaps += _load_gaps(pair)
        notes += _notes(pair)
    if not pairs and not gaps:
        gaps.append(
            "the baseline has only runs that its study no longer asks for, and the candidate has none like them"
        )
    outcome = judge(pairs, tolerance, gaps)
    outcome.notes = notes
    return outcome


def _pair_series(old: Group, new: Group, gaps: list[str], notes: list[str]) -> list[Pair]:
    """A label is what is being compared if the sides share none of its values. All other labels must match."""
    sides = [_current(group, notes) for group in (old, new)]
    held = [
        label
        for label in _LABELS
        if {getattr(each.labels, label) for each in sides[0]} & {getattr(each.labels, label) for each in sides[1]}
    ]
    matches: dict[tuple[str, ...], tuple[list[Series], list[Series]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate(sides):
        for series in side:
            matches[tuple(getattr(series.labels, label) for label in held)][index].append(series)
    pairs = []
    for olds, news in matches.values():
        if len(olds) == len(news) == 1:
            pairs.append(Pair(old, olds[0], news[0]))
        else:
            listed = [", ".join(series.name for series in side) or "nothing" for side in (olds, news)]
            gaps.append(
                f"{old.title}: the baseline has {listed[0]} where the candidate has {listed[1]}. "
                "Select like with like, as in PATH:host=NAME,build=NAME"
            )
    return pairs


def _current(group: Group, notes: list[str]) -> list[Series]:
    current = [series for series in group.series if not series.labels.superseded]
    if len(current) < len(group.series):
        notes.append(f"{group.title}: runs with earlier settings were left out; select them with PATH:fingerprint=HASH")
    return current


def _load_gaps(pair: Pair) -> list[str]:
    gaps = []
    for load, point in pair.baseline.points.items():
        if load not in pair.candidate.points and not all(run.dropped for run in point.runs):
            others = ", ".join(f"{other} with {other.prompts or 'unknown'} prompts" for other in pair.candidate.points)
            wanted = f"{load} with {load.prompts or 'unknown'} prompts"
            gaps.append(f"{name_pair(pair)}: the candidate has no usable run at {wanted}; it has {others}")
    for load, runs in pair.candidate.failed.items():
        if load in pair.loads and len(runs) > len(pair.baseline.failed.get(load, ())):
            gaps.append(f"{name_pair(pair)}, {load}: the candidate lost requests in {len(runs)} runs: find out why")
    return gaps


def _notes(pair: Pair) -> list[str]:
    notes = []
    if pair.changes:
        more = f"; and {len(pair.changes) - _MAX_CHANGES} more" if len(pair.changes) > _MAX_CHANGES else ""
        notes.append(f"what differs: {'; '.join(pair.changes[:_MAX_CHANGES])}{more}")
    if gap := pair.quality:
        notes.append(f"quality, which is no part of the verdict: {'; '.join([gap.verdict, *gap.reasons])}")
    elif pair.changes_precision:
        notes.append("the precisions differ, and quality was not measured")
    if extra := [str(load) for load in pair.candidate.points if load not in pair.loads]:
        notes.append(f"only the candidate has {', '.join(extra)}, which was not judged")
    for name, series in (("baseline", pair.baseline), ("candidate", pair.candidate)):
        if mixed := [key for key in series.mixed_facts if not PER_RUN_KEY.search(key)]:
            notes.append(f"the {name}'s repeats differ among themselves in {', '.join(mixed[:_MAX_CHANGES])}")
    return [f"{name_pair(pair)}: {note}" for note in notes]
