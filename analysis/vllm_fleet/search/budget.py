"""What a search has spent, and whether it can afford another round."""

from statistics import mean

from vllm_fleet.results.measurement import Run
from vllm_fleet.search.rounds import Round

_SLICED_OVER_WHOLE = 3  # A start with its slices, over one with a short run, until one has been timed.


class Budget:
    """A run is one start at one load, in however many slices."""

    def __init__(self, max_minutes: float | None, max_runs: int | None = None) -> None:
        self._max_minutes = max_minutes
        self._max_runs = max_runs
        self.rounds: list[Round] = []
        self._made: set[object] = set()
        self._seconds_a_run: dict[bool, list[float]] = {False: [], True: []}  # By whether it was in slices.

    @property
    def runs(self) -> int:
        return len(self._made)

    @property
    def seconds(self) -> float:
        return sum(done.seconds for done in self.rounds)

    def spend(self, done: Round) -> None:
        """Count a round. It may list runs of an earlier one, to which it added repeats."""
        new = set(map(_start_at_load, done.runs)) - self._made
        if new and self.rounds:  # The first round also provisions the host.
            self._seconds_a_run[any(run.slice for run in done.runs)].append(done.seconds / len(new))
        self._made |= new
        self.rounds.append(done)

    def allows(self, whole_runs: int = 0, sliced_runs: int = 0, more_seconds: float = 0) -> bool:
        if self._max_runs is not None and self.runs + whole_runs + sliced_runs > self._max_runs:
            return False
        if self._max_minutes is None:
            return True
        whole = mean(self._seconds_a_run[False] or [0])
        sliced = mean(self._seconds_a_run[True] or [_SLICED_OVER_WHOLE * whole])
        return self.seconds + whole_runs * whole + sliced_runs * sliced + more_seconds <= self._max_minutes * 60


def _start_at_load(run: Run) -> object:
    return run.sample, run.load
