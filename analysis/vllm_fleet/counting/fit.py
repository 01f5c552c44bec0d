"""Fits what a server's steps cost, by simulating its runs until they take as long as they did."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from vllm_fleet.common.group_by import group_by
from vllm_fleet.counting.engine import ServerModel, StepCosts
from vllm_fleet.counting.observations import Observation, observe
from vllm_fleet.results.measurement import Run

_Floats = NDArray[np.float64]
# What is usual, in prompt tokens, and the standard deviation of its log. Runs that cannot tell a cost leave it here.
_USUAL = StepCosts(step=60, reply_token=3, context_token=0.002, prompt_token=1, attention=1e-4, admission=15, delay=30)
_DOUBT = StepCosts(step=2.5, reply_token=1, context_token=1.2, prompt_token=1, attention=1, admission=2, delay=2)
_PROMPT_TOKEN = StepCosts._fields.index("prompt_token")
# The noise of a start until its own runs show it, and for how many starts that guess counts.
_USUAL_NOISE = 0.06
_WEIGHT_OF_USUAL = 2
_RUNS_A_LOAD = 6
_REQUESTS_IN_ALL = 2400
_NUDGE = 0.04  # Of a log. A simulation moves in jumps, so a smaller one would measure those.
_MOST_TRIES = 12
_CONFIDENCE = 0.95
_REACH = 3  # The costs are trusted up to so many times the batch that was measured.
_LEAST_REACH = 8


@dataclass(frozen=True)
class Fit:
    model: ServerModel
    scatter: float  # The sum of squares of the logs of its starts' speeds, about their mean.
    starts: int  # Of the server, on which it rests.
    most_in_flight: float  # In any run, on average.

    @property
    def noise(self) -> float:
        """The standard deviation of the log of a start's speed."""
        return _pooled_noise([self])[0]

    def margin(self, hosts: float = math.inf) -> float:
        """Returns the factor by which so many hosts may be slower or faster than the model, at 95% on either side.

        It is a prediction interval: each host is one more start, and only many of them average out.
        """
        return _margin(*_pooled_noise([self]), self.starts, hosts)

    def margin_among(self, fits: Sequence["Fit"], starts: int, hosts: float = math.inf) -> float:
        """Returns its margin after so many starts, by the noise of all these fits, or by its own if that is more."""
        noise, freedom = _pooled_noise(fits)
        return _margin(max(noise, self.noise), freedom, starts, hosts)


def fit_server(runs: Sequence[Run]) -> Fit | None:
    """Returns None if no run says what it sent. The method is least squares with priors, and a speed for each run."""
    from scipy.optimize import least_squares  # Late, so that a report without a count does not wait for it.

    chosen = _of_many_starts([run for run in runs if not run.disturbed] or runs)
    observations = [found for run in chosen if (found := observe(run, _REQUESTS_IN_ALL // len(chosen)))]
    if not observations:
        return None
    problem = _Problem(observations)
    logs = least_squares(problem.errors, problem.first_guess(), problem.slopes, max_nfev=_MOST_TRIES, ftol=0.01).x
    by_start = group_by(zip(observations, logs[len(_USUAL) :], strict=True), lambda pair: pair[0].run.sample)
    slowness = [statistics.fmean(log for _, log in pairs) for pairs in by_start.values()]
    centre = statistics.fmean(slowness)
    model = problem.model(logs).slowed(math.exp(centre))
    most_in_flight = max(each.in_flight for each in observations)
    return Fit(
        replace(model, known_batch=max(_REACH * most_in_flight / model.limits.copies, _LEAST_REACH)),
        scatter=sum((each - centre) ** 2 for each in slowness),
        starts=len(slowness),
        most_in_flight=most_in_flight,
    )


def _of_many_starts(runs: Sequence[Run]) -> list[Run]:
    """Returns a few runs at each load. Where loads shared their starts, each takes those that the others left."""
    chosen: list[Run] = []
    for repeats in group_by(runs, lambda run: run.load).values():
        taken = Counter(run.sample for run in chosen)
        chosen += sorted(repeats, key=lambda run: (run.turn[1], taken[run.sample], run.turn[0]))[:_RUNS_A_LOAD]
    return chosen


def _margin(noise: float, freedom: int, starts: int, hosts: float) -> float:
    return math.exp(stdtrit(freedom, _CONFIDENCE) * noise * math.sqrt(1 / starts + 1 / hosts))


def _pooled_noise(fits: Sequence[Fit]) -> tuple[float, int]:
    """Returns the noise and its degrees of freedom."""
    freedom = _WEIGHT_OF_USUAL + sum(fit.starts - 1 for fit in fits)
    squares = _WEIGHT_OF_USUAL * _USUAL_NOISE**2 + sum(fit.scatter for fit in fits)
    return math.sqrt(squares / freedom), freedom


class _Problem:
    """Its unknowns are the logs of the costs, and then the log of each run's slowness."""

    def __init__(self, observations: list[Observation]) -> None:
        self._observations = observations

    def model(self, logs: _Floats) -> ServerModel:
        costs = np.exp(np.clip(logs[: len(_USUAL)], -40, 20))
        return ServerModel(StepCosts(*costs.tolist()), self._observations[0].run.limits)

    def first_guess(self) -> _Floats:
        """The usual costs, scaled so that the requests of the lightest run take as long as they did."""
        lightest = min(self._observations, key=lambda each: each.in_flight)
        logs = np.log(_USUAL) + math.log(1e-5)
        for _ in range(4):
            logs -= lightest.log_ratio(self.model(logs)) / 1.2
        return np.concatenate([logs, np.zeros(len(self._observations))])

    def errors(self, logs: _Floats) -> _Floats:
        return np.concatenate([*self._of_runs(logs), self._of_priors(logs)])

    def slopes(self, logs: _Floats) -> _Floats:
        """The Jacobian. A run's slowness moves only its own errors, so one nudge of all gives them all."""
        here = self.errors(logs)
        slopes = np.zeros((len(here), len(logs)))
        for place in range(len(_USUAL)):
            slopes[:, place] = (self.errors(logs + _NUDGE * (np.arange(len(logs)) == place)) - here) / _NUDGE
        slower = self._of_runs(logs + _NUDGE * (np.arange(len(logs)) >= len(_USUAL)))
        row = 0
        for place, errors in enumerate(slower, start=len(_USUAL)):
            rows = slice(row, row + len(errors))
            slopes[rows, place] = (errors - here[rows]) / _NUDGE
            slopes[len(here) - len(logs) + place, place] = 1 / _USUAL_NOISE
            row = rows.stop
        return slopes

    def _of_runs(self, logs: _Floats) -> list[_Floats]:
        model = self.model(logs)
        slowness = np.exp(np.clip(logs[len(_USUAL) :], -5, 5)).tolist()
        return [each.errors(model.slowed(own)) for each, own in zip(self._observations, slowness, strict=True)]

    def _of_priors(self, logs: _Floats) -> _Floats:
        costs = logs[: len(_USUAL)]
        unusual = (costs - costs[_PROMPT_TOKEN] - np.log(_USUAL)) / _DOUBT
        return np.concatenate([unusual, logs[len(_USUAL) :] / _USUAL_NOISE])
