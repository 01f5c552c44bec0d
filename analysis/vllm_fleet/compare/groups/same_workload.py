"""Which runs did the same work. Our records say so; for other tools' files, the token counts do."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from vllm_fleet.common.group_by import group_by
from vllm_fleet.contract.metrics import INPUT_TOKENS, OUTPUT_TOKENS, Metric
from vllm_fleet.results.measurement import MeasuredWorkload, Run

# How far mean lengths may spread within one workload. Replies that stop by themselves vary more.
_SAME_LENGTH = 0.02
_SAME_NATURAL_LENGTH = 0.10
# Two sides whose token counts differ by more than this are not ranked or judged.
WORK_TOLERANCE = 0.05
# Each host learns a log's lengths for itself. This is within the margin that a lead over another host must clear.
LEARNT_TOLERANCE = 0.12


def resolve_workloads(runs: Sequence[Run]) -> dict[Run, MeasuredWorkload]:
    """Each run's workload. That of another tool's run gains the tool and the typical lengths of the runs like it."""
    resolved = {run: run.workload for run in runs}
    imported = [run for run in runs if run.imported]
    for declared_alike in group_by(imported, lambda run: (run.tool, run.family, run.workload)).values():
        for inputs, same_prompts in _by_length(declared_alike, INPUT_TOKENS, _SAME_LENGTH):
            declared = same_prompts[0].workload
            by_output: Iterable[tuple[str | None, list[Run]]] = [(None, same_prompts)]
            if not declared.natural_stop:
                by_output = _by_length(same_prompts, OUTPUT_TOKENS, _SAME_NATURAL_LENGTH)
            for outputs, same in by_output:
                inferred = {"tool": same[0].tool, "input_tokens": inputs, "output_tokens": outputs}
                parts = tuple((key, value) for key, value in inferred.items() if value)
                resolved |= dict.fromkeys(same, replace(declared, definition=parts + declared.definition))
    return resolved


def differing(descriptions: Iterable[Mapping[str, str]]) -> list[str]:
    """The keys on which the descriptions disagree, in their own order."""
    listed = list(descriptions)
    changed: set[str] = set()
    for each in listed[1:]:
        changed.update(key for key, _ in each.items() ^ listed[0].items())
    return [key for key in dict.fromkeys(chain(*listed)) if key in changed]


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [f"{key}: {_brief(old.get(key))} → {_brief(new.get(key))}" for key in differing([old, new])]


def _brief(value: str | None) -> str:
    if value is None:
        return "not recorded"
    return value[:12] if len(value) in (40, 64) and value.isalnum() else value


def _by_length(runs: list[Run], total: Metric, tolerance: float) -> Iterator[tuple[str | None, list[Run]]]:
    """Clusters of runs with about the same tokens a request, split at the widest gaps, each with its median."""
    by_length = group_by(runs, lambda run: run.per_request(total))
    if None in by_length:
        yield None, by_length[None]
    known = sorted(filter(None, by_length))
    pending = [known] if known else []
    while pending:
        lengths = pending.pop()
        fixed = all(length == int(length) for length in lengths)
        if lengths[-1] <= lengths[0] * (1 + (_SAME_LENGTH if fixed else tolerance)):
            typical = statistics.median(lengths)
            label = f"{typical:.0f}" if typical >= 100 else f"{typical:.3g}"
            yield label, [run for length in lengths for run in by_length[length]]
        else:
            gaps = [longer / shorter for shorter, longer in pairwise(lengths)]
            widest = gaps.index(max(gaps)) + 1
            pending += [lengths[widest:], lengths[:widest]]
