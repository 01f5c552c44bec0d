"""Has a host apply one step of provisioning, and follows the step's events to its end."""

import time

from ansible.errors import AnsibleConnectionFailure

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import Applied, Work
from vllm_fleet.contract.host_commands import APPLY_STEP, FOLLOW_JOB, Call
from vllm_fleet.contract.provisioning import ResultEvent, StepReport, StepRequest
from vllm_fleet.control.events import Event
from vllm_fleet.control.preflight.plan_host import read_and_assess
from vllm_fleet.control.provision.claim import this_controller
from vllm_fleet.control.provision.drift import step_input
from vllm_fleet.control.provision.shared_checkpoints import shared_calibrations
from vllm_fleet.control.provision.upload import deliver, describe_progress
from vllm_fleet.control.remote import Remote

_RECONNECT_SECONDS = 300
_PAUSE_SECONDS = 2


def host_step(remote: Remote, name: str, work: Work) -> Applied:
    differences = work["steps"].get(name, [])
    answer: Applied = {"changed": bool(differences), "diff": {"prepared": "".join(f"{each}\n" for each in differences)}}
    if not differences or remote.check_mode:
        return answer
    has_delivered = deliver(remote, work, differences)
    if name == "questions":
        work = _with_pulled_images(remote, work)
    given = step_input(remote, work["plan"], work["missing"])
    if name in ("calibrations", "checkpoints"):
        given["calibrations"] = shared_calibrations(remote, given["checkpoints"])
    result = _apply(remote, {**given, "step": name, "controller": this_controller()})
    if result["error"]:
        raise FleetError(result["error"])
    return {**answer, "changed": has_delivered or result["changed"]}


def _with_pulled_images(remote: Remote, work: Work) -> Work:
    """The work with its questions made again: their keys hold an image's id, which is known once it is pulled."""
    plan = work["plan"]
    if "wheel" not in work["steps"] or not any(build["image"] for build in plan["builds"].values()):
        return work
    missing = read_and_assess(remote, "provision" if "study" in plan else "serve")["missing"]
    return {**work, "missing": missing or work["missing"]}


def _apply(remote: Remote, request: StepRequest) -> ResultEvent:
    while True:
        report = _call_patiently(remote, APPLY_STEP(request))
        result = _follow(remote, report)
        if report["step"] == request["step"]:  # Or it was the job of a controller that is gone.
            return result


def _follow(remote: Remote, report: StepReport) -> ResultEvent:
    seen = 0
    while True:
        for event in report["events"]:
            if event["kind"] == "result":
                return event
            if event["kind"] != "progress":
                remote.emit(Event(event["kind"], event["text"], remote.name))
            elif event is report["events"][-1]:  # After a break, those before it are out of date.
                remote.say_progress(describe_progress(event["doing"], event["seconds"], event["bytes"]))
        seen += len(report["events"])
        report = _call_patiently(remote, FOLLOW_JOB({"controller": this_controller(), "events_seen": seen}))


def _call_patiently(remote: Remote, call: Call[StepReport]) -> StepReport:
    """Calls again after a lost link. That never starts a second job, because the host follows the one that it has."""
    deadline = time.monotonic() + _RECONNECT_SECONDS
    while True:
        try:
            return remote.call(call)
        except AnsibleConnectionFailure:
            if time.monotonic() > deadline:
                raise
            remote.say_progress("the link is lost; trying again")
            time.sleep(_PAUSE_SECONDS)
            remote.transport.reconnect()
