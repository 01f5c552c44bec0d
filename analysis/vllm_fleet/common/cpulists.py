"""The kernel's list syntax for CPUs and NUMA nodes, such as 0-3,8."""

import re
from collections.abc import Iterable
from itertools import groupby

_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


def parse_cpu_list(text: str) -> list[int]:
    """Return the sorted ids; raise ValueError on anything but N and A-B joined by commas."""
    ids: set[int] = set()
    for part in text.split(",") if text.strip() else []:
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"{part!r} is not a CPU number or a rising range such as 0-31")
        ids.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(ids)


def format_cpu_list(ids: Iterable[int]) -> str:
    ranges = []
    for _, group in groupby(enumerate(sorted(set(ids))), key=lambda pair: pair[1] - pair[0]):
        run = [cpu for _, cpu in group]
        ranges.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(ranges)
