"""Turns text into the token ids that vLLM would get, without the seconds and memory that importing vLLM costs."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.text_decoding import read_text
from vllm_fleet.common.untrusted_values import json_object
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.transformers_worker import TransformersWorker

_Encode = Callable[[str], list[int]]


class ModelTokenizer:
    """Counts with a model's tokenizer.json where that is enough, and otherwise with transformers."""

    def __init__(self, transformers: TransformersWorker, from_file: _Encode | None) -> None:
        self._transformers = transformers
        self._from_file = from_file

    def __call__(self, *texts: str) -> list[int]:
        """Returns the ids of one text or a pair, with special tokens and no chat template, as in vLLM's samplers."""
        if self._from_file and len(texts) == 1:
            return self._from_file(texts[0])
        return list(self._transformers.ask({"encode": texts}))

    def render(self, request: Request, template: str | None) -> tuple[str, list[int]] | None:
        """Returns the prompt that the chat endpoint would make and its ids, or None if the template refuses it."""
        answer = self._transformers.ask({"render": request.as_chat(), "template": template})
        return (answer[0], answer[1]) if answer else None

    def spell_out(self, text: str) -> tuple[str, list[int]]:
        """Returns the text with the special tokens that the completions endpoint would put before it, and its ids."""
        spelt, ids = self._transformers.ask({"spell_out": text})
        return spelt, ids


@contextmanager
def open_tokenizer(folder: str) -> Iterator[ModelTokenizer]:
    """Opens the tokenizer in a model's folder."""
    if not Path(folder).is_dir():
        raise FleetError(f"tokenizer {folder}: is not a folder. Name the model's folder or its hub id.")
    with ExitStack() as resources:
        yield ModelTokenizer(TransformersWorker(folder, resources), _without_transformers(Path(folder)))


def _without_transformers(folder: Path) -> _Encode | None:
    file = folder / "tokenizer.json"
    if file.is_file() and _transformers_keeps(file, folder / "tokenizer_config.json"):
        return _from_file(file)
    if importlib.util.find_spec("transformers"):
        return None
    if not file.is_file():
        raise FleetError(f"tokenizer {folder}: has no tokenizer.json. Check the name, or install transformers.")
    logging.getLogger(__name__).warning(
        "warning: counting with tokenizer.json. vLLM loads this tokenizer through transformers, "
        "which may count some prompts differently. Install transformers for the same counts."
    )
    return _from_file(file)


def _transformers_keeps(file: Path, config: Path) -> bool:
    """Whether transformers counts as the file does.

    transformers 5 rebuilds a tokenizer of a named class from its vocabulary, and drops the file's other rules.
    SmolLM2 loses its rule for digits that way, which changes the ids of about one real prompt in twenty.
    """
    named_class = _read_object(config).get("tokenizer_class") if config.is_file() else None
    if named_class in (None, "PreTrainedTokenizerFast", "TokenizersBackend"):
        return True
    if named_class not in ("GPT2Tokenizer", "GPT2TokenizerFast"):
        return False
    rules = _read_object(file)
    splitter = rules.get("pre_tokenizer") or {}
    return not rules.get("normalizer") and splitter.get("type") == "ByteLevel" and splitter.get("use_regex", True)


def _read_object(path: Path) -> dict[str, Any]:
    content = json_object(read_text(path, max_mib=256))
    if content is None:
        raise FleetError(f"{path}: is not a JSON object. Download the model's files again.")
    return content


def _from_file(file: Path) -> _Encode:
    from tokenizers import Tokenizer

    try:
        tokenizer: Any = Tokenizer.from_file(str(file))
        # Saved truncation or padding would falsify the counts, and vLLM applies neither.
        if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
            tokenizer.truncation = tokenizer.padding = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_truncation()
            tokenizer.no_padding()
    except Exception as error:  # tokenizers raises nothing narrower.
        raise FleetError(f"{file}: is not a usable tokenizer ({error}). Download the model's files again.") from None
    return lambda text: list(tokenizer.encode(text).ids)
