"""A study's hours and cost on one host, as ranges."""

import math
from collections.abc import Sequence

from vllm_fleet.contract.plan import Missing, SizedStudy
from vllm_fleet.contract.run_record import Record
from vllm_fleet.contract.speed_estimates import Budget, Interval
from vllm_fleet.speed.durations import Forecast
from vllm_fleet.speed.ranges import Span
from vllm_fleet.study.schema import Study

_SECONDS_A_GB = Span(2, 40)  # From 500 MB/s down to 25.
_PLAYBOOK = Span(5, 90)
_INSTALLING_A_BUILD = Span(20, 300)
_ASKING_A_BUILD = Span(3, 60)
_BUILDING_A_SUBSET = Span(0, 60)

NO_BUDGET: Budget = {"hours": None, "hours_by_part": None, "cost": None, "currency": None, "estimate_notes": []}


def budget_of(study: Study, plan: SizedStudy, missing: Missing, earlier: Sequence[Record], basis: str) -> Budget:
    """Estimate the whole study, with any runs that are done. `basis` says where the bandwidth is from."""
    assert plan["expected"], "only a migrated plan lacks it"
    forecast = Forecast(plan, plan["expected"], earlier)
    longest = forecast.of(plan["order"])
    shortest = forecast.of(_lowest_loads(plan)) if plan["clear_misses"] else longest
    if longest is None or shortest is None:
        return {**NO_BUDGET, "estimate_notes": [_why_unknown(plan)]}
    downloads = _downloads(plan, missing)
    starts = Span(shortest.starts.low, longest.starts.high)
    runs = Span(shortest.runs.low, longest.runs.high)
    whole = downloads + starts + runs
    notes = [basis]
    if count := forecast.earlier_runs:
        notes.append(f"{count} earlier run(s) of these servers on this type of host narrow it.")
    if plan["skipped"]:
        notes.append(f"It leaves out {len(plan['skipped'])} skipped server(s).")
    for order in missing["checkpoints"]:
        least, most = (math.ceil(seconds / 60) for seconds in order["seconds"])
        notes.append(f"Its installs include {least} to {most} min to quantize {order['name']}.")
    if not study.price_per_hour:
        notes.append("Set fleet_price_per_hour for the cost.")
    return {
        "hours": _hours(whole),
        "hours_by_part": {"downloads": _hours(downloads), "starts": _hours(starts), "runs": _hours(runs)},
        "cost": _hours(whole * study.price_per_hour) if study.price_per_hour else None,
        "currency": study.currency,
        "estimate_notes": notes,
    }


def _downloads(plan: SizedStudy, missing: Missing) -> Span:
    seconds = _PLAYBOOK + _SECONDS_A_GB * (missing["download_bytes"] / 1e9)
    seconds += _INSTALLING_A_BUILD * len(missing["builds"])
    seconds += _ASKING_A_BUILD * len(missing["questions"])
    for order in missing["checkpoints"]:
        seconds += Span(*order["seconds"])
    return seconds + _BUILDING_A_SUBSET * len(plan["subsets"])


def _lowest_loads(plan: SizedStudy) -> list[list[int]]:
    """The runs that are made even if every server misses the SLO at once."""
    curves = [(each["server"], each["workload"]["name"], each["load"]["shape"]) for each in plan["points"]]
    lowest: dict[tuple[str, str, str], float] = {}
    for curve, point in zip(curves, plan["points"], strict=True):
        lowest[curve] = min(point["load"]["value"], lowest.get(curve, point["load"]["value"]))
    return [pair for pair in plan["order"] if plan["points"][pair[0]]["load"]["value"] == lowest[curves[pair[0]]]]


def _why_unknown(plan: SizedStudy) -> str:
    for name, shape in plan["shapes"].items():
        if shape["why_no_token"]:
            return f"The speed of {name} is unknown, because {shape['why_no_token']}. One short study of it will tell."
    return "The hardware behind fleet_url is unknown."


def _hours(seconds: Span) -> Interval:
    low, high = (seconds * (1 / 3600)).as_json()
    return {"low": low, "high": high}
