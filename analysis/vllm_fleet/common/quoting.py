"""Quoting for systemd, so that users' text stays text."""

import re


def exec_line(argv: list[str]) -> str:
    def quote(word: str) -> str:
        if re.fullmatch(r"[\w/.,:=+@-]+", word, re.ASCII):
            return word
        return '"' + re.sub(r'([\\"])', r"\\\1", word).replace("%", "%%").replace("$", "$$") + '"'

    return " ".join(map(quote, argv))


def environment_value(value: str) -> str:
    return '"' + re.sub(r'([\\"$`])', r"\\\1", value) + '"'
