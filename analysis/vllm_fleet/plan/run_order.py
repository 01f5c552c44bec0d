"""The order of a study's runs. What is compared takes turns, and models are read from disk as seldom as that allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from vllm_fleet.common.group_by import group_by
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.plan import PlannedPoint, Restart
from vllm_fleet.contract.starts import Step, step_of, team_of
from vllm_fleet.plan.page_cache import weights_fit_in_page_cache
from vllm_fleet.plan.sized_servers import SizedServers
from vllm_fleet.study.schema import Study


@dataclass(frozen=True)
class Block:
    """Servers that take turns, and finish all their runs before the next block begins."""

    servers: list[str]
    back_and_forth: bool = False  # Each load begins with the server that ended the last one.


def blocks_of(study: Study, sized: SizedServers, facts: HostFacts) -> list[Block]:
    """Return one block of all servers, or one for each family if taking turns would read weights from disk."""
    if sized.at_url or (study.repeats > 1 and weights_fit_in_page_cache(sized.fitted, facts)):
        return [Block([server.name for server in sized.servers])]
    families = group_by(sized.fitted, lambda each: study.family_of(each.server.model))
    blocks = []
    for members in families.values():
        models = list(dict.fromkeys(each.server.model for each in members))
        names = [each.server.name for model in models for each in members if each.server.model == model]
        blocks.append(Block(names, back_and_forth=len(models) > 1 and not weights_fit_in_page_cache(members, facts)))
    return blocks


def run_order(
    points: list[PlannedPoint], repeats: int, restart: Restart, blocks: Sequence[Block], together: list[list[str]]
) -> list[list[int]]:
    """Return [point, repeat] pairs. Servers take turns, in reverse on even repeats (ABBA), to cancel out drift."""
    order = []
    for block in blocks:
        teams = []
        for name in block.servers:
            if (team := team_of(together, name)) not in teams:
                teams.append(team)
        for repeat in range(1, repeats + 1):
            last_server = None  # Or at each load the same server would lead in every repeat.
            by_team = [_steps_of(team, points, repeat) for team in (teams if repeat % 2 else teams[::-1])]
            for group in by_team if restart == "repeat" else zip_longest(*by_team):
                steps = [step for step in group if step is not None]
                if not steps:
                    continue
                if block.back_and_forth and restart == "run" and points[steps[-1][-1]]["server"] == last_server:
                    steps.reverse()
                order += [[index, repeat] for step in steps for index in step]
                last_server = points[steps[-1][-1]]["server"]
    return order


def _steps_of(team: list[str], points: list[PlannedPoint], repeat: int) -> list[list[int]]:
    """For each workload and load, the points of servers that are up together, in the order of their turns."""

    def turn(index: int) -> tuple[int, int]:
        point = points[index]
        number = point["slice"]["number"] if "slice" in point else 1
        place = team.index(point["server"])
        return number, -place if (repeat + number) % 2 else place

    steps: dict[Step, list[int]] = {}
    for index, point in enumerate(points):
        # Quality does not vary, so it is scored once.
        if point["server"] in team and (repeat == 1 or point.get("text") is None):
            steps.setdefault(step_of(point), []).append(index)
    return [sorted(indexes, key=turn) for indexes in steps.values()]
