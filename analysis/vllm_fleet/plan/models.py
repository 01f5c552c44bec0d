"""Where each model lives on a host, and what preflight learnt about it."""

from dataclasses import replace

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.facts import FoundModel, HostFacts, Installed, ModelQuery
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.plan import ModelPlan
from vllm_fleet.plan.transfers import Staging
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.problems import model_problems
from vllm_fleet.study.builds import Build
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import chosen_models, expand_servers, family_members, tasks_of
from vllm_fleet.study.types import is_url
from vllm_fleet.upstream.versions import DEFAULT_VERSION, embeds_gpt_oss_vocabulary


def model_queries(study: Study, paths: HostPaths) -> list[ModelQuery]:
    """What preflight asks a host: about the chosen models, and about those whose tokenizer may pick their prompts."""
    names = list(chosen_models(study))
    if any(workload.dataset != "random" for workload in study.workloads.values()):
        names += [member for name in names for member in family_members(study, study.family_of(name))]
    if len(study.serve) > 1:  # Served models share the memory, so each is sized beside the others, whatever the filter.
        names += [server.model for server in expand_servers(study.unfiltered()) if server.name in study.serve]
    weights = not study.url  # For a server that runs elsewhere, only the tokenizer is needed.
    queries: list[ModelQuery] = []
    for name in dict.fromkeys(names):
        model = study.models[name]
        path = model_folder(name, study, paths)
        queries.append({"name": name, "id": model.id, "revision": model.revision, "path": path, "weights": weights})
        if any(workload.dataset == "prompts" for workload in study.workloads.values()):
            queries[-1]["template"] = True
    return queries


def model_folder(name: str, study: Study, paths: HostPaths) -> str:
    """The folder of the files that the model's id names. With `quantize`, those are its checkpoint's source."""
    model = study.models[name]
    if model.id.startswith("/"):
        return model.id
    folder = f"{model.id.replace('/', '--')}-{digest([model.id, model.revision])[:6]}"
    if tasks_of(study, name) - {ModelTask.GENERATE}:
        folder += "-pooling"  # A folder without this mark may lack the files that say how the model pools.
    return str(paths.models / (f"{folder}-tokenizer" if study.url else folder))


def found_model(name: str, study: Study, facts: HostFacts) -> FoundModel:
    """Return what the host or the hub said of a model. Raises FleetError if neither has it."""
    lookup = facts["models"][name]
    if lookup["error"] is not None:
        raise FleetError(" ".join(model_problems(study.models[name].id, lookup["error"])))
    return lookup


def shape_of(found: FoundModel, vllm_version: str = DEFAULT_VERSION) -> ModelShape:
    return ModelShape(found["config"], found["weights_bytes"], found["files"], found["side_configs"], vllm_version)


def shape_in(build: Build, found: FoundModel) -> ModelShape:
    """The model as this build reads it. What an image or the user's own venv holds beside vLLM is not known."""
    has_zentorch = "zen" in build.extras if build.installs_wheel else None
    return replace(shape_of(found, build.version), has_zentorch=has_zentorch)


def plan_model(name: str, study: Study, facts: HostFacts, installed: Installed, staging: Staging) -> ModelPlan:
    model = study.models[name]
    found = found_model(name, study, facts)
    shape = shape_of(found)
    vocabulary = None
    if shape.model_type == "gpt_oss" and not study.url and _uses_vocabulary(study, installed, staging.paths):
        vocabulary = _stage_vocabulary(study, staging)
    planned: ModelPlan = {
        "name": name,
        "id": model.id,
        "family": study.family_of(name),
        "precision": model.precision or (None if study.url else shape.precision),
        "served_name": model.served_name or model.id,
        "path": model_folder(name, study, staging.paths),
        "local": model.id.startswith("/"),
        "vocabulary": vocabulary,
        "vocab_size": shape.number("vocab_size"),
        "revision": found["revision"],
        "files": found["files"],
    }
    if checkpoint := found.get("checkpoint"):
        made = checkpoint["made"]
        return {**planned, "path": checkpoint["path"], "local": False, "source": planned["path"], "quantized": made}
    return planned


def _uses_vocabulary(study: Study, installed: Installed, paths: HostPaths) -> bool:
    """Whether servers are given GPT-OSS's vocabulary as a file.

    A build that embeds it needs none, but gets one that is at hand: to take it away would restart a served model.
    """
    if not all(embeds_gpt_oss_vocabulary(build.version) for build in study.builds.values() if not build.client_only):
        return True
    return not is_url(study.vocabulary) or _stage_vocabulary(study, Staging(paths)) in installed["present"]


def _stage_vocabulary(study: Study, staging: Staging) -> str:
    return staging.stage(study.vocabulary, study.vocabulary_sha256, "o200k_base.tiktoken", "fleet_vocabulary")
