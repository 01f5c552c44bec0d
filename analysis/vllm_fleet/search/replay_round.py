"""A round of replays, as `capacity` and `decide` take it: how long it is, and what it showed."""

from collections.abc import Sequence

from vllm_fleet.counting.estimate import Estimate
from vllm_fleet.report.text.formatting import plural
from vllm_fleet.search.rounds import NothingMeasured, Round
from vllm_fleet.study.workloads import ReplayFile

MOST_ROUNDS = 5  # Of one command. Another goes on from there.


def replay_seconds(files: Sequence[ReplayFile]) -> float:
    return sum(file.prompts / file.rate for file in files)


def replay_words(files: Sequence[ReplayFile]) -> str:
    return f"by replaying {replay_seconds(files) / 60:.1f} minutes of one host's arrivals"


def outcome_words(done: Round, estimate: Estimate, variant: str) -> str:
    """Says what the round showed, by an estimate that has its runs. Raises NothingMeasured if it showed nothing."""
    keys = {run.key for run in done.runs}
    for fleet in estimate.fleets:
        if any(run.key in keys for run in fleet.runs):
            return f"for {plural(fleet.hosts, 'host')}, that {'meets' if fleet.meets else 'misses'} the SLO"
    raise NothingMeasured(f"A replay failed. {done.why_no_series(variant)} Run again to go on from here.")
