"""What `decide` is asked: its flags, filled in from the hosts' variables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.check_variables import report_options
from vllm_fleet.control.study.report import prices_of
from vllm_fleet.report.options import Options, agreed_options
from vllm_fleet.report.text.formatting import first_few
from vllm_fleet.search.decide.workload import as_first_read
from vllm_fleet.search.rounds import Variables
from vllm_fleet.study.controller_files import controller_file
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import chosen_models
from vllm_fleet.study.types import is_url

EIGHT_BITS = "w8a8"
_LOG = "log"
_LONGEST_NAME = 40  # A server's name adds its precision, variant and build.


@dataclass(frozen=True)
class Question:
    options: Options
    workload_name: str
    workload: Variables
    by_host: dict[str, Variables]  # Its other variables. Its models have an 8-bit form of each that had none.
    added: set[str]  # The names of those forms.

    def variables_for(self, host: str) -> Variables:
        return self.by_host[host] | {"workloads": {self.workload_name: self.workload}}


def question_of(studies: Mapping[str, Study], requests: str | None, wanted: Sequence[str]) -> Question:
    """Raises FleetError for all that can be told to be wrong without a login."""
    for host, study in studies.items():
        if study.url:
            raise FleetError(f"fleet_url: the server behind it on {host} is not ours to choose. Remove it.")
    options = _options_of(studies)
    name, workload = _workload_of(studies, requests)
    by_host = {}
    added: set[str] = set()
    for host, study in studies.items():
        named = _models_of(study, wanted, list(studies.values()))
        if not named:
            raise FleetError(f"--model: name at least one, such as Qwen/Qwen3-4B. {host} has no fleet_models.")
        in_8_bits = _in_8_bits(named)
        added |= set(in_8_bits)
        tuned = {model: each.model_dump(exclude_unset=True) for model, each in study.tuned.items() if model in named}
        variables: Variables = {"models": named | in_8_bits, "tuned": tuned, "only_models": [], "serve": {}}
        if named.keys().isdisjoint(study.models):  # A recipe's settings are for its own models.
            variables |= {"preset": None, "suite": None}
        by_host[host] = variables
    return Question(options, name, workload, by_host, added)


def _options_of(studies: Mapping[str, Study]) -> Options:
    prices = prices_of(studies)
    options = agreed_options({host: report_options(study) for host, study in studies.items()}, prices, "hosts")
    for conflict in options.conflicts:
        raise FleetError(conflict)
    if not options.slo:
        raise FleetError("--slo: give the latency to keep, such as 'ttft:p95<3s,tpot:p95<100ms'. Or set fleet_slo.")
    if prices and (lacking := sorted(studies.keys() - prices.keys())):
        raise FleetError(
            f"fleet_price_per_hour: {first_few(lacking)} must have one too, to be held against {first_few(prices)}. "
            "Set it, or choose the hosts with -l."
        )
    return options


def _workload_of(studies: Mapping[str, Study], requests: str | None) -> tuple[str, Variables]:
    """The first workload that has a log, or else the first. `requests` takes the place of its file."""
    found = []
    for study in studies.values():
        logs = [name for name, each in study.workloads.items() if each.dataset == "prompts"]
        name = next(iter(logs if logs or requests else study.workloads), None)
        if not (name or requests):
            raise FleetError("--requests: give your request log, such as requests.jsonl. Or set fleet_workloads.")
        values: Variables = study.workloads[name].model_dump(exclude_unset=True) if name else {}
        if requests:
            values.pop("sha256", None)
            values |= {"dataset": "prompts", "source": requests}
        if (source := values.get("source")) and not is_url(str(source)):
            variable = "--requests" if requests else f"fleet_workloads.{name}.source"
            values["source"] = str(controller_file(str(source), variable))
        found.append((name or _LOG, as_first_read(values)))
    if any(each != found[0] for each in found):
        raise FleetError("fleet_workloads: the hosts must have one workload. Give them the same, or give --requests.")
    return found[0]


def _models_of(study: Study, wanted: Sequence[str], all_studies: Sequence[Study]) -> dict[str, Variables]:
    """A word is a model of the inventory, by name, family or id. Any other is the id of a new one."""
    if not wanted:
        return {name: _written_out(study, name) for name in chosen_models(study)}
    models: dict[str, Variables] = {}
    for word in dict.fromkeys(wanted):
        for each in (study, *all_studies):
            if known := chosen_models(each.model_copy(update={"only_models": [word]})):
                models |= {name: _written_out(each, name) for name in known}
                break
        else:
            name = _name_for(word, taken={*models, *study.models})
            models[name] = {"id": word, "family": name}
    return models


def _written_out(study: Study, name: str) -> Variables:
    return study.models[name].model_dump(exclude_unset=True) | {"family": study.family_of(name)}


def _name_for(model_id: str, taken: set[str]) -> str:
    last = model_id.rstrip("/").rpartition("/")[2].lower()
    base = re.sub(r"[^a-z0-9.]+", "-", last).strip("-.")[:_LONGEST_NAME] or "model"
    name, number = base, 1
    while name in taken:
        number += 1
        name = f"{base}-{number}"
    return name


def _in_8_bits(models: dict[str, Variables]) -> dict[str, Variables]:
    """A family of several has the precisions that its user wants."""
    families = [model["family"] for model in models.values()]
    added = {}
    for name, model in models.items():
        if families.count(model["family"]) == 1 and not model.get("quantize") and f"{name}-{EIGHT_BITS}" not in models:
            kept = {key: value for key, value in model.items() if key != "precision"}
            added[f"{name}-{EIGHT_BITS}"] = kept | {"quantize": EIGHT_BITS}
    return added
