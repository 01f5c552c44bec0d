"""Sorts runs into series and groups, for reports and verdicts alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.groups.label_repeats import DEFAULT_VARIANT, NAMING_LABELS, Labels, label_runs
from vllm_fleet.compare.groups.model_revisions import tell_models_apart
from vllm_fleet.compare.groups.same_workload import differing, resolve_workloads
from vllm_fleet.compare.groups.series import Group, Point, Series, natural_order
from vllm_fleet.contract.metrics import INPUT_TOKENS
from vllm_fleet.results.measurement import MeasuredWorkload, Run
from vllm_fleet.results.run_times import started_at

_FAILED_RUN_LENGTH_TOLERANCE = 0.25


@dataclass(frozen=True)
class GroupedRuns:
    groups: list[Group]
    ungrouped: list[Run]  # Invalid runs of a server that has no sound one under that workload.
    labels: Mapping[Run, Labels]


def group_sides(*sides: Sequence[Run]) -> list[GroupedRuns]:
    """Groups each side's runs by themselves, with the same names for the same models, workloads and settings."""
    served = []
    for runs in sides:
        served.append([run for run in runs if run.is_comparable and not (run.set_aside or run.replay)])
    sound = [run for run in chain(*served) if run.is_sound]
    workloads = resolve_workloads(sound)
    checkpoints = tell_models_apart(sound)
    grouped = []
    for side, labels in zip(served, label_runs(served, workloads), strict=True):
        grouped.append(_group_side(side, workloads, checkpoints, labels))
    return grouped


def group_runs(runs: Sequence[Run]) -> list[Group]:
    return group_sides(runs)[0].groups


def replaced_workloads(groups: Sequence[Group]) -> set[Group]:
    """The groups whose study has since measured other requests under their workload's name, such as a newer log."""
    replaced = set()
    ours = [group for group in groups if group.series[0].example.study]
    for named in group_by(
        ours, lambda group: (group.series[0].example.study, group.model, group.workload.name)
    ).values():
        if len({group.workload for group in named}) > 1:
            runs = [run for group in named for series in group.series for run in series.runs]
            latest = max(runs, key=started_at)
            still_planned = {run.workload for run in runs if not run.dropped} or {latest.workload}
            replaced |= {group for group in named if group.workload not in still_planned}
    return replaced


def family_of(run: Run) -> str:
    return run.family or "unknown model"


def _group_side(
    runs: Sequence[Run],
    workloads: Mapping[Run, MeasuredWorkload],
    checkpoints: Mapping[Run, str],
    labels: Mapping[Run, Labels],
) -> GroupedRuns:
    sound = sorted((run for run in runs if run.is_sound), key=lambda run: run.load.order)
    by_work = group_by(sound, lambda run: (family_of(run), workloads[run], run.load.pattern, checkpoints.get(run, "")))
    groups = []
    for key, same_work in by_work.items():
        group = Group(*key)
        for names, own in group_by(same_work, lambda run: labels[run]).items():
            by_load = group_by(own, lambda run: run.load)
            group.series.append(Series(names, {load: Point(load, repeats) for load, repeats in by_load.items()}))
        group.series.sort(key=lambda series: natural_order(*map(str, series.labels)))
        _name_series(group)
        groups.append(group)
    ungrouped = _attach_invalid_runs([run for run in runs if not run.is_sound], labels, groups)
    return GroupedRuns(_with_titles(groups), ungrouped, labels)


def _attach_invalid_runs(runs: Sequence[Run], labels: Mapping[Run, Labels], groups: Sequence[Group]) -> list[Run]:
    """Adds each invalid run to the series that it may belong to, and returns those that belong to none."""

    def declared(run: Run) -> tuple[object, ...]:
        return labels[run], run.workload, run.load.pattern

    alike = group_by(chain(*(group.series for group in groups)), lambda series: declared(series.example))
    ungrouped = []
    for run in runs:
        homes = [series for series in alike.get(declared(run), []) if _may_belong(run, series)]
        for series in homes:
            series.invalid.setdefault(run.load, []).append(run)
        if not homes:
            ungrouped.append(run)
    return ungrouped


def _may_belong(run: Run, series: Series) -> bool:
    """Whether a failed run's prompts are roughly the series'. Its token counts are only those of its survivors."""
    ours = run.per_request(INPUT_TOKENS)
    theirs = series.example.per_request(INPUT_TOKENS)
    return not (run.imported and ours and theirs and abs(ours / theirs - 1) > _FAILED_RUN_LENGTH_TOLERANCE)


def _name_series(group: Group) -> None:
    """Names each series by the labels that vary within the group."""
    varying = differing(series.labels._asdict() for series in group.series)
    shown = [label for label in NAMING_LABELS if label in varying] or ["host"]
    checkpoints = {(series.labels.model, series.labels.precision) for series in group.series}
    precisions = {series.labels.precision for series in group.series}
    if "model" in shown and "precision" in shown and len(precisions) == len(checkpoints):
        shown.remove("model")  # The precision alone tells them apart.
    for series in group.series:
        parts = [getattr(series.labels, label) for label in shown]
        series.name = " / ".join(filter(None, parts)) or DEFAULT_VARIANT


def _with_titles(groups: Iterable[Group]) -> list[Group]:
    """The groups, sorted and each given a title of its own."""
    by_title = group_by(sorted(groups, key=lambda group: natural_order(*group.description.values())), _title)
    for title, same in by_title.items():
        for number, group in enumerate(same, 1):
            group.title = f"{title} ({number})" if len(same) > 1 else title
    return list(chain(*by_title.values()))


def _title(group: Group) -> str:
    definition = dict(group.workload.definition)
    lengths = []
    for key, word in (("input_tokens", "in"), ("output_tokens", "out")):
        if key in definition:
            lengths.append(f"{definition[key]} {word}")
    shape = "" if group.pattern == "concurrency" else group.pattern
    return ", ".join(filter(None, [group.model, group.workload.name or " ".join(lengths), shape]))
