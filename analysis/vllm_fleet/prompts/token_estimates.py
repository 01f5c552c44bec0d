"""Estimates a text's tokens without a tokenizer, fast enough for every row of a large log."""

import math
import string

_WORD_BYTES = (string.ascii_letters + " ").encode()
_NOT_ASCII = bytes(range(128, 256))
_LETTERS_A_TOKEN = 4.8
_SIGNS_A_TOKEN = 1.4  # Digits and punctuation.
_OTHER_BYTES_A_TOKEN = 3.5


def estimate_tokens(text: str) -> int:
    """Returns about as many tokens as today's tokenizers make, which is seldom off by a factor of two."""
    content = text.replace("    ", " ").encode(errors="replace")  # Indentation costs next to nothing.
    rest = content.translate(None, _WORD_BYTES)
    signs = len(rest.translate(None, _NOT_ASCII))
    letters = len(content) - len(rest)
    return math.ceil(letters / _LETTERS_A_TOKEN + signs / _SIGNS_A_TOKEN + (len(rest) - signs) / _OTHER_BYTES_A_TOKEN)
