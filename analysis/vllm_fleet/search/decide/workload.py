"""The loads at which `decide` measures, which it takes from the host's cores and the size of the log."""

from vllm_fleet.common.errors import FleetError
from vllm_fleet.plan.request_logs import stored_log
from vllm_fleet.search.rounds import Variables
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import Workload

WAVES = 4
_LEAST_TOP_LOAD = 8
_MOST_TOP_LOAD = 64  # A fit is trusted to three times its highest load, and replays take it further.
_BETWEEN_LOADS = 4
_ROWS = 256
_ROWS_TO_LEARN = 64  # To learn a reply's length takes as long as to measure it.
_USABLE_SHARE = 0.9  # A host may find some rows too long.
_LEAST_ROWS = 10
_WARMUPS = 2
_OF_LOADS = ("servers", "prompts", "concurrency", "burst", "rate")


def loads_for(cores: int, rows: int) -> list[int]:
    """Returns numbers of requests in flight, from almost idle to about two a core."""
    top = _LEAST_TOP_LOAD
    while top < min(2 * cores, _MOST_TOP_LOAD):
        top *= 2
    top = min(top, rows // 2)
    loads: list[int] = []
    while top:
        loads.insert(0, top)
        top //= _BETWEEN_LOADS
    return loads


def workload_to_measure(study: Study, name: str, cores: int) -> Workload:
    """Returns the workload with loads of our choice. All hosts draw from the same rows, whatever their size."""
    workload = study.workloads[name]
    rows = _rows_of(study, name)
    values = workload.model_dump(exclude_unset=True) | {"concurrency": loads_for(cores, rows), "prompts": rows}
    values.setdefault("warmups", _WARMUPS)
    if workload.dataset != "random":
        values["subset_size"] = rows
    return Workload.model_validate(values)


def as_first_read(given: Variables) -> Variables:
    """Returns a workload's keys without the user's loads. For most logs, what these read serves the runs too."""
    values = {key: value for key, value in given.items() if key not in _OF_LOADS}
    if values.get("dataset") == "prompts":
        values["subset_size"] = _ROWS
    return values | {"concurrency": [1], "waves": WAVES}


def _rows_of(study: Study, name: str) -> int:
    workload = study.workloads[name]
    if workload.dataset != "prompts":
        return workload.subset_size or workload.prompts
    profile = stored_log(study, name).summary.profile
    if profile["requests"] < _LEAST_ROWS:
        raise FleetError(
            f"{workload.source}: has {profile['requests']} requests that can be measured, and it takes at least "
            f"{_LEAST_ROWS}. Give a longer log."
        )
    usable = int(_USABLE_SHARE * profile["requests"]) // (workload.batch_size or 1)
    return max(min(_ROWS_TO_LEARN if "learnt" in profile["reply_sources"] else _ROWS, usable), 2)
