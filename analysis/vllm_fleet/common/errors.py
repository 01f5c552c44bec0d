"""The one error that users are meant to see."""


class FleetError(Exception):
    """Bad input. The message names the file or variable, the cause and the remedy."""
