"""What an installed build is asked before any model is downloaded for it, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from vllm_fleet.contract.typing_compat import NotRequired, TypedDict

Topic = Literal["engine", "client", "compiler", "parsers"]
"""A command that loads a model, one that sends requests, whether torch can compile, or which parsers it has."""


class BuildQuestion(TypedDict):
    key: str  # Equal for questions that must have one answer.
    build: str
    topic: Topic
    env: dict[str, str]
    arguments: list[str]  # The words after `vllm`.
    optional: list[str]  # Flags with one value each, which may be left out if the build lacks them.
    model: str | None  # Its path, as it stands among the arguments.
    configs: dict[str, Mapping[str, object]]  # By name, the files that stand in for that folder. Empty to use it.
    lacks_files: bool  # The model has more that vLLM would read, so a refusal of its config shows nothing.
    depends_on_host: bool  # On its compiler or a file. Then a refusal is not kept, because the user may mend its cause.


class BuildAnswer(TypedDict):
    verdict: Literal["accepted", "refused", "unknown"]
    words: str  # The build's own, unless it accepted.
    lacks: list[str]  # Of the optional flags.
    is_lasting: bool  # Asking again would give the same.
    parsers: NotRequired[dict[str, list[str]]]  # Their names, by our setting.
