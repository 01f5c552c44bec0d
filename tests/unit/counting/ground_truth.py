"""A batching server and a balancer that share no code and no form with the product's model.

A step takes the longer of reading and arithmetic, rounded off; the arithmetic comes in tiles of rows; attention grows
faster than the context; every step has jitter; and the cache holds single blocks.
"""

import heapq
import math
import random
from collections import OrderedDict, deque
from dataclasses import dataclass, replace

import numpy as np

BLOCK = 128
WINDOW = 300
LEAST_IN_A_WINDOW = 200


@dataclass(frozen=True)
class Hardware:
    reading: float  # Seconds, for the weights.
    row: float  # Of arithmetic.
    tile: int
    attention: float  # For a context of 1,000 tokens.
    most_batch: int
    cache_tokens: int
    step_tokens: int = 2048

    def slowed(self, factor):
        return replace(self, reading=self.reading * factor, row=self.row * factor, attention=self.attention * factor)

    def step(self, batch, context, prompt_tokens):
        rows = math.ceil((batch + prompt_tokens) / self.tile) * self.tile
        attention = batch * self.attention * (context / batch / 1000) ** 1.3 if batch else 0
        sampling = self.row * 1.5 * batch**0.8
        return (self.reading**3 + (rows * self.row) ** 3) ** (1 / 3) + attention + sampling


@dataclass
class Request:
    time: float
    prompt: int
    reply: int
    blocks: list
    conversation: object = None
    # What becomes of it.
    cached: int = 0
    unread: int = 0
    first: float = 0
    end: float = 0


class Server:
    def __init__(self, hardware, chance):
        self.hardware, self.chance = hardware, chance
        self.queue, self.replying, self.cache = deque(), [], OrderedDict()
        self.steps = self.context = self.reserved = self.connections = self.last_chosen = 0
        self.read = []
        self.is_busy = False

    def begin_step(self):
        """Returns its seconds."""
        hardware = self.hardware
        batch = len(self.replying)
        room = hardware.step_tokens - batch
        while self.queue and room > 0:
            request = self.queue[0]
            if not request.unread:
                size = request.prompt + request.reply
                if batch + len(self.read) >= hardware.most_batch or self.reserved + size > hardware.cache_tokens:
                    break
                self.reserved += size
                request.cached = self._look_up(request)
                request.unread = request.prompt - request.cached
            taken = min(request.unread, room)
            request.unread -= taken
            room -= taken
            if not request.unread:
                self.read.append(self.queue.popleft())
        seconds = hardware.step(batch, self.context, hardware.step_tokens - batch - room)
        return seconds * (0.85 + 0.3 * self.chance.random())

    def end_step(self, now):
        """Returns how many requests finish."""
        self.steps += 1
        self.context += len(self.replying)
        for request in self.read:
            request.first = now
            self.context += request.prompt + 1
            heapq.heappush(self.replying, (self.steps + request.reply - 1, id(request), request))
        self.read = []
        finished = 0
        while self.replying and self.replying[0][0] == self.steps:
            request = heapq.heappop(self.replying)[2]
            request.end = now
            self.context -= request.prompt + request.reply
            self.reserved -= request.prompt + request.reply
            finished += 1
        self.connections -= finished
        return finished

    def _look_up(self, request):
        whole = request.blocks[: request.prompt // BLOCK]
        hits = 0
        while hits < min(len(whole), (request.prompt - 1) // BLOCK) and whole[hits] in self.cache:
            hits += 1
        for block in reversed(whole):
            self.cache[block] = self.cache.pop(block, None)
        while len(self.cache) * BLOCK > self.hardware.cache_tokens - self.reserved / 2:
            self.cache.popitem(last=False)
        return hits * BLOCK


def carry(hardware, requests, hosts=1, keeps_conversations=False, concurrency=None, seed=0):
    """Returns copies of the requests with their times. With `concurrency`, the client is a closed loop."""
    chance = random.Random(seed)
    servers = [Server(hardware, chance) for _ in range(hosts)]
    requests = [Request(each.time, each.prompt, each.reply, each.blocks, each.conversation) for each in requests]
    homes, events = {}, []
    sent = in_flight = 0
    now = 0.0
    while sent < len(requests) or events:
        may_send = sent < len(requests) and not (concurrency and in_flight >= concurrency)
        if may_send and (concurrency or not events or requests[sent].time < events[0][0]):
            request = requests[sent]
            now = request.time = now if concurrency else request.time
            place = min(range(hosts), key=lambda each: (servers[each].connections, servers[each].last_chosen))
            if keeps_conversations:
                place = homes.setdefault(request.conversation, place)
            sent, in_flight = sent + 1, in_flight + 1
            server = servers[place]
            server.queue.append(request)
            server.connections += 1
            server.last_chosen = sent
            if server.is_busy:
                continue
        else:
            now, place = heapq.heappop(events)
            server = servers[place]
            in_flight -= server.end_step(now)
        server.is_busy = bool(server.connections)
        if server.is_busy:
            heapq.heappush(events, (now + server.begin_step(), place))
    return requests


def keeps_the_slo(done, ttft, tpot):
    """Whether p95 holds in every window of five minutes and 200 requests, with one beginning every 150 seconds."""
    times = np.array([each.time for each in done])
    ttfts = np.array([each.first - each.time for each in done])
    tpots = np.array([(each.end - each.first) / (each.reply - 1) for each in done])
    for start in np.arange(times[0], max(times[-1] - WINDOW, times[0]) + 1, WINDOW / 2):
        first = min(np.searchsorted(times, start), len(times) - LEAST_IN_A_WINDOW)
        window = slice(first, max(np.searchsorted(times, start + WINDOW), first + LEAST_IN_A_WINDOW))
        if np.percentile(ttfts[window], 95) >= ttft or np.percentile(tpots[window], 95) >= tpot:
            return False
    return True
