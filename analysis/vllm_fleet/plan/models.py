"""Where each model lives on a host, and what preflight learnt about it."""

from typing import Any

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.plan.staging import Staging
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.study.schema import Study


def model_query(name: str, study: Study, paths: HostPaths) -> dict[str, Any]:
    """What preflight asks a host about a model. For a server that runs elsewhere, only the tokenizer is needed."""
    model, weights = study.models[name], not study.url
    folder = f"{model.id.replace('/', '--')}-{digest([model.id, model.revision])[:6]}{'' if weights else '-tokenizer'}"
    path = model.id if model.id.startswith("/") else str(paths.models / folder)
    return {"name": name, "id": model.id, "revision": model.revision, "path": path, "weights": weights}


def plan_model(name: str, study: Study, found: dict[str, Any], files: Staging) -> dict[str, Any]:
    model, shape = study.models[name], ModelShape(found["config"], found["weights_bytes"])
    vocabulary = None
    if shape.model_type == "gpt_oss" and not study.url:
        vocabulary = files.stage(study.vocabulary, study.vocabulary_sha256, "o200k_base.tiktoken", "fleet_vocabulary")
    return {
        "name": name,
        "id": model.id,
        "family": model.family or name,
        "precision": model.precision or (None if study.url else shape.precision),
        "served_name": model.served_name or model.id,
        "path": model_query(name, study, files.paths)["path"],
        "local": model.id.startswith("/"),
        "vocabulary": vocabulary,
        "vocab_size": shape.number("vocab_size"),
        **{key: found[key] for key in ("revision", "files")},
    }
