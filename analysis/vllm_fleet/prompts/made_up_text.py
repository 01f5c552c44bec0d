"""Makes up a prompt for a trace's row, with its length and the prefix that it shares with other rows."""

from __future__ import annotations

import random
from collections.abc import Callable

from vllm_fleet.prompts.request import Request

_COMMON = """
the of and to in is that for it with as was on be by at this from or have an they which one you were her all she there
would their we him been has when who will more no if out so said what up its about into than them can only other new
some could time these two may then do first any my now such like our over man me even most made after also did many
before must through back years where much your way well down should because each just those people how too little state
good very make world still own see men work long get here between both life being under never day same another know
"""
WORDS = _COMMON.split()


class MadeUpText:
    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._special_tokens = len(encode(""))
        alone = len(encode("the"))
        self._words = [word for word in WORDS if len(encode(f"the {word}")) == alone + 1] or WORDS

    def prompt(self, trace: Request, number: int) -> str:
        """Returns words of the trace row's length. `number` tells apart rows without hashes, which share nothing."""
        length = max((trace.prompt_tokens or 0) - self._special_tokens, 1)
        hashes = trace.prefix_hashes or [f"row {number}"]
        words = []
        for name in hashes:
            words += random.Random(name).choices(self._words, k=trace.tokens_a_hash)
        return "".join(f" {word}" for word in words[:length])
