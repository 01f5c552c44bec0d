"""Everything that can be known before a host is changed."""

from typing import Any

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.host_secrets import secrets_for_host
from vllm_fleet.control.progress import WARNING_PREFIX
from vllm_fleet.control.relay import look_up_models
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.summary import summary_of, update_summary
from vllm_fleet.plan.checks import paths_to_probe
from vllm_fleet.plan.distro import os_packages, package_manager
from vllm_fleet.plan.for_study import plan_host, ports_of
from vllm_fleet.plan.models import model_query
from vllm_fleet.plan.staging import controller_file
from vllm_fleet.study.pins import read_pins
from vllm_fleet.study.schema import PRIVATE
from vllm_fleet.study.servers import chosen_models, require_something_to_run, require_something_to_serve
from vllm_fleet.study.types import is_url

_UNFINISHED = "The controller has not seen this host finish. Run the same command again."


def check_variables(remote: Remote, runs: bool = False, serving: bool = False) -> dict[str, Any]:
    """Touches no host."""
    study = remote.study
    stops_serving = serving and study.serve_state == "removed"
    if runs and not stops_serving:
        (require_something_to_serve if serving else require_something_to_run)(study)
        for build in (build for build in study.builds.values() if build.packages):
            read_pins(controller_file(str(build.packages), "fleet_packages"))
        sources = {f"fleet_workloads.{name}.source": each.source for name, each in study.workloads.items()}
        sources |= {
            f"fleet_builds.{name}.source (fleet_vllm_source)": build.source
            for name, build in study.builds.items()
            if build.origin == "custom" and build.installs_wheel
        }
        for variable, source in sources.items():
            if source and not is_url(source):
                controller_file(source, variable)
    return {
        "systemd": study.supervisor == "systemd",
        "folder": str(remote.study_folder),
        "stops_serving": stops_serving,
        **study.model_dump(include={"baseline", "slo", "target_rate", "serve_batch"}),
    }


def survey(remote: Remote) -> dict[str, Any]:
    """For a search. The host may be running one of its rounds, which is no reason to refuse."""
    try:
        facts = _read_host(remote, serving=False)
    except AnsibleError as error:
        raise FleetError(unreachable(error)) from None
    return {"facts": facts, "study": remote.study.model_dump(mode="json", exclude=PRIVATE, exclude_unset=True)}


def preflight(remote: Remote, record: bool = False, serving: bool = False) -> dict[str, Any]:
    """`state` is ready, running (this same study), idle (nothing to run here) or refused."""
    try:
        if is_running(remote, serving):
            return {"state": "running", "problems": []}
        plan = _plan(remote, serving)
    except (FleetError, AnsibleError) as error:
        problem = str(error) if isinstance(error, FleetError) else unreachable(error)
        if record:
            update_summary(remote, problems=[problem])
        return {"state": "refused", "problems": [problem]}
    state = "refused" if plan["problems"] else "ready" if plan["servers"] else "idle"
    if record and state == "ready":
        update_summary(remote, **summary_of(plan), problems=[_UNFINISHED])
    elif record:
        update_summary(remote, host=plan["host"], skipped=plan["skipped"], problems=plan["problems"])
    return {"state": state, "plan": plan, "problems": plan["problems"] + skipped_lines(plan["skipped"])}


def list_problems(remote: Remote, all_or_nothing: bool = False) -> dict[str, Any]:
    hostvars = remote.task_vars["hostvars"]
    outcomes = {host: hostvars[host]["preflight"] for host in remote.task_vars["ansible_play_hosts"]}
    lines = [f"  {host}: {problem}" for host, outcome in outcomes.items() for problem in outcome["problems"]]
    warnings = [
        f"{host}: {warning}"
        for host, outcome in outcomes.items()
        for warning in outcome.get("plan", {}).get("warnings", [])
    ]
    for warning in warnings:
        remote.say(f"{WARNING_PREFIX}{warning}")
    if lines and all_or_nothing:
        return {
            "failed": True,
            "refused": True,
            "msg": "\n".join(["Nothing was changed, because of these problems:", *lines]),
        }
    if lines:
        remote.say("\n".join(["Preflight found these problems. Whatever can run goes on without them.", *lines]))
    if all(outcome["state"] == "idle" for outcome in outcomes.values()) and not lines:
        raise FleetError("fleet_only_models and fleet_only_precisions leave nothing to run. Check their spelling.")
    return {"problems": [line.strip() for line in lines]}


def is_running(remote: Remote, serving: bool = False) -> bool:
    """Whether the host already runs this study. Another study is an error."""
    active = (remote.agent("busy") or {}).get("active")
    if active and (serving or active["fingerprint"] != remote.study.fingerprint):
        which = "with other settings" if active["study"] == remote.study.study and not serving else "now"
        raise FleetError(
            f"The host is busy: it is running the study {active['study']} {which}. "
            "Wait for it to end, or stop it with `vllm-fleet cancel`."
        )
    return bool(active)


def unreachable(error: AnsibleError) -> str:
    return f"The host could not be reached ({' '.join(error.message.split())[-300:]}). Check its address, user and key."


def skipped_lines(skipped: list[dict[str, Any]]) -> list[str]:
    return [f"{server['server']} is skipped. {reason}" for server in skipped for reason in server["reasons"]]


def _read_host(remote: Remote, serving: bool) -> dict[str, Any]:
    study, paths, secrets = remote.study, remote.paths, secrets_for_host(remote.study)
    queries = [model_query(name, study, paths) for name in chosen_models(study)]
    facts: dict[str, Any] = remote.module(
        "fleet_facts",
        root=str(paths.root),
        ports=ports_of(study, serving),
        paths=paths_to_probe(study),
        models=queries,
        closed_network=study.closed_network,
        hf_token=secrets["hf_token"],
        download_env=secrets["download_env"],
        secrets=secrets["hidden"],
    )["facts"]
    if study.closed_network:
        facts["models"] = look_up_models(study, queries, facts["models"])
    return facts


def _plan(remote: Remote, serving: bool) -> dict[str, Any]:
    study, facts = remote.study, _read_host(remote, serving)
    installed = remote.module(
        "fleet_installed",
        root=str(remote.paths.root),
        user=study.user,
        manager=package_manager(facts),
        packages=os_packages(study, facts),
    )
    return plan_host(remote.name, study, facts, installed, remote.paths, serving)
