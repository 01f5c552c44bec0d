"""Why a run did not finish."""

from collections.abc import Sequence
from typing import TypedDict


class Diagnosis(TypedDict):
    cause: str
    remedy: str
    log_lines: list[str]


class Failure(Diagnosis, total=False):
    server_down: bool  # Present only if the server died or hung.


class RunFailed(Exception):
    def __init__(self, cause: str, remedy: str, log_lines: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.failure: Failure = {"cause": cause, "remedy": remedy, "log_lines": list(log_lines)}


class ServerDown(RunFailed):
    """It died or hung. Unlike a full disk or a broken client, that counts against the load it was under."""

    def __init__(self, cause: str, remedy: str, log_lines: Sequence[str] = ()) -> None:
        super().__init__(cause, remedy, log_lines)
        self.failure["server_down"] = True


def last_lines(log: str, count: int = 8) -> list[str]:
    return [line[:400] for line in log.splitlines() if line.strip()][-count:]
