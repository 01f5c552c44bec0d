"""Sends requests of a quality check that the server must all answer."""

from collections.abc import Sequence

from vllm_fleet.kinds.base import CheckedServer
from vllm_fleet.upstream.requests import Body


def answers_to(server: CheckedServer, bodies: Sequence[Body]) -> list[str]:
    """Returns the text of each reply. Raises RunFailed if a request failed."""
    answers = []
    for body, (status, text) in zip(bodies, server.post_all(bodies)):
        if status != 200:
            raise server.failure(body, status, text)
        answers.append(text)
    return answers
