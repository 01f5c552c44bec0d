"""Finds the hosts that cannot be compared, because they do no work in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def sets_apart(hosts_by_work: Iterable[set[str]]) -> list[list[str]]:
    """Return the sets of hosts that no shared work links, or nothing if all are linked."""
    linked: list[set[str]] = []
    for hosts in hosts_by_work:
        joined = hosts.union(*(each for each in linked if each & hosts))
        linked = [each for each in linked if not each & hosts] + [joined]
    return sorted(map(sorted, linked)) if len(linked) > 1 else []


def no_shared_work(sets: Sequence[Sequence[str]]) -> str:
    named = [hosts[0] + (f" and {len(hosts) - 1} like it" if len(hosts) > 1 else "") for hosts in sets]
    return (
        f"these hosts share no model and workload, so nothing says which of them is better: {'; '.join(named[:6])}. "
        "To compare them, give them one study, such as `fleet_preset: cross-host`."
    )
