"""Which of a host's servers stay up side by side. Rivals are the servers of one model family."""

from collections.abc import Sequence

from vllm_fleet.common.group_by import group_by
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.plan.request_lengths import RequestLengths
from vllm_fleet.plan.sized_servers import FittedServer, SizedServers, shared_spare
from vllm_fleet.sizing.colocated_servers import memory_sum_problems
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.memory_headroom import Spare
from vllm_fleet.sizing.problems import host_problems, memory_now_problems
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers


def spare_of_rivals(study: Study, facts: HostFacts, lengths: RequestLengths) -> dict[str, Spare]:
    """Share the spare memory among rivals that take slices. Alone, each default cache would take half of it."""
    if not study.is_sliced or study.url:
        return {}
    host = host_from_facts(facts)
    servers = expand_servers(study.unfiltered())  # So that a filter changes no server.
    spares: dict[str, Spare] = {}
    for family in {study.family_of(server.model) for server in expand_servers(study)}:
        rivals = [(server, host) for server in servers if study.family_of(server.model) == family]
        shared = shared_spare(study, rivals, facts, lengths)
        if all(spare.bytes for spare in shared.values()):
            spares |= shared
    return spares


def teams_of(study: Study, sized: SizedServers, facts: HostFacts, ports: Sequence[int]) -> list[list[str]]:
    """Return the names of the rivals that fit together, for each family, and warn of those that were to take slices."""
    if not study.is_sliced and study.restart == "run":
        return []  # Each server makes one run, and stops.
    families = group_by(sized.fitted, lambda each: study.family_of(each.server.model))
    teams = []
    for rivals in families.values():
        if len(rivals) < 2:
            continue
        names = [each.server.name for each in rivals]
        obstacle = _obstacle(rivals, facts, ports)
        if obstacle is None:
            teams.append(names)
        elif study.is_sliced:
            sized.warn(
                f"{' and '.join(names)} cannot be up together, because {obstacle}. So each takes its slices in a row, "
                "and whole starts are paired, which needs more repeats on a noisy host."
            )
    return teams


def _obstacle(rivals: Sequence[FittedServer], facts: HostFacts, ports: Sequence[int]) -> str | None:
    layouts = {each.server.name: each.layout for each in rivals}
    if any(layout.unknowns for layout in layouts.values()):
        return "the memory that they need is unknown"
    if memory_sum_problems(host_from_facts(facts), layouts) or memory_now_problems(facts, *layouts.values()):
        return "they do not fit in memory"
    if host_problems(facts, disk_bytes_needed=0, ranks=sum(each.ranks for each in rivals), ports=[]):
        return "/dev/shm is too small"
    if len(rivals) > len(ports):
        return "too few ports are free"
    return None
