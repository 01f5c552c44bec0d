"""What a model consists of, read from its folder or from the hub."""

from __future__ import annotations

import contextlib
import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from vllm_fleet.common.hostpaths import model_marker
from vllm_fleet.common.local_model_revision import SAMPLE_BYTES
from vllm_fleet.common.untrusted_values import dig, json_object
from vllm_fleet.contract.facts import AbsentModel, FoundModel, ModelConfig, ModelQuery
from vllm_fleet.hub.client import Hub, ModelError

# Python files are for --trust-remote-code; vLLM runs none without it.
SUPPORT_FILE = re.compile(
    r"((generation_|tokenizer_|(video_)?(pre)?processor_|hf_quant_|quant(ize|ization)?_)?config|tokenizer|tekken"
    r"|special_tokens_map|added_tokens|vocab|chat_template)\.json|(merges|vocab)\.txt"
    r"|[^/]+\.(model(\.v\d+)?|tiktoken|jinja|py)|additional_chat_templates/[^/]+\.jinja"
    # Of sentence-transformers. Without them vLLM pools in another way, and gives other embeddings with no warning.
    r"|(modules|sentence_[\w-]+_config|config_sentence_transformers)\.json"
    r"|\d+_\w+/(config\.json|model\.safetensors|pytorch_model\.bin)"
)
SENTENCE_CONFIG = re.compile(r"sentence_[\w-]+_config\.json")
SAFETENSORS_INDEX = "model.safetensors.index.json"
BIN_INDEX = "pytorch_model.bin.index.json"


class WeightsLacking(ModelError):
    """The model's index names a file that is not there."""


def weight_files(names: list[str]) -> list[str]:
    """The files that look like the weights by their names, for a model that has no index."""
    top = [name for name in names if "/" not in name]
    weights = [name for name in top if name.endswith(".safetensors")]
    weights = weights or [name for name in top if re.fullmatch(r"(pytorch_)?model.*\.bin", name)]
    # Repositories hold the same weights again as consolidated.safetensors or model.fp16.safetensors.
    usual = [name for name in weights if re.fullmatch(r"(pytorch_)?model([-.]\d+.*)?\.(safetensors|bin)", name)]
    return usual or [name for name in weights if not name.startswith("consolidated")] or weights


def read_object(name: str, read: Callable[[str], bytes]) -> dict[str, Any]:
    parsed = json_object(read(name))
    if parsed is None:
        raise ModelError("missing", f"its {name} is not a JSON object")
    return parsed


def weights_index(names: list[str]) -> str | None:
    """The index that vLLM would read, if there is one."""
    likely = weight_files(names)
    if likely and likely[0].startswith("consolidated"):  # Mistral's format, for which vLLM ignores these indexes.
        return None
    index = BIN_INDEX if likely and likely[0].endswith(".bin") else SAFETENSORS_INDEX
    return index if index in names else None


def indexed_files(index: str, read: Callable[[str], bytes], names: list[str]) -> list[str]:
    """The files that an index names. vLLM refuses a model that lacks any, even one that it will not load."""
    weight_map = read_object(index, read).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ModelError("missing", f"its {index} has no weight_map")
    files = sorted({posixpath.normpath(str(name)) for name in weight_map.values()})
    for name in files:
        if name not in names:
            raise WeightsLacking("missing", f"it lacks {name}, which its {index} names")
    return files


def side_configs(config: ModelConfig, files: Collection[str]) -> list[str]:
    """The files beside config.json that give a length limit or a quantization."""
    names = [name for name in files if SENTENCE_CONFIG.fullmatch(name) or name == "hf_quant_config.json"]
    # With other positions, vLLM pays no heed to the tokenizer's limit.
    if config.get("position_embedding_type") == "absolute" and "tokenizer_config.json" in files:
        names.append("tokenizer_config.json")
    return names


def describe_model(
    read: Callable[[str], bytes], sizes: dict[str, int], with_weights: bool, revision: str
) -> FoundModel:
    """A model that has files of these sizes, and is still to be downloaded. `read` gives a file by its name."""
    if "adapter_config.json" in sizes and "config.json" not in sizes:
        raise ModelError("missing", "it is only an adapter, which must first be merged into its base model")
    config = read_object("config.json", read)
    names = sorted(sizes)
    index = None
    weights = []
    if with_weights:
        index = weights_index(names)
        weights = indexed_files(index, read, names) if index else weight_files(names)
        if not weights:
            raise ModelError("missing", "it has no safetensors or .bin weights")
    files = sorted({*weights, *(name for name in names if name == index or SUPPORT_FILE.fullmatch(name))})
    return {
        "config": config,
        "side_configs": {name: read_object(name, read) for name in side_configs(config, files)},
        "weights_bytes": sum(sizes[name] for name in weights),
        "download_bytes": sum(sizes[name] for name in files),
        "files": files,
        "tokenizer_files": [name for name in files if SUPPORT_FILE.fullmatch(name)],
        "revision": revision,
        "present": False,
        "checksums": {},
        "error": None,
    }


def folder_model(folder: Path, revision: str | None, with_weights: bool) -> FoundModel:
    try:
        paths = [*folder.iterdir(), *folder.glob("additional_chat_templates/*"), *folder.glob("[0-9]*_*/*")]
        paths += folder.glob("*/**/*.safetensors")  # An index may name files in folders.
        sizes = {str(path.relative_to(folder)): path.stat().st_size for path in paths if path.is_file()}
        model = describe_model(lambda name: (folder / name).read_bytes(), sizes, with_weights, revision="")
        revision = revision or sample_hash(folder, {name: sizes[name] for name in model["files"]})
        return {**model, "revision": revision, "present": True, "download_bytes": 0}
    except OSError as error:
        raise ModelError("missing", f"{error.filename}: {error.strerror}") from None


def sample_hash(folder: Path, sizes: dict[str, int]) -> str:
    """Hash the files' names, sizes and ends. `host/inspect/weight_hashes.py` adds the rest where runs depend on it."""
    digest = hashlib.sha256(json.dumps(sizes, sort_keys=True).encode())
    for name in sorted(sizes):
        with (folder / name).open("rb") as file:
            digest.update(file.read(SAMPLE_BYTES))
            file.seek(max(sizes[name] - SAMPLE_BYTES, 0))
            digest.update(file.read(SAMPLE_BYTES))
    return f"local-{digest.hexdigest()[:16]}"


def hub_model(hub: Hub, model_id: str, revision: str, with_weights: bool) -> FoundModel:
    commit = hub.list_files(model_id, revision)
    model = describe_model(partial(hub.read, model_id, commit.sha), commit.sizes, with_weights, commit.sha)
    return {**model, "checksums": {name: commit.checksums[name] for name in model["files"] if name in commit.checksums}}


def downloaded_revision(model: ModelQuery) -> str | None:
    """The commit in the model's folder, if the download finished and is of this model."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        marker = json.loads(model_marker(model["path"]).read_bytes())
        pinned = re.fullmatch(r"[0-9a-f]{40}", model["revision"])
        if marker["id"] == model["id"] and (not pinned or pinned[0] == marker["revision"]):
            return str(marker["revision"])
    return None


def chat_template(read: Callable[[str], bytes], files: Collection[str]) -> str:
    """The template that a request with tools gets, wherever transformers would find it. Empty if there is none."""
    for name in ("additional_chat_templates/tool_use.jinja", "chat_template.jinja"):
        if name in files:
            return read(name).decode(errors="replace")
    for name in ("tokenizer_config.json", "chat_template.json"):
        template = read_object(name, read).get("chat_template") if name in files else None
        if isinstance(template, list):
            named = {dig(each, "name"): dig(each, "template") for each in template}
            template = named.get("tool_use") or named.get("default")
        if template:
            return str(template)
    return ""


def model_facts(model: ModelQuery, hub: Hub | None) -> FoundModel | AbsentModel:
    try:
        found = _find_model(model, hub)
        if model.get("template") and found["present"]:
            found["chat_template"] = chat_template(lambda name: Path(model["path"], name).read_bytes(), found["files"])
        elif model.get("template") and hub:
            found["chat_template"] = chat_template(partial(hub.read, model["id"], found["revision"]), found["files"])
        return found
    except OSError as error:
        return {"error": {"kind": "missing", "detail": f"{error.filename}: {error.strerror}"}}
    except ModelError as error:
        return {"error": {"kind": error.args[0], "detail": error.args[1]}}


def _find_model(model: ModelQuery, hub: Hub | None) -> FoundModel:
    with_weights = model["weights"]
    if model["id"].startswith("/"):
        return folder_model(Path(model["id"]), None, with_weights)
    revision = downloaded_revision(model)
    if revision:
        with contextlib.suppress(WeightsLacking):  # Then the rest is downloaded, from the same commit.
            return folder_model(Path(model["path"]), revision, with_weights)
    if hub is None:
        raise ModelError("unreachable", "the network is closed")
    return hub_model(hub, model["id"], revision or model["revision"], with_weights)


def facts_of_models(models: list[ModelQuery], hub: Hub | None) -> dict[str, FoundModel | AbsentModel]:
    # In parallel, so that a hub out of reach costs one time-out and not one for each model.
    with ThreadPoolExecutor(8) as pool:
        return dict(pool.map(lambda model: (model["name"], model_facts(model, hub)), models))
