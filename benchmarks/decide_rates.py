"""How often `decide` recommends, how often it is wrong, and its host hours beside a full grid's, on simulated hosts."""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.unit.decide.simulated_hosts import GRID_REPEATS, Outcome, grid_of, outcome_of, seeded_hosts

NOISES = (0.03, 0.12)
CANDIDATES = 16
Grid = dict[int, tuple[float, bool]]


def one_case(seed: int, noise: float, with_grid: bool) -> tuple[Outcome, Grid | None]:
    with tempfile.TemporaryDirectory() as folder:
        outcome = outcome_of(seeded_hosts(Path(folder), seed, noise))
        grid = grid_of(seeded_hosts(Path(folder), seed, noise)) if with_grid else None
    print(seed, noise, outcome, grid, file=sys.stderr, flush=True)
    return outcome, grid


def rates(outcomes: list[Outcome]) -> dict[str, float]:
    decided = [each for each in outcomes if each.decided]
    return {
        "cases": len(outcomes),
        "recommends": len(decided) / len(outcomes),
        "misses": statistics.fmean(each.misses for each in decided),
        "or is dear": statistics.fmean(each.misses or each.is_dear for each in decided),
        "at mean speeds": statistics.fmean(each.misses or each.is_dear_at_mean_speeds for each in decided),
        "as ordered": statistics.fmean(each.misses or each.order_is_dear for each in decided),
        "median minutes": statistics.median(each.minutes for each in outcomes),
    }


def beside_the_grid(cases: list[tuple[Outcome, Grid]]) -> dict[str, float]:
    """The grid has the fewest repeats that settle the choice in 90% of the cases, and pays for no idle host.

    In the full grid, each candidate is then tuned and replayed as the winner was. In the lean one, only the winner is.
    """
    repeats = next(each for each in GRID_REPEATS if statistics.fmean(grid[each][1] for _, grid in cases) >= 0.9)
    ours = statistics.fmean(outcome.host_hours for outcome, _ in cases)
    starts = statistics.fmean(grid[repeats][0] for _, grid in cases)
    finishing = statistics.fmean(outcome.finishing_hours for outcome, _ in cases)
    return {
        "host hours": ours,
        "grid's repeats": repeats,
        "of the full grid": ours / (starts + CANDIDATES * finishing),
        "of the lean grid": ours / (starts + finishing),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60, help="for each noise")
    parser.add_argument("--grids", type=int, default=12, help="how many of those also get a full grid, which is slow")
    parser.add_argument("--first", type=int, default=200, help="the first seed; the rules were set on those below 200")
    arguments = parser.parse_args()
    cases = list(product(range(arguments.first, arguments.first + arguments.seeds), NOISES))
    with ProcessPoolExecutor() as pool:
        futures = [pool.submit(one_case, *case, case[0] < arguments.first + arguments.grids) for case in cases]
    rows = []
    for noise in NOISES:
        own = [future.result() for case, future in zip(cases, futures, strict=True) if case[1] == noise]
        with_grids = [(outcome, grid) for outcome, grid in own if grid]
        row = {"noise": noise, **rates([outcome for outcome, _ in own])}
        rows.append(row | beside_the_grid(with_grids) if with_grids else row)
    print(tabulate(rows, headers="keys", floatfmt=".3f"))


if __name__ == "__main__":
    main()
