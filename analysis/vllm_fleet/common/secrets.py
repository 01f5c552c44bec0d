"""What is a secret, and how it is kept out of plans, results and logs.

The rule errs towards hiding: a value that is hidden for nothing still reaches its server.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

MASK = "<hidden>"

_SECRET_WORD = re.compile(
    r"\w*(secrets?|passwords?|passwd|passphrase|credentials?|authorization|cookies?|connectionstring)"
    r"|(hf|api|access|auth|bearer|refresh|session)?token"
    r"|(api|access|account|private|secret)?keys?|auth|bearer|headers?|pass|pwd|pat|dsn|sas|sig|signature"
)
_NAMES_A_PLACE = ("file", "path", "dir")
_SWITCHES = ("", "0", "1", "true", "false", "null", "none")
_NUMBER = re.compile(r"-?[0-9.]+[kKmMgG]?")
_LOGIN = re.compile(r"""://([^\s/"']+)@|(?<![^\s=,"'])([^\s/:@=,"']+:[^\s/"']+)@(?!sha256:)""")
_PAIR = re.compile(r"""(?<![\w.-])(?=([\w.-]+)(?:=|["']?: ?)["']?([^"'&,;{}]{1,4096}))""")
# Anything shorter would garble a log, and protects nothing.
_SHORTEST_IN_LOGS = 4


def is_secret(name: str, value: str) -> bool:
    """Whether the whole of the value under this variable, flag or key is a secret."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[a-z]+", re.sub(r"connection[\W_]string", "connectionstring", spaced))
    if not words or words[-1] in _NAMES_A_PLACE or value.lower() in _SWITCHES:
        return False
    if _NUMBER.fullmatch(value):
        # HF_TOKEN_2 names a secret, but --long-prefill-token-threshold and num_key_value_heads count things.
        return bool(_SECRET_WORD.fullmatch(words[-1]))
    return any(_SECRET_WORD.fullmatch(word) for word in words)


def secrets_in(name: str, value: str) -> list[str]:
    """Every secret in a value, in each spelling that a log may show: all of it, a login, or part of some JSON."""
    found = set()
    for secret in _find(name, value):
        found |= {secret, unquote(secret), json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
        found.add(secret.rpartition(" ")[2])  # A log may show a token without its "Bearer".
    return sorted(secret for secret in found if secret and MASK not in secret)


def conceal(name: str, value: str) -> str:
    """The value as a plan or a result may show it."""
    concealed = _masked(value, secrets_in(name, value))
    return MASK if secrets_in(name, concealed) else concealed  # JSON can spell a secret in ways that we do not.


def conceal_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: conceal(name, value) for name, value in variables.items()}


def secret_variables_of(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that `conceal_variables` leaves with the mask in them, as they really are."""
    return {name: value for name, value in variables.items() if MASK in conceal(name, value)}


def without_concealed(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if MASK not in value}


def secrets_in_variables(variables: Mapping[str, str]) -> list[str]:
    return [secret for name, value in variables.items() for secret in secrets_in(name, value)]


def hide(message: str, secrets: Iterable[str]) -> str:
    """A log or a message without these values."""
    return _masked(message, [secret for secret in secrets if len(secret) >= _SHORTEST_IN_LOGS])


def reveal_words(concealed: Iterable[str], secret_words: Iterable[str]) -> list[str]:
    """Put `secret_words` back, in order, in place of the words that hold the mask."""
    remaining = iter(secret_words)
    return [next(remaining, word) if MASK in word else word for word in concealed]


def reveal_variables(concealed: Mapping[str, str], secret_variables: Mapping[str, str]) -> dict[str, str]:
    return {name: secret_variables.get(name, value) if MASK in value else value for name, value in concealed.items()}


def word_variable(number: int) -> str:
    """The variable from which systemd takes a concealed argument, because a unit file is open to every user."""
    return f"FLEET_SECRET_{number}"


def _masked(text: str, secrets: list[str]) -> str:
    if not secrets:
        return text
    longest_first = sorted(secrets, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), MASK, text)


def _find(name: str, value: str) -> Iterator[str]:
    if value.lstrip().startswith(("{", "[")):
        try:
            parts = list(_json_parts(name, json.loads(value)))
        except (ValueError, RecursionError):
            pass  # It only looks like JSON.
        else:
            for key, text in parts:
                yield from _find(key, text)
            return
    if is_secret(name, value):
        yield value
    for match in _LOGIN.finditer(value):
        login = match[1] or match[2]
        yield login
        yield login.partition(":")[2]
    for key, text in _PAIR.findall(value):
        if is_secret(key, text.strip()):
            yield text.strip()


def _json_parts(name: str, document: object) -> Iterator[tuple[str, str]]:
    """Each single value, named by all the keys that lead to it."""
    if isinstance(document, dict):
        for key, value in document.items():
            yield from _json_parts(f"{name}.{key}", value)
    elif isinstance(document, list):
        for item in document:
            yield from _json_parts(name, item)
    else:
        yield name, document if isinstance(document, str) else json.dumps(document)
