"""The subsets that a host builds: one for each workload and family, so that two precisions get the same prompts."""

from pathlib import Path
from urllib.parse import urlsplit

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import HostPaths, subset_marker
from vllm_fleet.common.secrets import conceal_url
from vllm_fleet.common.untrusted_values import json_object
from vllm_fleet.contract.facts import HostFacts, Installed
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import RequestsRecipe, SubsetPlan, SubsetRecipe
from vllm_fleet.plan.models import found_model, model_folder, shape_of
from vllm_fleet.plan.parquet_files import as_json_lines
from vllm_fleet.plan.request_logs import StoredLog, stored_log
from vllm_fleet.plan.transfers import Staging, checked_sha256
from vllm_fleet.prompts.row_files import is_parquet, kind_of_file
from vllm_fleet.sizing.layout import context_limit
from vllm_fleet.study.controller_cache import cache_folder
from vllm_fleet.study.controller_files import controller_file
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, expand_servers, family_members
from vllm_fleet.study.types import is_url
from vllm_fleet.study.workloads import SHAREGPT_SHA256, SHAREGPT_URL, Workload
from vllm_fleet.upstream.flags import CHAT_TEMPLATE, CHAT_TEMPLATE_OPTIONS, flag_value


class SubsetPlanner:
    """Plans subsets. Its methods raise FleetError if a dataset or a tokenizer cannot be had."""

    def __init__(self, study: Study, facts: HostFacts, installed: Installed, paths: HostPaths) -> None:
        self.study = study
        self._facts = facts
        self._counted = installed["subsets"]
        self._paths = paths
        # By workload, so that a large file is hashed once.
        self._stagings: dict[str, Staging] = {}
        self.logs: dict[str, StoredLog] = {}

    def plan_all(self, servers: list[Server], staging: Staging) -> list[SubsetPlan]:
        """Return the subsets that these servers need, and add their datasets to `staging`."""
        subsets = []
        for name, workload in self.study.workloads.items():
            families = dict.fromkeys(self.study.family_of(each.model) for each in servers if name in each.workloads)
            if workload.dataset != "random" and families:
                subsets += [self.plan(name, family) for family in families]
                staging.uploads |= self._stagings[name].uploads
                staging.downloads |= self._stagings[name].downloads
        return subsets

    def plan(self, name: str, family: str) -> SubsetPlan:
        workload = self.study.workloads[name]
        model = tokenizer_model(family, self.study, self._facts)
        found = found_model(model, self.study, self._facts)
        subset: SubsetPlan = {"workload": name, "family": family, "origin": conceal_url(_source(workload)), "path": ""}
        # Before 0.35, the chat endpoint fails if GPT-OSS goes on after its end token, as a fixed length makes it.
        avoids_chat = shape_of(found).model_type == "gpt_oss" and not workload.natural_stop
        if workload.dataset == "sharegpt" and workload.rules.task is ModelTask.GENERATE and not avoids_chat:
            subset["recipe"] = self._first_turns(name, model)
            subset["path"] = str(self._paths.subsets / f"{digest([subset['recipe'], found['revision']])}.json")
        else:
            subset["requests"] = self._requests(name, model, avoids_chat)
            inputs = [subset["requests"], found["revision"]]
            if template_hash := self._facts["file_hashes"].get(subset["requests"]["chat_template"] or ""):
                inputs.append(template_hash)
            subset["path"] = str(self._paths.subsets / f"{digest(inputs)}.jsonl")
            subset["sizing"] = self._counted.get(str(subset_marker(subset["path"])))
        return subset

    def log(self, name: str) -> StoredLog:
        """The request log of a workload with `dataset: prompts`."""
        if name not in self.logs:
            self.logs[name] = stored_log(self.study, name)
        return self.logs[name]

    def file_at_hand(self, name: str) -> Path | None:
        """The workload's dataset as the host will get it, unless it is at a URL."""
        self._dataset(name)
        return next((Path(upload["src"]) for upload in self._stagings[name].uploads.values()), None)

    def _first_turns(self, name: str, model: str) -> SubsetRecipe:
        workload = self.study.workloads[name]
        return {
            "source": self._dataset(name),
            "tokenizer": model_folder(model, self.study, self._paths),
            "min_tokens": workload.token_range[0],
            "max_tokens": workload.token_range[1],
            "count": workload.subset_size or workload.most_prompts,
            "layout": "sharegpt",
            "output_tokens": workload.longest_reply,
        }

    def _requests(self, name: str, model: str, always_render: bool) -> RequestsRecipe:
        workload = self.study.workloads[name]
        first_turn_only = workload.dataset == "sharegpt"
        is_filtered = first_turn_only or "prompt_tokens" in workload.model_fields_set
        # Of the model whose tokenizer it is, and whatever the filters leave, so that all servers get the same rows.
        server = next(each for each in expand_servers(self.study.unfiltered()) if each.model == model)
        shape = shape_of(found_model(model, self.study, self._facts), self.study.builds[server.build].version)
        settings = server.settings
        extra_args = settings.concealed().extra_args
        recipe: RequestsRecipe = {
            "source": self._dataset(name),
            "tokenizer": model_folder(model, self.study, self._paths),
            "task": workload.rules.task.value,
            "count": workload.subset_size or workload.most_prompts,
            "token_range": list(workload.token_range) if is_filtered else None,
            "context_limit": context_limit(shape, settings),
            "first_turn_only": first_turn_only,
            "batch_size": workload.batch_size,
            "output_tokens": workload.longest_reply,
            "always_render": always_render,
            "chat_template": flag_value(extra_args, CHAT_TEMPLATE) or None,
            # vLLM itself says what is wrong with bad JSON.
            "template_options": json_object(flag_value(extra_args, CHAT_TEMPLATE_OPTIONS)) or {},
        }
        if workload.dataset == "prompts":
            summary = self.log(name).summary
            recipe["log"] = {"profile": summary.profile, "rows": summary.rows}
            is_regrouped = workload.rules.task is ModelTask.EMBED and workload.batch_size
            recipe["most"] = summary.subset_size // (workload.batch_size or 1) if is_regrouped else summary.subset_size
        return recipe

    def _dataset(self, name: str) -> str:
        """Return the path of a workload's dataset on the host."""
        workload = self.study.workloads[name]
        if name not in self._stagings and workload.dataset == "prompts":
            sample = self.log(name).sample
            self._stagings[name] = Staging(self._paths)
            self._stagings[name].stage_private(sample)
        elif name not in self._stagings:
            self._stagings[name] = self._stage(workload, f"fleet_workloads.{name}.source")
        staging = self._stagings[name]
        return next(iter({**staging.uploads, **staging.downloads}))

    def _stage(self, workload: Workload, variable: str) -> Staging:
        source = _source(workload)
        sha256 = workload.sha256
        file_name = urlsplit(source).path if is_url(source) else source
        if is_url(source) and file_name.lower().endswith(".parquet"):
            raise FleetError(f"{variable}: only the controller reads Parquet. Save the file there, and give its path.")
        if not is_url(source) and is_parquet(path := controller_file(source, variable)):
            checked_sha256(path, sha256, variable)
            source = str(as_json_lines(path, cache_folder(self.study) / "parquet"))
            sha256 = None
        staging = Staging(self._paths)
        staging.stage(source, sha256, f"dataset{kind_of_file(file_name)}", variable)
        for download in staging.downloads.values():
            if download["url"] == SHAREGPT_URL:  # After staging, so that hosts find their copy where it has been.
                download["sha256"] = sha256 or SHAREGPT_SHA256
        for upload in staging.uploads.values():
            upload["mode"] = "0600"  # Prompts may be private.
        return staging


def tokenizer_model(family: str, study: Study, facts: HostFacts) -> str:
    """The model whose tokenizer picks a family's prompts: its first that can be had, even if that one is not run."""
    return next(name for name in family_members(study, family) if facts["models"][name]["error"] is None)


def _source(workload: Workload) -> str:
    return workload.source or SHAREGPT_URL
