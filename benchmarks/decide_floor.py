"""How often even an ideal chooser is over 10% too dear in the cases of decide_rates.py, by the noise of starts alone.

It knows the noise and each server's true costs, and errs only in their speed, by the mean of so many starts of each.
"""

import math
import random
import statistics
import sys
import tempfile
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.unit.decide.simulated_hosts import seeded_hosts

NOISE = 0.12
SEEDS = range(200, 260)
STARTS = (15, 40)  # `decide` has up to 12, and 3 replays.
DRAWS = 6
DEAREST = 60  # An hour. Every case has a cheaper order.


class Case:
    def __init__(self, folder: Path, seed: int) -> None:
        self.hosts = seeded_hosts(folder, seed, NOISE)
        self.prices = {each.name: each.price for each in self.hosts.candidates}
        self._tried: dict[str, list[tuple[int, float, bool]]] = {name: [] for name in self.prices}

    def is_safe(self, name: str, count: int, error: float) -> bool:
        """Whether so many hosts hold in 95% of their starts, if the log of the server's slowness is off by `error`."""
        slowness = error + 1.645 * NOISE / math.sqrt(count)
        for tried, slowed, held in self._tried[name]:
            if (held and tried <= count and slowed >= slowness) or (not held and tried >= count and slowed <= slowness):
                return held
        hardware = self.hosts.servers[name].hardware.slowed(math.exp(slowness))
        held = bool(self.hosts.world.holds(hardware, count, "least connections"))
        self._tried[name].append((count, slowness, held))
        return held

    def fewest(self, name: str, error: float, below: float) -> int | None:
        most = math.ceil(round(below / self.prices[name], 9)) - 1
        if most < 1 or not self.is_safe(name, most, error):
            return None
        return 1 + bisect_left(range(1, most), True, key=lambda count: self.is_safe(name, count, error))

    def cheapest(self, errors: dict[str, float], below: float) -> tuple[str, float]:
        best, cost = "", below
        for name in sorted(self.prices, key=lambda name: ("small" not in name, "w8a8" not in name)):
            if count := self.fewest(name, errors[name], cost):
                best, cost = name, count * self.prices[name]
        return best, cost


def shares_dear(seed: int) -> list[float]:
    chance = random.Random(seed)
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        case = Case(Path(folder), seed)
        _, best = case.cheapest(dict.fromkeys(case.prices, 0.0), DEAREST)
        for starts in STARTS:
            dear = 0
            for _ in range(DRAWS):
                errors = {name: chance.gauss(0, NOISE / math.sqrt(starts)) for name in case.prices}
                chosen, _ = case.cheapest(errors, 2.2 * best)
                dear += not (chosen and case.fewest(chosen, 0, 1.1 * best))
            shares.append(dear / DRAWS)
    return shares


def main() -> None:
    with ProcessPoolExecutor() as pool:
        by_seed = list(pool.map(shares_dear, SEEDS))
    for starts, shares in zip(STARTS, zip(*by_seed, strict=True), strict=True):
        print(f"With {starts} starts of every candidate, {statistics.fmean(shares):.1%} of its choices are dear.")


if __name__ == "__main__":
    main()
