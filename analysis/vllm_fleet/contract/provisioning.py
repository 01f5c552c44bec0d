"""What the controller and a host say to each other while the host is provisioned: claims, checks, steps and jobs."""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from vllm_fleet.contract.build_questions import BuildQuestion
from vllm_fleet.contract.checkpoints import Calibration, CheckpointOrder
from vllm_fleet.contract.facts import FileState, Proof
from vllm_fleet.contract.host_secrets import HostSecrets
from vllm_fleet.contract.plan import BuildPlan, ModelDownload, SizedServing, SizedStudy, Unit
from vllm_fleet.contract.progress import ActiveStudy

CLAIM_LOST = (
    "This command lost its claim on the host: another controller took it, or `vllm-fleet cancel` was run. "
    "Run the same command again when the host is free."
)


class PlannedFile(TypedDict):
    """A file that the provision role writes, from a template or with this content."""

    dest: str
    mode: str
    stage: Literal["agent", "units"]
    template: str | None  # Its name in templates/.
    unit: Unit | None  # The server that the template is about.
    content: str | None


class ClaimRequest(TypedDict):
    controller: str
    replaces: str | None  # A holder that is known to be dead.
    keeps_job: bool  # Provisioning follows a job that an earlier controller left. Any other work ends it.


class Claim(TypedDict):
    holder: str | None  # None while a study runs, which keeps controllers out by itself.
    active: ActiveStudy | None


class StepInput(TypedDict):
    """What every step is given."""

    plan: SizedStudy | SizedServing
    secrets: HostSecrets
    models: list[ModelDownload]  # Those that the host lacks.
    questions: list[BuildQuestion]  # Those that its builds have not answered.
    checkpoints: list[CheckpointOrder]  # Those that it is still to make.
    quantizer: BuildPlan | None
    calibrations: dict[str, Calibration]  # By a checkpoint's folder. Only the steps that use them are given any.
    closed_network: bool  # Then it downloads nothing.


class CheckRequest(StepInput):
    files: list[str]
    controller: str | None  # If it must still hold the claim.


class HostCheck(TypedDict):
    differences: dict[str, list[str]]  # By step, for those that have any.
    stale: list[str]  # Those of the differences with which nothing may start.
    outside: list[str]  # What the steps will make outside the root.
    problems: list[str]  # What the steps could not do under this controller's claim.
    proofs: dict[str, Proof]  # Of the builds that are still what was proved.
    files: dict[str, FileState]  # Of those that exist.


class StepRequest(StepInput):
    step: str
    controller: str


class FollowRequest(TypedDict):
    controller: str
    events_seen: int


class ProgressEvent(TypedDict):
    kind: Literal["progress"]
    doing: str
    seconds: float
    bytes: int | None  # Written so far, if they can be seen.


class MessageEvent(TypedDict):
    kind: Literal["warning", "problem"]  # A problem costs only the runs that needed what failed.
    text: str


class ResultEvent(TypedDict):
    """The last event of every step."""

    kind: Literal["result"]
    changed: bool
    error: str | None


StepEvent = Union[ProgressEvent, MessageEvent, ResultEvent]


class StepReport(TypedDict):
    step: str  # Another than the one that was asked for, if an earlier controller's job must end first.
    events: list[StepEvent]
