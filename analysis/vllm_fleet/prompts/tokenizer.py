"""Turn text into the token ids that vLLM would get, without the seconds and memory that importing vLLM costs."""

import importlib.util
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.text import read_text

Encode = Callable[[str], list[int]]

# A child process, so that hiding torch (most of the import time) cannot affect a later import of vLLM.
_TRANSFORMERS_WORKER = """
import json, sys
sys.modules["torch"] = None
answers, sys.stdout = sys.stdout, sys.stderr
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=False)
for line in sys.stdin:
    print(json.dumps(tokenizer(json.loads(line)).input_ids), file=answers, flush=True)
"""


@contextmanager
def open_tokenizer(name: str) -> Iterator[Encode]:
    """`name` is a folder or a hub id. The ids include special tokens and no chat template, as in vLLM's samplers."""
    file = _find(name, "tokenizer.json")
    if file and _transformers_keeps(file, _find(name, "tokenizer_config.json")):
        yield _from_file(file)
    elif importlib.util.find_spec("transformers"):
        with _from_transformers(name) as encode:
            yield encode
    elif file:
        logging.getLogger(__name__).warning(
            "warning: %s: counting with its tokenizer.json. vLLM loads this tokenizer through transformers, "
            "which may count some prompts differently. Install transformers for the same counts.",
            name,
        )
        yield _from_file(file)
    else:
        raise FleetError(f"tokenizer {name}: has no tokenizer.json. Check the name, or install transformers.")


def _find(name: str, filename: str) -> Path | None:
    if Path(name).is_dir():
        file = Path(name, filename)
        return file if file.is_file() else None
    if Path(name).exists() or name.startswith(("/", ".", "~")):
        raise FleetError(f"tokenizer {name}: is not a folder. Name the model's folder or its hub id.")

    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, filename))
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        if isinstance(error, errors.LocalEntryNotFoundError) and filename != "tokenizer.json":
            return None  # Offline, with only the tokenizer itself in the cache.
        raise FleetError(
            f"tokenizer {name}: is not a folder, and the hub did not supply it ({type(error).__name__}). "
            "Check the name and the network, and set HF_TOKEN for a gated model."
        ) from None


def _transformers_keeps(file: Path, config: Path | None) -> bool:
    """transformers 5 rebuilds a tokenizer of a named class from its vocabulary, and drops the file's other rules.

    SmolLM2 loses its rule for digits that way, which changes the ids of about one real prompt in twenty.
    """
    named_class = _json_object(config).get("tokenizer_class") if config else None
    if named_class in (None, "PreTrainedTokenizerFast", "TokenizersBackend"):
        return True
    if named_class not in ("GPT2Tokenizer", "GPT2TokenizerFast"):
        return False
    rules = _json_object(file)
    splitter = rules.get("pre_tokenizer") or {}
    return not rules.get("normalizer") and splitter.get("type") == "ByteLevel" and splitter.get("use_regex", True)


def _json_object(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(content := json.loads(read_text(path, max_mib=256)), dict):
            return content
    raise FleetError(f"{path}: is not a JSON object. Download the model's files again.")


def _from_file(file: Path) -> Encode:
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


@contextmanager
def _from_transformers(name: str) -> Iterator[Encode]:
    argv = [sys.executable, "-c", _TRANSFORMERS_WORKER, name]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as worker,
    ):

        def encode(text: str) -> list[int]:
            assert worker.stdin and worker.stdout
            with suppress(BrokenPipeError):
                worker.stdin.write(json.dumps(text).encode() + b"\n")
                worker.stdin.flush()
            if answer := worker.stdout.readline():
                return list(json.loads(answer))
            worker.communicate()
            log.seek(0)
            cause = " ".join(
                line.strip() for line in log.read().split("Traceback")[-1].splitlines()[1:] if line[:1] != " "
            )
            raise FleetError(f"tokenizer {name}: transformers cannot use it ({cause}). Check the model's files.")

        yield encode
