"""A host that fails goes on to the end of the playbook, so that the others do. There it fails, with its problems."""

from collections.abc import Mapping
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.steps import (
    BUILD_SUBSETS,
    COLLECT,
    FETCH_MODELS,
    GIVE_UP,
    LAUNCH_STUDY,
    PREFLIGHT,
    Done,
    Problems,
    Step,
)
from vllm_fleet.control.purposes import PURPOSES
from vllm_fleet.control.remote import Remote

# The steps whose answers list problems, by name.
CONCLUDED: dict[str, Step[Any]] = {
    step.name: step for step in (PREFLIGHT, FETCH_MODELS, BUILD_SUBSETS, LAUNCH_STUDY, COLLECT)
}


def give_up(remote: Remote, purpose: str, task: str, result: Mapping[str, Any]) -> Problems:
    """`result` is that of any Ansible task that failed."""
    failed = [item for item in result.get("results", []) if item.get("failed")] or [result]
    problems = [f"{task} failed. {item.get('msg', 'Run it again with -v.')}" for item in failed]
    PURPOSES[purpose].note(remote, {"problems": problems})
    return {"problems": problems}


def conclude(remote: Remote, steps: list[str]) -> Done:
    """Each of these steps must have answered, unless the host was given up before it: silence is no success."""
    gave_up = remote.has_answered(GIVE_UP)
    problems = []
    for step in (CONCLUDED[name] for name in steps):
        if gave_up and not remote.has_answered(step):
            continue
        answer = remote.answer_of(step)
        if answer.get("failed"):
            if not gave_up:
                problems.append(answer["msg"])
        elif not answer.get("skipped"):
            problems += answer["problems"]
    if gave_up:
        problems += remote.answer_of(GIVE_UP)["problems"]
    if problems:
        raise FleetError("\n".join(dict.fromkeys(problems)))
    return {}
