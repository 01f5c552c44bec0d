"""The one error that users are meant to see."""

from collections.abc import Iterable


class FleetError(Exception):
    """Bad input. The message names the file or variable, the cause and the remedy."""


def hide(message: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        message = message.replace(secret, "***")
    return message
