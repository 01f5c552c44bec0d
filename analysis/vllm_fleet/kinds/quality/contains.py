"""Whether a reply contains what a row expects: words, a number, or a JSON object."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal

from vllm_fleet.common.untrusted_values import json_object

_LETTER = "[0-9a-z\u00e0-\u00f6\u00f8-\u024f\u0370-\u04ff]"  # Of the scripts that put spaces between words.
_DIGITS = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?(?:e[+-]?[0-9]{1,3})?|\.[0-9]+"
_NUMBER = re.compile(rf"-?(?:{_DIGITS})")
# It is no part of a name or a fraction. A hyphen that joins it to a word is no sign.
_NUMBER_IN_TEXT = re.compile(rf"(?<!{_LETTER})(?<![0-9][./])-?(?:{_DIGITS})(?![0-9]|[./][0-9])")


def contains(reply: str, expected: str, others: Iterable[str] = ()) -> bool:
    """`others` are what the file's other rows expect. One of them, such as `not spam`, may end in this one."""
    values = list(_json_values_in(reply))
    if (wanted := json_object(expected)) is not None:
        return any(isinstance(value, dict) and _has_items(value, wanted) for value in values)
    texts = [reply, *(str(value) for value in values if not isinstance(value, (dict, list)))]
    if re.fullmatch("[A-Z]", expected):  # A choice, and not the article.
        return any(re.search(rf"(?<![^\W_]){expected}(?![^\W_])", text) for text in texts)
    words = plain(expected)
    if _NUMBER.fullmatch(words):
        numbers = [found for text in texts for found in _NUMBER_IN_TEXT.findall(plain(text))]
        return _value_of(words) in map(_value_of, numbers)
    text = " | ".join(map(plain, texts))
    for other in others:
        if other.casefold().endswith(f" {words}"):
            text = _as_words(plain(other)).sub("|", text)
    return bool(_as_words(words).search(text))


def plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text.replace("\u2019", "'").replace("\u2212", "-")


def plain_value(value: object) -> object:
    """A JSON value in any case and spacing. A null is the same as a missing key."""
    if isinstance(value, dict):
        return {key: plain_value(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [plain_value(each) for each in value]
    return plain(value) if isinstance(value, str) else value


def _as_words(words: str) -> re.Pattern[str]:
    """Finds `toxic` in `_toxic_`, but not in `nontoxic`, `non-toxic` or `toxic_mild`."""
    before = rf"(?<!{_LETTER})(?<!{_LETTER}[_-])" if re.match(_LETTER, words) else ""
    after = rf"(?!_?{_LETTER})" if re.search(rf"{_LETTER}$", words) else ""
    return re.compile(before + re.escape(words) + after)


def _value_of(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _has_items(found: dict[str, object], wanted: dict[str, object]) -> bool:
    return all(plain_value(found.get(key)) == plain_value(value) for key, value in wanted.items())


def _json_values_in(text: str) -> Iterator[object]:
    """Yields each object and list that the text has as JSON, and the items of each."""
    decoder = json.JSONDecoder()
    for opening in re.finditer(r"[{\[]", text):
        try:
            value = decoder.raw_decode(text, opening.start())[0]
        except (ValueError, RecursionError):
            continue
        yield value
        yield from value.values() if isinstance(value, dict) else value
