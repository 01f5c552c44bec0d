"""A server's error without the user's text, which it may quote, and which must reach no report."""

from __future__ import annotations

import re
from collections.abc import Mapping

from vllm_fleet.common.untrusted_values import dig, json_object
from vllm_fleet.prompts.rows import texts_in

_MOST_CHARACTERS = 300
_HIDDEN = "…"
# Where pydantic begins to quote its input.
_QUOTED_INPUT = re.compile(r"""["']?\binput(_value=|["']:).*""", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_RUN = 3  # So many words in a row do not match by chance.
_LONGEST_PLAIN_WORD = 11
_API_WORDS = {"system", "developer", "user", "assistant", "tool", "function", "text", "auto", "required", "none"}


def without_users_text(reply: str, body: Mapping[str, object]) -> str:
    """Returns the error's message, less each phrase, value, name or number that it shares with the request."""
    error = json_object(reply)
    message = str(dig(error, "error", "message") or dig(error, "message") or dig(error, "error") or reply)
    message = re.sub(r"\\[nrt]", " ", _QUOTED_INPUT.sub(_HIDDEN, message[: 10 * _MOST_CHARACTERS]))
    runs: set[tuple[str, ...]] = set()
    for text in texts_in([value for key, value in body.items() if key != "model"]):
        if text in _API_WORDS:
            continue
        words = _WORD.findall(text)
        runs.update(zip(*(words[start:] for start in range(_RUN))))
        runs.update((word,) for word in words if len(words) < _RUN or not _is_plain(word))
    found = list(_WORD.finditer(message))
    said = [match[0] for match in found]
    hidden: set[int] = set()
    for start in range(len(said)):
        for length in (1, _RUN):
            if tuple(said[start : start + length]) in runs:
                hidden.update(range(start, min(start + length, len(said))))
    for index in sorted(hidden, reverse=True):
        message = message[: found[index].start()] + _HIDDEN + message[found[index].end() :]
    return " ".join(re.sub(rf"{_HIDDEN}(\W*{_HIDDEN})+", _HIDDEN, message).split())[:_MOST_CHARACTERS]


def _is_plain(word: str) -> bool:
    """Whether it is a word that any sentence may have, and not a name, a number or a phrase of another script."""
    return word.isascii() and word.isalpha() and word.islower() and len(word) <= _LONGEST_PLAIN_WORD
