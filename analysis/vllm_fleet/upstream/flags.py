"""Reads the free-form `vllm serve` arguments that bear on sizing."""

from collections.abc import Sequence


def flag_values(args: Sequence[str]) -> dict[str, str]:
    """Each flag, in its dashed spelling, with the text after it. The last of a repeated flag wins, as in vLLM."""
    values = {}
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        if arg.startswith("-"):
            name, joined, value = arg.partition("=")
            values[name.replace("_", "-")] = value if joined else following
    return values
