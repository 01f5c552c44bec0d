"""The subsets that a host builds: one for each workload and family, so that two precisions get the same prompts."""

from pathlib import Path
from urllib.parse import urlsplit

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.plan import SubsetPlan, SubsetRecipe
from vllm_fleet.plan.models import found_model, model_folder
from vllm_fleet.plan.staging import Staging
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, family_members
from vllm_fleet.study.workloads import SHAREGPT_URL


def plan_subsets(study: Study, facts: HostFacts, servers: list[Server], staging: Staging) -> list[SubsetPlan]:
    subsets: list[SubsetPlan] = []
    for name, workload in study.workloads.items():
        families = dict.fromkeys(study.family_of(server.model) for server in servers if name in server.workloads)
        if workload.dataset == "random" or not families:
            continue
        source = workload.source or SHAREGPT_URL
        file_name = "dataset.txt" if Path(urlsplit(source).path).suffix.lower() == ".txt" else "dataset.json"
        dataset = staging.stage(source, workload.sha256, file_name, f"fleet_workloads.{name}.source")
        for family in families:
            model = tokenizer_model(family, study, facts)
            recipe: SubsetRecipe = {
                "source": dataset,
                "tokenizer": model_folder(model, study, staging.paths),
                "min_tokens": workload.token_range[0],
                "max_tokens": workload.token_range[1],
                "count": workload.subset_size or workload.most_prompts,
                "layout": "sharegpt" if workload.dataset == "sharegpt" else "custom",
                "output_tokens": max(workload.output_tokens),
            }
            suffix = ".json" if workload.dataset == "sharegpt" else ".jsonl"
            path = staging.paths.subsets / (digest([recipe, found_model(model, study, facts)["revision"]]) + suffix)
            subsets.append({"workload": name, "family": family, "origin": source, "path": str(path), "recipe": recipe})
    return subsets


def tokenizer_model(family: str, study: Study, facts: HostFacts) -> str:
    """The model whose tokenizer picks a family's prompts: its first that can be had, even if that one is not run."""
    return next(name for name in family_members(study, family) if facts["models"][name]["error"] is None)
