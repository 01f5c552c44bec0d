"""Alpha spending: the interim looks of an upgrade check share one 2.5% chance of error, as each is a chance to err."""

from collections.abc import Iterable

from vllm_fleet.compare.confidence_intervals import ALPHA
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.results.native.upgrade_runs import is_of_upgrade_check

# Repeats a side, and that look's level. Looks share their runs, so the levels add up to more than the chance that any
# errs, which a test holds to 2.5%. They do not depend on the budget, so a check can go on with a larger one.
PLANNED_LOOKS = {
    3: 0.002,
    4: 0.002,
    6: 0.005,
    9: 0.006,
    14: 0.005,
    20: 0.006,
    30: 0.002,
    45: 0.001,
    70: 0.001,
    100: 0.001,
}
SPARE_LOOK = 0.002  # For a budget that ends between two of those.


def alpha_at(repeats: int) -> float:
    return PLANNED_LOOKS.get(repeats, SPARE_LOOK)


def alpha_for(pairs: Iterable[Pair]) -> float:
    """The alpha of the last look, if the runs are an upgrade check's, which stopped when it liked what it saw."""
    alpha = ALPHA
    for pair in pairs:
        runs = pair.baseline.all_runs + pair.candidate.all_runs
        if all(is_of_upgrade_check(run) for run in runs):
            alpha = min(alpha, alpha_at(max(run.repeat or 0 for run in runs)))
    return alpha
