"""Which of a group's servers are one choice, measured on several machines of one type."""

from collections.abc import Sequence

from vllm_fleet.compare.slo.capacity import Capacity

_MOST_APART = 1.3  # Beyond this, two machines differ in something that their records do not show.


def instances_of_types(servers: Sequence[Capacity]) -> dict[Capacity, list[Capacity]]:
    """Return each server's instances, itself among them, with the fastest first.

    If all are of one type, the question must be which machine is best, and each stands alone.
    """
    types: list[list[Capacity]] = []
    for server in sorted(servers, key=lambda each: each.best_speed, reverse=True):
        for instances in types:
            if _is_instance_of(server, instances[0]):
                instances.append(server)
                break
        else:
            types.append([server])
    if len(types) == 1:
        return {server: [server] for server in servers}
    return {server: instances for instances in types for server in instances}


def _is_instance_of(server: Capacity, fastest: Capacity) -> bool:
    ours, theirs = server.series.example.host, fastest.series.example.host
    if not (ours.cpu and ours.physical_cores and theirs.cpu and theirs.physical_cores and ours.is_like(theirs)):
        return False
    if server.series.labels._replace(host="") != fastest.series.labels._replace(host=""):
        return False
    return server.price == fastest.price and fastest.best_speed <= _MOST_APART * server.best_speed
