"""The times that a run's requests would have on a quiet machine, worked out instead of measured."""

import heapq


class Timetable:
    def __init__(self, args, requests, token_ms, capacity, began):
        in_flight = min(args.max_concurrency or requests, requests)
        self.batch = min(in_flight, capacity)
        self.step = token_ms / 1000 * (0.9 + 0.1 * self.batch)
        self.began = self.ended = began
        # When each place in the client, and each in the server's batch, is next free.
        self._client_places = [began] * in_flight
        self._server_places = [began] * self.batch

    @property
    def duration(self):
        return max(self.ended - self.began, self.step)

    def enter(self, reply, arrival):
        """Gives the next request's reply its times."""
        reply.start_time = max(self.began + arrival, heapq.heappop(self._client_places))
        reply.queue_time = 0
        ended = admitted = max(reply.start_time, heapq.heappop(self._server_places))
        if not reply.error:
            reply.chunk_times = [admitted + self.step * (token + 1) for token in range(max(reply.output_len, 1))]
            ended = reply.chunk_times[-1]
        heapq.heappush(self._client_places, ended)
        heapq.heappush(self._server_places, ended)
        self.ended = max(self.ended, ended)
