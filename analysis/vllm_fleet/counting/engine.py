"""vLLM's scheduler for one copy of a model: continuous batching with chunked prefill, first come, first served."""

import math
from collections import deque
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from typing import NamedTuple

from vllm_fleet.results.measurement import ServerLimits


class StepCosts(NamedTuple):
    """The seconds that each part of a step takes."""

    step: float  # Reading the weights, whatever the batch.
    reply_token: float
    context_token: float  # That a reply's token attends to.
    prompt_token: float
    attention: float  # For a prompt's token, and each token before it.
    admission: float  # Of a request, while all others wait.
    delay: float  # Of a request outside the engine, which holds up no other.


@dataclass(frozen=True)
class ServerModel:
    costs: StepCosts
    limits: ServerLimits
    known_batch: float = math.inf  # Beyond this, a larger batch is taken to gain nothing more.

    def slowed(self, factor: float) -> "ServerModel":
        return replace(self, costs=StepCosts(*(seconds * factor for seconds in self.costs)))

    def seconds_alone(self, prompt: int, cached: int) -> float:
        """Returns the time to the first token on an idle server."""
        costs = self.costs
        token = costs.prompt_token + costs.attention * (prompt + cached) / 2
        steps = math.ceil((prompt - cached) / self.limits.step_tokens)
        return costs.delay + costs.admission + steps * costs.step + (prompt - cached) * token


Job = tuple[int, int, int, int]
"""A request's number, and its tokens: those of its prompt, those that are cached, and those of its reply."""


class Engine:
    """Works in stretches of like steps, so that a reply costs a few events and not one for each token."""

    def __init__(self, model: ServerModel, first_tokens: list[float]) -> None:
        """It notes in `first_tokens` when each job gets its first."""
        self.in_flight = 0
        self.until = math.inf  # When the present stretch ends.
        self._costs = model.costs
        self._known_batch = model.known_batch
        self._most_jobs = model.limits.batch
        self._step_tokens = model.limits.step_tokens
        self._free_tokens = model.limits.cache_tokens or math.inf
        self._first_tokens = first_tokens
        self._waiting: deque[Job] = deque()
        self._read_up_to: int | None = None  # Of the first waiting prompt, if it has been begun.
        self._just_read: list[Job] = []
        self._replying: list[tuple[int, int, int]] = []  # A heap of each job's last step, number and tokens in all.
        self._context = 0
        self._steps_done = 0
        self._steps = 0  # Of the present stretch.
        self._step_seconds = 0.0

    def add(self, job: Job, now: float) -> bool:
        """Takes a request. Returns whether that changed `until`."""
        self.in_flight += 1
        self._waiting.append(job)
        if self.until == math.inf:
            self._begin(now)
            return True
        steps_cut = min(int((self.until - now) / self._step_seconds), self._steps - 1)
        if steps_cut <= 0:
            return False
        self._steps -= steps_cut
        self.until -= steps_cut * self._step_seconds
        return True

    def advance(self) -> list[int]:
        """Ends the present stretch and begins the next. Returns the numbers of the jobs that have finished."""
        now = self.until
        replying = self._replying
        self._steps_done += self._steps
        self._context += self._steps * len(replying)
        if self._just_read:
            for number, prompt, _, reply in self._just_read:
                self._first_tokens[number] = now
                self._context += prompt + 1
                heappush(replying, (self._steps_done + reply - 1, number, prompt + reply))
            self._just_read = []
        finished = []
        while replying and replying[0][0] <= self._steps_done:
            _, number, tokens = heappop(replying)
            self._context -= tokens
            self._free_tokens += tokens
            self.in_flight -= 1
            finished.append(number)
        if self.in_flight:
            self._begin(now)
        else:
            self.until = math.inf
        return finished

    def _begin(self, now: float) -> None:
        costs = self._costs
        batch = len(self._replying)
        seconds = costs.step + costs.reply_token * batch + costs.context_token * self._context
        if batch > self._known_batch:
            seconds += costs.step * (batch / self._known_batch - 1)
        reading = self._read_prompts(batch) if self._waiting else 0
        if reading:
            self._steps = 1
            seconds += reading
        else:
            self._steps = self._replying[0][0] - self._steps_done
            seconds += costs.context_token * batch * (self._steps - 1) / 2
        self._step_seconds = seconds
        self.until = now + seconds * self._steps

    def _read_prompts(self, batch: int) -> float:
        """Gives the step's spare tokens to waiting prompts, and returns the seconds that they add to it."""
        costs = self._costs
        spare = self._step_tokens - batch
        seconds = 0.0
        while self._waiting and spare > 0:
            _, prompt, cached, reply = self._waiting[0]
            position = self._read_up_to
            if position is None:
                running = batch + len(self._just_read)
                # vLLM would admit it and preempt it later. Waiting for room costs about as much.
                if running >= self._most_jobs or (running and prompt + reply > self._free_tokens):
                    break
                self._free_tokens -= prompt + reply
                position = cached
                seconds += costs.admission
            chunk = min(prompt - position, spare)
            spare -= chunk
            seconds += chunk * (costs.prompt_token + costs.attention * (position + chunk / 2))
            if position + chunk < prompt:
                self._read_up_to = position + chunk
            else:
                self._read_up_to = None
                self._just_read.append(self._waiting.popleft())
        return seconds
