"""Compares a host with its plan, in one visit: so a rerun skips what is in place, and nothing stale is started."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from vllm_fleet.common.collection_files import COLLECTION
from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.facts import Proof
from vllm_fleet.contract.host_commands import CHECK_HOST
from vllm_fleet.contract.plan import Missing, ServingPlan, SizedServing, SizedStudy, StudyPlan
from vllm_fleet.contract.provisioning import HostCheck, PlannedFile, StepInput
from vllm_fleet.control.provision.claim import this_controller
from vllm_fleet.control.provision.secrets import secrets_for_plan
from vllm_fleet.control.remote import Remote
from vllm_fleet.plan.for_serving import complete_serving
from vllm_fleet.plan.for_study import complete_study
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.plan.provisioned_files import planned_files


@dataclass(frozen=True)
class Drift:
    plan: StudyPlan | ServingPlan  # Completed with the host's proofs, and with stand-ins for those that it lacks.
    texts: dict[str, str]  # What each of the plan's files should hold, by its path.
    files: list[PlannedFile]  # Those that differ.
    found: HostCheck

    @property
    def unproved(self) -> list[str]:
        """The names of the builds that are absent, or no longer what was proved."""
        return [name for name in self.plan["builds"] if name not in self.found["proofs"]]

    @property
    def has_differences(self) -> bool:
        return bool(self.files or self.found["differences"])

    def require_in_place(self) -> None:
        if stale := [*self.found["stale"], *(file["dest"] for file in self.files)]:
            raise FleetError(
                f"The host is not provisioned for these variables: {', '.join(stale)} would change. "
                "Tags left a stage out, or another controller has been here since. Run it again with every stage."
            )


def find_drift(
    remote: Remote, sized: SizedStudy | SizedServing, missing: Missing | None = None, is_claimed: bool = False
) -> Drift:
    """Finds what differs from the plan. With `is_claimed` it renews the claim, or raises FleetError if that is lost."""
    stand_ins = expected_proofs(sized["builds"])
    found = remote.call(
        CHECK_HOST(
            {
                **step_input(remote, sized, missing),
                "files": [file["dest"] for file in planned_files(_completed(sized, stand_ins))],
                "controller": this_controller() if is_claimed else None,
            }
        )
    )
    plan = _completed(sized, stand_ins | found["proofs"])
    texts = {}
    differing = []
    for file in planned_files(plan):
        text = texts[file["dest"]] = _text_of(remote, plan, file)
        expected = {"sha256": hashlib.sha256(text.encode()).hexdigest(), "mode": int(file["mode"], 8)}
        if found["files"].get(file["dest"]) != expected:
            differing.append(file)
    return Drift(plan, texts, differing, found)


def step_input(remote: Remote, plan: SizedStudy | SizedServing, missing: Missing | None) -> StepInput:
    return {
        "plan": plan,
        "secrets": secrets_for_plan(remote.study, plan),
        "models": missing["models"] if missing else [],
        "questions": missing["questions"] if missing else [],
        "checkpoints": missing["checkpoints"] if missing else [],
        "quantizer": missing["quantizer"] if missing else None,
        "calibrations": {},
        "closed_network": remote.study.closed_network,
    }


def _completed(sized: SizedStudy | SizedServing, proofs: Mapping[str, Proof]) -> StudyPlan | ServingPlan:
    if "study" in sized:
        return complete_study(cast(SizedStudy, sized), proofs)
    return complete_serving(sized, proofs)


def _text_of(remote: Remote, plan: StudyPlan | ServingPlan, file: PlannedFile) -> str:
    if file["template"] is None:
        return file["content"] or ""
    return remote.render(COLLECTION / "templates" / file["template"], host_plan=plan, provision_server=file["unit"])
