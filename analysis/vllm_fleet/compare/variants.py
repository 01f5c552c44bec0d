"""Names each run's server so that two runs get the same names only if they are repeats."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vllm_fleet.compare.like_work import differing
from vllm_fleet.results.measurement import MeasuredWorkload, Run
from vllm_fleet.results.selection import short_fingerprint

DEFAULT_VARIANT = "default"
# Metadata that changes from one repeat to the next, and so is no setting.
PER_RUN_KEY = re.compile(r"(^|[_-])(seed|date|time|timestamp|run|rep|repeat|trial|iteration|id|uuid|pid)($|[_-])")


class Labels(NamedTuple):
    host: str
    model: str
    precision: str
    build: str
    variant: str
    superseded: bool = False  # Its settings or hardware were changed afterwards, under the same names.


def label_runs(
    runs: Sequence[Run], workloads: Mapping[Run, MeasuredWorkload], split_by_metadata: bool
) -> dict[Run, Labels]:
    ours = _label_ours([run for run in runs if not run.imported])
    imported = [run for run in runs if run.imported]
    return ours | (
        _label_imported(imported, workloads) if split_by_metadata else {run: _labels(run) for run in imported}
    )


def _labels(run: Run) -> Labels:
    return Labels(
        run.host.name or "unknown host",
        run.model_name or "unknown model",
        run.precision or "",
        run.build or "",
        run.variant or DEFAULT_VARIANT,
    )


def _label_ours(runs: Sequence[Run]) -> dict[Run, Labels]:
    versions: dict[Labels, dict[tuple[object, ...], list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        hardware = (run.host.cpu, run.host.physical_cores, run.host.logical_cpus)
        versions[_labels(run)][run.fingerprint, run.model, hardware].append(run)
    labelled: dict[Run, Labels] = {}
    for labels, by_version in versions.items():
        current, *earlier = sorted(
            by_version.values(),
            key=lambda same: max((not run.dropped, run.started or "") for run in same),
            reverse=True,
        )
        labelled |= dict.fromkeys(current, labels)
        marks = [short_fingerprint(same[0]) for same in earlier]
        for number, (same, mark) in enumerate(zip(earlier, marks, strict=True), 1):
            variant = f"{labels.variant} (earlier {mark if mark and marks.count(mark) == 1 else number})"
            labelled |= dict.fromkeys(same, labels._replace(variant=variant, superseded=True))
    return labelled


def _label_imported(runs: Sequence[Run], workloads: Mapping[Run, MeasuredWorkload]) -> dict[Run, Labels]:
    """Metadata is a setting if it tells apart files that would otherwise be repeats."""
    same_name: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        same_name[run.host.name, run.model_name].append(run)
    labelled = {}
    for neighbours in same_name.values():
        points: dict[tuple[object, ...], list[Mapping[str, str]]] = defaultdict(list)
        for run in neighbours:
            if run.is_sound:
                points[run.model, _labels(run), workloads[run], run.load].append(run.facts)
        keys = sorted({key for facts in points.values() for key in differing(facts) if not PER_RUN_KEY.search(key)})
        keys = _fewest(keys, neighbours)
        several_ids = len({run.model for run in neighbours}) > 1
        for run in neighbours:
            labels = _labels(run)
            variant = ", ".join(f"{key}={run.facts[key]}" for key in keys if key in run.facts)
            model = run.model if several_ids and run.model else labels.model
            labelled[run] = labels._replace(model=model, variant=variant or DEFAULT_VARIANT)
    return labelled


def _fewest(keys: list[str], runs: Sequence[Run]) -> list[str]:
    """The one key with the shortest values, if it says as much as all of them."""
    combinations = {tuple(run.facts.get(key, "") for key in keys) for run in runs}
    enough = [
        (len(key) + max(map(len, values)), key)
        for key, values in zip(keys, zip(*combinations, strict=True), strict=True)
        if len(set(values)) == len(combinations)
    ]
    return [min(enough)[1]] if enough else keys
