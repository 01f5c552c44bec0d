"""Tells apart the models that go by one name. A name is a label: a model is known by its id and revision."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from vllm_fleet.common.group_by import group_by
from vllm_fleet.common.local_model_revision import is_same_revision
from vllm_fleet.results.importers.from_names import without_precision
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.run_times import started_at

# A folder's hash or a commit. Any other revision, such as `v1`, is a label that two models may share.
_HASH = re.compile(r"local-[0-9a-f-]{16,}|[0-9a-f]{40}")


@dataclass(frozen=True)
class Checkpoint:
    """The weights that a run's server loaded, under the user's name for them."""

    name: str | None
    id: str
    revision: str | None
    precision: str | None
    is_made_on_the_host: bool  # Then the id and the revision are those of its source.

    @classmethod
    def of(cls, run: Run) -> "Checkpoint":
        revision = run.facts.get("model revision")
        return cls(run.model_name, run.model or "unknown model", revision, run.precision, bool(run.quantized))

    def __str__(self) -> str:
        if not self.revision:
            return self.id
        return f"{self.id}@{self.revision.removeprefix('local-')[:8]}"

    def has_weights_of(self, other: "Checkpoint") -> bool:
        """Whether both are one checkpoint, as surely as a verdict needs.

        The folder may have been moved, but not renamed, because a run of format 1 hashed only the ends of its files.
        """
        if self.revision and other.revision:
            return is_same_revision(self.revision, other.revision) and self._base_name == other._base_name
        return self.id == other.id

    def is_model_of(self, other: "Checkpoint") -> bool:
        """Whether both are one checkpoint, or by their ids one model at two precisions."""
        if self.revision and _HASH.fullmatch(self.revision) and is_same_revision(self.revision, other.revision or ""):
            return True
        if self.is_made_on_the_host or other.is_made_on_the_host:
            return self.has_weights_of(other)
        if self.precision and other.precision and self.precision != other.precision:
            return self._base_name == other._base_name
        return self.has_weights_of(other)

    def clashes_with(self, other: "Checkpoint") -> bool:
        """Whether they are two models under one name. Two names in one family are the user's wish to compare them."""
        return self.name == other.name and not self.is_model_of(other)

    @property
    def _base_name(self) -> str:
        return without_precision(self.id).lower()


def tell_models_apart(runs: Iterable[Run]) -> dict[Run, str]:
    """Which model each run had, for the runs of those families in which one name stands for several."""
    ours = [run for run in runs if not run.imported]  # Other tools' runs have no name but their id.
    model_of_run = {}
    for family in group_by(sorted(ours, key=started_at, reverse=True), lambda run: run.family).values():
        runs_of = group_by(family, Checkpoint.of)
        models = _split_family(list(runs_of))
        if len(models) == 1:
            continue
        for model in models:
            for checkpoint in model:
                for run in runs_of[checkpoint]:
                    model_of_run[run] = str(model[0])
    return model_of_run


def _split_family(newest_first: Sequence[Checkpoint]) -> list[list[Checkpoint]]:
    """Splits a family's checkpoints so that none clashes with another in its part."""
    ambiguous = set()
    for one, other in combinations(newest_first, 2):
        if one.clashes_with(other):
            ambiguous.add(one.name)
    models: list[list[Checkpoint]] = []
    # The ambiguous names found the parts. Each other checkpoint joins its own model, or else the newest.
    for checkpoint in sorted(newest_first, key=lambda each: each.name not in ambiguous):
        allowed = [model for model in models if not any(map(checkpoint.clashes_with, model))]
        own = [model for model in allowed if any(map(checkpoint.is_model_of, model))]
        if own:
            own[0].append(checkpoint)
        elif allowed:
            allowed[0].append(checkpoint)
        else:
            models.append([checkpoint])
    return models
