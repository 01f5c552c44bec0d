"""Reads a host before anything there is changed."""

from functools import partial

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import Surveyed
from vllm_fleet.contract.facts import HostFacts, HostQuery, Installed
from vllm_fleet.contract.host_commands import FACTS
from vllm_fleet.control.airgap.downloads import look_up_models
from vllm_fleet.control.check_variables import hand_over_study
from vllm_fleet.control.preflight.request_logs import prepare_logs
from vllm_fleet.control.progress_text import problem_of
from vllm_fleet.control.provision.secrets import download_secrets_for_host
from vllm_fleet.control.provision.shared_checkpoints import is_calibrated
from vllm_fleet.control.remote import Remote
from vllm_fleet.plan.checkpoints import with_checkpoints
from vllm_fleet.plan.common_parts import base_url
from vllm_fleet.plan.host_checks import paths_in_flags, paths_to_probe
from vllm_fleet.plan.models import model_queries
from vllm_fleet.plan.request_lengths import RequestLengths
from vllm_fleet.plan.subsets import SubsetPlanner
from vllm_fleet.study.servers import expand_servers


def read_host(remote: Remote, ports: list[int]) -> tuple[HostFacts, Installed]:
    study = remote.study
    secrets = download_secrets_for_host(study)
    queries = model_queries(study, remote.paths)
    query: HostQuery = {
        "ports": ports,
        "paths": paths_to_probe(study),
        "flag_paths": paths_in_flags(study),
        "models": queries,
        "venvs": [build.venv for build in study.builds.values() if build.venv],
        "images": [build.image for build in study.builds.values() if build.image and build.image != "official"],
        "engine": study.container_engine,
        "closed_network": study.closed_network,
        "hf_token": secrets["hf_token"],
        "download_env": secrets["download_env"],
        "hidden": secrets["hidden"],
        "server": {"url": base_url(study.url), "key": study.key, "ca_bundle": study.ca_bundle} if study.url else None,
    }
    reading = remote.call(FACTS(query))
    facts = reading["facts"]
    if study.closed_network:
        facts["models"] = look_up_models(study, queries, facts["models"])
    installed = reading["installed"]
    return with_checkpoints(study, facts, installed, remote.paths, partial(is_calibrated, study)), installed


def survey(remote: Remote, folder: str) -> Surveyed:
    """Reads a host for a search. It may be running one of the search's rounds, which is no reason to refuse."""
    try:
        facts, installed = read_host(remote, ports=[])
    except AnsibleError as error:
        raise FleetError(problem_of(error)) from None
    prepare_logs(remote)
    longest = _longest_requests(remote, facts, installed)
    return {"facts": facts, "longest_requests": longest, **hand_over_study(remote, folder)}


def _longest_requests(remote: Remote, facts: HostFacts, installed: Installed) -> list[int]:
    study = remote.study
    if not any(workload.is_sized_by_its_rows for workload in study.workloads.values()):
        return []
    lengths = RequestLengths(SubsetPlanner(study, facts, installed, remote.paths))
    servers = [server for server in expand_servers(study) if facts["models"][server.model]["error"] is None]
    return [each.counted for server in servers for each in lengths.of(server).values() if each.counted]
