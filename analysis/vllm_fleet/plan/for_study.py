"""The plan of a study on one host."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths, subset_marker
from vllm_fleet.contract.facts import HostFacts, Installed, Proof
from vllm_fleet.contract.plan import OwnServer, ServerAtUrl, SizedStudy, StudyAssessment, StudyPlan, Unit
from vllm_fleet.contract.run_record import Hardware, HostRecord
from vllm_fleet.contract.starts import team_of
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ServerKind
from vllm_fleet.plan.build_questions import BuildQuestions
from vllm_fleet.plan.common_parts import Software
from vllm_fleet.plan.host_checks import build_warnings, setup_problems
from vllm_fleet.plan.installs import installed_builds
from vllm_fleet.plan.load_points import PointPlanner
from vllm_fleet.plan.missing_from_host import missing_from_host
from vllm_fleet.plan.quality_checks import min_score_problems
from vllm_fleet.plan.request_lengths import RequestLengths
from vllm_fleet.plan.rivals import spare_of_rivals, teams_of
from vllm_fleet.plan.run_order import blocks_of, run_order
from vllm_fleet.plan.server_command import base_env, with_preloads
from vllm_fleet.plan.sized_servers import size_servers
from vllm_fleet.plan.slices import in_slices
from vllm_fleet.plan.slo_miss_thresholds import clear_misses
from vllm_fleet.plan.subsets import SubsetPlanner, tokenizer_model
from vllm_fleet.plan.time_estimates import TimeEstimates
from vllm_fleet.plan.units import unit_to_measure
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.problems import host_problems
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers

_SPARE_PORT_OFFSETS = range(71, 80)  # Clear of the next few, which a host's other servers tend to have.
_HIGHEST_PORT = 65535
_BEHIND_A_URL = cast(Hardware, dict.fromkeys(Hardware.__annotations__))
_IS_SERVING = (
    "The host is serving, which would spoil the measurement. Pass --pause-serving (fleet_pause_serving), "
    "under systemd, to stop its servers for the study and bring them back after it."
)


def study_ports(study: Study) -> list[int]:
    """fleet_port, and those that measured servers may take in its place or beside it."""
    if study.url:
        return []
    direction = 1 if study.port + _SPARE_PORT_OFFSETS[-1] <= _HIGHEST_PORT else -1
    return [study.port, *(study.port + direction * offset for offset in _SPARE_PORT_OFFSETS)]


def _measured_ports(study: Study, facts: HostFacts, installed: Installed) -> list[int]:
    """The ports for measured servers. None is a served one, as they have no key and may be another model."""
    served = installed["once_served_ports"]
    ports = [port for port in study_ports(study)[1:] if port not in served and port not in facts["busy_ports"]]
    if study.url or study.port not in served:
        return [study.port, *ports]
    if not ports:
        raise FleetError(f"fleet_port: {study.port} is for serving, and no spare port is free. Give the study another.")
    return ports


def assess_study(name: str, study: Study, facts: HostFacts, installed: Installed, paths: HostPaths) -> StudyAssessment:
    """Size the study for a host, and list all that stands in its way.

    If it pauses served servers, `facts` must count their memory as available.
    """
    host = host_from_facts(facts)
    is_serving = bool(installed["serving_ports"])
    problems = list(setup_problems(study, facts, paths))
    if is_serving and not study.url and not _pauses_serving(study):
        problems.append(_IS_SERVING)
    subsets = SubsetPlanner(study, facts, installed, paths)
    lengths = RequestLengths(subsets)
    placed = [(server, host) for server in expand_servers(study)]
    check_free = not is_serving or _pauses_serving(study)
    sized = size_servers(study, placed, facts, lengths, check_free, spare_of_rivals(study, facts, lengths))
    problems += lengths.problems
    measured: HostRecord = {"name": name, **(_BEHIND_A_URL if study.url else host.describe())}
    plan = missing = None
    try:
        plan, questions = _accepted_plan(Software(study, facts, installed, sized, paths), subsets, measured)
        problems += min_score_problems(study)
        missing = missing_from_host(plan, questions, _tokenizers_needed(plan, study, facts, installed))
    except FleetError as error:
        problems.append(str(error))
    problems += host_problems(
        facts,
        disk_bytes_needed=missing["disk_bytes"] if missing else 0,
        ranks=max((each.ranks for each in sized.fitted), default=0),
        ports=[] if study.url or study.port in installed["once_served_ports"] else [study.port],
    )
    return {
        "host": measured,
        "problems": list(dict.fromkeys(problems)),
        "skipped": sized.skipped,
        "warnings": build_warnings(study, facts) + sized.warnings,
        "plan": plan,
        "missing": missing,
        "logs": {name: log.summary.profile for name, log in subsets.logs.items()},
    }


def complete_study(plan: SizedStudy, proofs: Mapping[str, Proof]) -> StudyPlan:
    """Add what only installed builds can tell, and a unit for each server and for each engine of a point's own."""
    servers: dict[str, OwnServer | ServerAtUrl] = {}
    for name, server in plan["servers"].items():
        servers[name] = server if server["build"] is None else with_preloads(server, proofs[server["build"]])
    units: dict[str, Unit] = {}
    for point in plan["points"]:
        server = servers[point["server"]]
        if server["build"] is None:
            continue
        needs_server = isinstance(KINDS[point["workload"]["kind"]], ServerKind)
        argv = server["argv"] if needs_server else point["argv"]
        assert argv
        units[point["unit"]] = unit_to_measure(plan, point["unit"], server, argv, proofs[server["build"]]["image"])
    return {**plan, "builds": installed_builds(plan["builds"], proofs), "servers": servers, "units": units}


def _accepted_plan(software: Software, planner: SubsetPlanner, host: HostRecord) -> tuple[SizedStudy, BuildQuestions]:
    """Return the plan without what the builds have refused, and the questions that they have yet to answer."""
    questions = BuildQuestions(software)
    lacked_parsers = questions.choose_parsers()
    plan = _plan(software, planner, host)
    if questions.skip_refused(plan["points"]) or lacked_parsers:
        return _accepted_plan(replace(software), planner, host)  # A copy gathers only what the others need.
    plan["points"] = [questions.as_accepted(point) for point in plan["points"]]
    return plan, questions


def _plan(software: Software, planner: SubsetPlanner, host: HostRecord) -> SizedStudy:
    study, facts, sized = software.study, software.facts, software.sized
    ports = _measured_ports(study, facts, software.installed)
    together = teams_of(study, sized, facts, ports)
    servers: dict[str, OwnServer | ServerAtUrl] = {}
    servers |= {each.server.name: software.server_at(each, study.url or "") for each in sized.at_url}
    for each in sized.fitted:
        name = each.server.name
        servers[name] = software.own_server(each, ports[team_of(together, name).index(name)])
    subsets = planner.plan_all(sized.servers, software.staging)
    estimates = TimeEstimates(study, facts, sized, subsets)
    points = in_slices(study, PointPlanner(software, servers, subsets).points(), together, estimates.of)
    restart = "run" if study.url else study.restart
    # One thread: the client forks, and must leave the cores to the server.
    client_env = base_env(software.client, software.paths)
    client_env |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    if study.url and study.ca_bundle:
        client_env["SSL_CERT_FILE"] = study.ca_bundle
    return {
        **software.provisioning(host),
        "builds": software.builds,
        "study": study.study,
        "fingerprint": study.fingerprint,
        "client_host": host_from_facts(facts).describe() if study.url else None,
        "client_env": client_env,
        "url_version": facts.get("url_version"),
        "servers": servers,
        "skipped": sized.skipped,
        "subsets": subsets,
        "points": points,
        "order": run_order(points, study.repeats, restart, blocks_of(study, sized, facts), together),
        "restart": restart,
        "together": together,
        "attempts": study.attempts,
        "pause_serving": _pauses_serving(study),
        "shapes": estimates.shapes,
        "expected": estimates.of(points),
        "clear_misses": clear_misses(study),
    }


def _pauses_serving(study: Study) -> bool:
    """Whether the study stops the served servers. One of a URL does not, as it may be measuring one of them."""
    return study.pause_serving and study.supervisor == "systemd" and not study.url


def _tokenizers_needed(plan: SizedStudy, study: Study, facts: HostFacts, installed: Installed) -> list[str]:
    unbuilt = [subset for subset in plan["subsets"] if str(subset_marker(subset["path"])) not in installed["present"]]
    return [tokenizer_model(subset["family"], study, facts) for subset in unbuilt]
