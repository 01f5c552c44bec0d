"""Recognises the runs of `check-upgrade` from their records alone."""

from vllm_fleet.common.run_folders import BASELINE, CANDIDATE
from vllm_fleet.results.measurement import Run

_SUFFIX = "to-"


def study_suffix(candidate: str) -> str:
    """What follows the study's name, after a hyphen, in that of its check."""
    return f"{_SUFFIX}{candidate}"


def is_of_upgrade_check(run: Run) -> bool:
    return f"-{_SUFFIX}" in (run.study or "") and run.build in (BASELINE, CANDIDATE)
