"""Which of a group's servers are one choice, measured on several machines of one type."""

from collections.abc import Sequence

from vllm_fleet.compare.slo.capacity import Capacity

_MOST_APART = 1.3  # Beyond this, two machines differ in something that their records do not show.


def instances_of_types(servers: Sequence[Capacity]) -> dict[Capacity, list[Capacity]]:
    """Return the instances of each server that has a best load, itself among them, with the fastest first."""
    types: list[list[Capacity]] = []
    for server in sorted((each for each in servers if each.point), key=lambda each: each.best_speed, reverse=True):
        for instances in types:
            if look_alike(server, instances[0]) and instances[0].best_speed <= _MOST_APART * server.best_speed:
                instances.append(server)
                break
        else:
            types.append([server])
    return {server: instances for instances in types for server in instances}


def look_alike(one: Capacity, other: Capacity) -> bool:
    """Whether they have the same hardware, price and names, but for the host's."""
    ours, theirs = one.series.example.host, other.series.example.host
    if not (ours.cpu and ours.physical_cores and theirs.cpu and theirs.physical_cores and ours.is_like(theirs)):
        return False
    return one.price == other.price and one.series.labels._replace(host="") == other.series.labels._replace(host="")
