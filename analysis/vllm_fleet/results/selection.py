"""Choosing runs by their labels, as in build=0.31.0,host=arm1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.values import printable
from vllm_fleet.results.measurement import Run

_LABELS: dict[str, Callable[[Run], tuple[str | None, ...]]] = {
    "host": lambda run: (run.host.name,),
    "build": lambda run: (run.build, run.facts.get("vLLM")),
    "model": lambda run: (run.model_name, run.model),
    "precision": lambda run: (run.precision,),
    "dtype": lambda run: (run.dtype,),
    "variant": lambda run: (run.variant,),
    "workload": lambda run: (run.workload.name,),
    "study": lambda run: (run.study,),
    "fingerprint": lambda run: (short_fingerprint(run), run.fingerprint),
}


def short_fingerprint(run: Run) -> str | None:
    return run.fingerprint[:8] if run.fingerprint else None


@dataclass(frozen=True)
class Term:
    key: str | None  # None matches the value under any label.
    value: str

    def values_of(self, run: Run) -> list[str]:
        if self.key is None:
            found = [value for read in _LABELS.values() for value in read(run)]
        else:
            found = list(_LABELS[self.key](run)) if self.key in _LABELS else []
            found.append(run.facts.get(self.key))
        return [value for value in found if value]

    def matches(self, run: Run) -> bool:
        return self.value in self.values_of(run)


def parse_selection(selection: str, runs: Sequence[Run]) -> list[Term]:
    """A term that matches none of the runs is an error that lists what would."""
    terms = []
    for part in selection.split(","):
        key, equals, value = (word.strip() for word in part.partition("="))
        term = Term(key, value) if equals else Term(None, key)
        if not any(term.matches(run) for run in runs):
            choices = sorted({value for run in runs for value in term.values_of(run)[:2]})
            remedy = f"Choose from: {', '.join(choices[:20])}" if choices else f"Select by {', '.join(_LABELS)}"
            raise FleetError(printable(f"no run matches {part.strip()!r}. {remedy}."))
        terms.append(term)
    return terms


def select(runs: Sequence[Run], selection: str) -> list[Run]:
    terms = parse_selection(selection, runs)
    chosen = [run for run in runs if all(term.matches(run) for term in terms)]
    if not chosen:
        raise FleetError(f"no run matches all of {selection!r}. See what there is with `vllm-fleet runs`.")
    return chosen
