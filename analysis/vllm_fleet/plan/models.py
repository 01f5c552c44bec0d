"""Where each model lives on a host, and what preflight learnt about it."""

from typing import Any

from vllm_fleet.hashing import digest
from vllm_fleet.hostpaths import HostPaths
from vllm_fleet.plan.files import Files
from vllm_fleet.sizing.layout import ModelFacts
from vllm_fleet.study.schema import Model, Study


def model_path(model: Model, paths: HostPaths) -> str:
    if model.id.startswith("/"):
        return model.id
    return str(paths.models / f"{model.id.replace('/', '--')}-{digest([model.id, model.revision])[:6]}")


def plan_model(name: str, study: Study, found: dict[str, Any], files: Files) -> dict[str, Any]:
    model, shape = study.models[name], ModelFacts(found["config"], found["weights_bytes"])
    vocabulary = None
    if shape.model_type == "gpt_oss":
        vocabulary = files.stage(study.vocabulary, study.vocabulary_sha256, "o200k_base.tiktoken", "fleet_vocabulary")
    return {
        "name": name,
        "id": model.id,
        "family": model.family or name,
        "precision": model.precision or shape.precision,
        "path": model_path(model, files.paths),
        "local": model.id.startswith("/"),
        "vocabulary": vocabulary,
        "vocab_size": shape.number("vocab_size"),
        **{key: found[key] for key in ("revision", "files", "download_bytes")},
    }
