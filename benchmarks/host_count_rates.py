"""How often a confirmed order of hosts is wrong or dear, against a simulated server of another form than our model."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.unit.counting.worlds import PATTERNS, rates_of, seeded_case

NOISES = (0.03, 0.12)


def one_case(case: tuple[int, str, float]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        orders = seeded_case(Path(folder), *case)
    print(case, orders, file=sys.stderr, flush=True)
    return orders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40, help="for each pattern of traffic and each noise")
    parser.add_argument(
        "--first", type=int, default=100, help="the first seed; the method was tuned on those below 100"
    )
    arguments = parser.parse_args()
    cases = list(product(range(arguments.first, arguments.first + arguments.seeds), PATTERNS, NOISES))
    with ProcessPoolExecutor() as pool:
        orders = dict(zip(cases, pool.map(one_case, cases), strict=True))
    rows = []
    for noise, pattern in product(NOISES, (*PATTERNS, "all")):
        chosen = [found for case, found in orders.items() if case[2] == noise and pattern in (case[1], "all")]
        rows.append({"noise": noise, "traffic": pattern, **rates_of(chosen)})
    print(tabulate(rows, headers="keys", floatfmt=".3f"))


if __name__ == "__main__":
    main()
