"""Cuts a study's points into slices: short runs, which rivals take in turns."""

from collections import defaultdict
from collections.abc import Callable

from vllm_fleet.contract.plan import PlannedPoint
from vllm_fleet.contract.run_record import LoadPoint
from vllm_fleet.contract.speed_estimates import Expected
from vllm_fleet.contract.starts import Step, step_of, team_of
from vllm_fleet.kinds.base import ClientKind, Kind
from vllm_fleet.speed.ranges import Span
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import MAX_RUNS, MOST_AUTO_SLICES, expand_servers

_LEAST_PROMPTS = 4
_LEAST_SLICES = 2
SECONDS_BETWEEN_TURNS = 2
_TURNS_OVER_STARTS = 2


def takes_slices(study: Study, kind: Kind) -> bool:
    """Without a salt, a second slice would find the first in the prefix cache."""
    return study.is_sliced and isinstance(kind, ClientKind) and kind.sends_salt


def slice_of(load: LoadPoint) -> LoadPoint:
    """The least of a load that is still that load. A burst is its size, and a queue at a rate needs its time."""
    if load["shape"] != "concurrency":
        return load
    return {**load, "prompts": min(load["prompts"], max(_LEAST_PROMPTS, 2 * int(load["value"])))}


def in_slices(
    study: Study,
    points: list[PlannedPoint],
    together: list[list[str]],
    estimate: Callable[[list[PlannedPoint]], Expected],
) -> list[PlannedPoint]:
    """Return the points, with each that is a slice as often as its server takes a turn."""
    counts = _auto_counts(study, points, estimate(points)) if study.slices == "auto" else {}
    listed = []
    for point in points:
        if "slice" not in point:
            listed.append(point)
            continue
        count = study.slices if isinstance(study.slices, int) else counts[point["server"], step_of(point)]
        has_rivals_up = len(team_of(together, point["server"])) > 1
        for number in range(1, count + 1):
            listed.append({**point, "slice": {**point["slice"], "number": number, "together": has_rivals_up}})
    return listed


def _auto_counts(study: Study, points: list[PlannedPoint], expected: Expected) -> dict[tuple[str, Step], int]:
    """The slices of each server at each step, by the plan's estimates. Rivals get the same number."""
    turns: dict[tuple[str, Step | None], list[float]] = defaultdict(list)
    starts: dict[tuple[str, Step | None], dict[str, float]] = defaultdict(dict)
    families = {server.name: study.family_of(server.model) for server in expand_servers(study)}
    keys = {}
    for point, run in zip(points, expected["runs"], strict=True):
        if "slice" not in point:
            continue
        server = point["server"]
        key = (families[server], step_of(point) if study.restart == "run" else None)
        keys[server, step_of(point)] = key
        load = point["load"]
        arrivals = load["prompts"] / load["value"] if load["shape"] == "rate" else 0
        turns[key].append(max(Span(*run["work"]).likely, arrivals))
        starts[key][server] = Span(*expected["servers"][server]["start"]).likely
    most = max(MAX_RUNS // (study.repeats * max(len(points), 1)), 1)
    return {place: min(slices_for(list(starts[key].values()), turns[key]), most) for place, key in keys.items()}


def slices_for(start_seconds: list[float], turn_seconds: list[float]) -> int:
    """As many slices as last about twice as long as their starts.

    More would say ever less about one start, and fewer would spend the host's time on starts.
    """
    one_each = sum(turn_seconds) + SECONDS_BETWEEN_TURNS * len(turn_seconds)
    return min(max(round(_TURNS_OVER_STARTS * sum(start_seconds) / one_each), _LEAST_SLICES), MOST_AUTO_SLICES)
