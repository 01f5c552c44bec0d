"""From `decide`'s flags to its candidates: reads the variables and the hosts, and says what will be tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.plan_output import budget_words, plan_view
from vllm_fleet.cli.search.run_on_hosts import Search, studies_of
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.kinds import CLIENT_KINDS
from vllm_fleet.plan.models import shape_of
from vllm_fleet.plan.quality_checks import min_score_problems
from vllm_fleet.plan.request_logs import stored_log
from vllm_fleet.report.options import Options
from vllm_fleet.report.text.formatting import listed, money
from vllm_fleet.report.text.traffic import traffic_lines
from vllm_fleet.results.native.decision import Decision
from vllm_fleet.search.confirm_hosts import has_demand
from vllm_fleet.search.decide.candidates import Setup, setups_on
from vllm_fleet.search.decide.question import Question, question_of
from vllm_fleet.search.decide.stored import resumed, stored_decision
from vllm_fleet.search.rounds import SearchStopped, Variables


@dataclass(frozen=True)
class Prepared:
    search: Search
    folder: Path  # Of its study.
    options: Options
    setups: dict[str, Setup]  # By the candidate's name.
    decision: Decision


def prepare(target: Target, requests: str | None, models: Sequence[str], max_minutes: float) -> Prepared:
    studies = studies_of(target)
    question = question_of(studies, requests, models)
    search = _read_hosts(target, question)
    if not search.hosts:
        search.exit([], as_json=False, failed=True, undecided=False)
    if len({each.folder for each in search.hosts.values()}) > 1:
        raise FleetError("fleet_study: the hosts must be in one study. Give them one, as with -e fleet_study=NAME.")
    setups = []
    for host, found in search.hosts.items():
        setups += setups_on(host, found.study, found.facts, question.added)
    _require_a_question(setups, question.options)

    subject = setups[0].subject
    folder = search.hosts[subject.host_name].folder
    log = stored_log(subject.study, subject.workload_name) if subject.workload.dataset == "prompts" else None
    keys = {name: value for name, value in question.workload.items() if name != "source"}
    earlier = stored_decision(folder, digest([keys, log and log.summary.profile]))
    options = question.options
    ids = sorted({setup.candidate.model_id for setup in setups})
    terms = digest([ids, str(options.slo), options.target_rate, options.min_score])
    decision = resumed(earlier, [setup.candidate for setup in setups], search.failures, terms)
    for candidate in decision.candidates:
        if candidate.host in studies:
            candidate.price = studies[candidate.host].price_per_hour
    search.failures = dict(decision.failed_hosts)
    prices = {each.host: each.price for each in decision.candidates if each.price}
    prepared = Prepared(
        search,
        folder,
        replace(options, prices=prices, baseline=None),
        {setup.candidate.name: setup for setup in setups},
        decision,
    )
    for lead, words in traffic_lines(log.summary.profile) if log else []:
        search.say(f"{lead}: {words}")
    # A killed search may have left a round running, and no host is planned beside that.
    if earlier.has_ended:
        search.run({host: [partial(_plan_first_starts, prepared, host)] for host in search.hosts})
        decision.failed_hosts |= search.failures
    search.say(_limit_words(prepared, max_minutes))
    return prepared


def _read_hosts(target: Target, question: Question) -> Search:
    """Reads the hosts, and reads them again if the first model shows the workload to be of another kind."""
    search = Search(target, "decide", None, {host: question.variables_for(host) for host in question.by_host})
    for found in search.hosts.values():
        lookup = found.facts["models"][next(iter(found.study.models))]
        task = shape_of(lookup).task if lookup["error"] is None else None
        kind = next((each.name for each in CLIENT_KINDS.values() if each.task is task), None)
        if kind and "kind" not in question.workload and kind != found.study.workloads[question.workload_name].kind:
            return _read_hosts(target, replace(question, workload=question.workload | {"kind": kind}))
    return search


def _require_a_question(setups: list[Setup], options: Options) -> None:
    if not setups:
        raise FleetError("fleet_only_precisions leaves nothing to try. Check its spelling.")
    found = {setup.subject.server.model for setup in setups if not setup.subject.problems}
    for setup in setups:
        if setup.subject.server.model not in found:
            raise FleetError(" ".join(setup.subject.problems))
    subject = setups[0].subject
    assert options.slo
    subject.applicable_slo(options.slo)
    if not has_demand(subject):
        raise FleetError(
            "--target-rate: the requests have no times, so nothing says how many come at the peak. "
            "Give that, in requests a second, or a log whose rows have a `timestamp`."
        )
    for problem in min_score_problems(subject.study):
        raise FleetError(problem)


def _plan_first_starts(prepared: Prepared, host: str) -> None:
    """Says what the host is to try and how long that may take, and drops what cannot work there."""
    new = [each for each in prepared.decision.candidates if each.host == host and not (each.starts or each.tuned_from)]
    if not new:
        return
    view = plan_view(host, prepared.search.plan(host, _as_one_study([prepared.setups[each.name] for each in new])))
    if view["problems"]:
        raise SearchStopped("\n".join(view["problems"]))
    skipped = {each["server"]: " ".join(each["reasons"]) for each in view["skipped"]}
    for candidate in new:
        candidate.refusal = skipped.get(candidate.server)
    if names := [each.server for each in new if not each.refusal]:
        estimate = f" That is estimated at {words}." if (words := budget_words(view)) else ""
        prepared.search.say(f"{host} will first try {listed(names)}, in one start each.{estimate}")


def _as_one_study(setups: list[Setup]) -> Variables:
    """The user's variants and builds, with those of these models. A layout of ours is planned when it is tried."""
    subject = setups[0].subject
    study = subject.study
    models = {setup.subject.server.model for setup in setups}
    return {
        "models": {name: study.models[name].model_dump(exclude_unset=True) for name in study.models if name in models},
        "builds": {name: build.model_dump() for name, build in study.builds.items()},
        "client_build": study.client,
        "workloads": {subject.workload_name: subject.workload.model_dump(exclude_unset=True)},
        "tuned": {name: each.model_dump(exclude_unset=True) for name, each in study.tuned.items() if name in models},
        "quality": any(setup.is_checked for setup in setups),
        "stop_at_slo": True,
        "repeats": 1,
        "restart": "repeat",
        "slices": 1,
        "only_precisions": [],
    }


def _limit_words(prepared: Prepared, max_minutes: float) -> str:
    decision = prepared.decision
    minutes = max(max_minutes - decision.seconds / 60, 0)
    words = (
        f"It stops as soon as it can recommend, and begins nothing that it expects to end after {minutes:.0f} minutes"
    )
    words += f" more, as {decision.seconds / 60:.0f} are spent." if decision.seconds else "."
    idle = {*decision.released, *decision.failed_hosts}
    if hourly := sum(price for host, price in prepared.options.prices.items() if host not in idle):
        words += f" On all the hosts, that long would cost {money(hourly * minutes / 60, prepared.options.currency)}."
    return words
