"""Puts one question to a program on the Python of a plan's client build."""

from __future__ import annotations

import json
import subprocess

from vllm_fleet.contract.plan import ServingPlan, StudyPlan
from vllm_fleet.host.in_build import client_command
from vllm_fleet.host.system import children
from vllm_fleet.host.system.os_interface import Machine


class NoAnswer(Exception):
    """A script in the build's venv gave no answer. The message says why, in a few words."""


def ask_in_build(
    machine: Machine, plan: StudyPlan | ServingPlan, word: str, question: object, env: dict[str, str], seconds: int
) -> bytes:
    """Returns the last line that the program prints. It runs as the service account, and reads JSON."""
    with children.start(
        machine,
        client_command(machine.paths, plan, word),
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        user=plan["user"],
    ) as program:
        try:
            answer, errors = program.communicate(json.dumps(question).encode(), seconds)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"it took more than {seconds} s") from None
        finally:
            children.end(machine, program.pid, grace_seconds=0)
    if program.returncode:
        lines = errors.decode(errors="replace").strip().splitlines()
        raise NoAnswer(lines[-1][:200] if lines else f"it ended with code {program.returncode}")
    return answer.splitlines()[-1]
