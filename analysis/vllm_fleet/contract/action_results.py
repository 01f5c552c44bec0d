"""The collection's action plugins, and what each answers.

Ansible gives a meaning to `changed`, `failed`, `skipped` and `warnings` at the top of an answer.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, Literal, TypedDict, TypeVar

from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.host_commands import Changed
from vllm_fleet.contract.plan import (
    Missing,
    ServingAssessment,
    ServingPlan,
    SizedServing,
    SizedStudy,
    StudyAssessment,
    StudyPlan,
)
from vllm_fleet.contract.progress import NotStarted, StudyProgress, Unreachable
from vllm_fleet.contract.provisioning import PlannedFile
from vllm_fleet.contract.rollout_and_status import ServerChange, ServerStatus
from vllm_fleet.contract.run_record import ServerSettings
from vllm_fleet.contract.typing_compat import NotRequired

Answer = TypeVar("Answer")


@dataclass
class Step(Generic[Answer]):
    """A plugin whose answers the commands read."""

    name: str
    with_key: str | None = None  # What tells this answer from the plugin's others in the same playbook.


class Problems(TypedDict):
    problems: list[str]


class ReportOptions(TypedDict):
    baseline: str | None
    slo: str | None
    target_rate: float | None
    currency: str | None
    min_score: float | None


class SelectedHosts(TypedDict):
    hosts: list[str]
    group: str  # A name that no group has yet.


class Escalation(TypedDict):
    """The values of Ansible's keywords of these names, for our tasks on a host."""

    become: bool
    become_user: str | None


class NotSelected(Escalation):
    chosen: bool  # False for a host that is not ours, or if tags select none of the stages.
    purpose: str | None  # What the host is to be provisioned for, if anything.


class Checked(NotSelected):
    stages: list[str]  # Those that tags select.
    folder: str  # The study's, on the controller.
    host_folder: str
    serve_batch: int


Purpose = Literal["plan", "provision", "bench", "serve"]
"""What a host is read and provisioned for. Only `bench` leaves a note for the report."""

PreflightState = Literal["ready", "running", "idle", "refused", "skipped"]
"""`running` is with this same study, `idle` with nothing to run here, and `skipped` if servers are only removed."""


class Work(TypedDict):
    """What provisioning is to do on a host."""

    plan: SizedStudy | SizedServing
    missing: Missing
    steps: dict[str, list[str]]  # Those that are to be applied, each with what differs.
    units: list[str]
    outside: list[str]  # What the steps will make outside the root.


class Locations(TypedDict):
    """Paths on the host."""

    root: str
    venvs: dict[str, str]  # By build.
    models: dict[str, str]


class Previewed(TypedDict):
    servers: list[ServerChange]
    is_out_of_service: bool  # It serves nothing, or one of its servers does not work.


class Preflight(Problems):
    state: PreflightState
    assessment: StudyAssessment | ServingAssessment | None  # None if the host was not read.
    work: Work | None  # None unless the host is ready, and something is missing or has changed.
    locations: Locations | None
    preview: Previewed | None  # Of what `serve` would change.


class Replanned(Preflight):
    plan: StudyPlan | ServingPlan
    files: list[PlannedFile]  # Those that differ on the host.


class StudyFile(TypedDict):
    study_file: str  # The variables may hold secrets, so they are in a private file and not in the answer.


class Surveyed(StudyFile):
    facts: HostFacts
    longest_requests: list[int]  # The tokens of each that the host has counted, among the study's files of requests.


class Claimed(Changed):
    ours: bool  # False if another controller has just launched this study.
    link: str  # The claim's path on the host.
    controller: str  # Its target.


class Applied(Changed):
    diff: dict[str, str]  # What --diff shows.


class FailedTask(TypedDict, total=False):
    """Ansible's result of any task that failed."""

    msg: str
    results: list[Mapping[str, object]]  # Of a loop.


class Failure(TypedDict):
    task: str
    result: FailedTask
    is_reported: bool


class ServedListing(TypedDict):
    name: str
    model: str
    other_names: list[str]
    url: str
    listen: str
    port: int
    needs_key: bool
    unit: str
    settings: ServerSettings


class Served(Changed):
    servers: list[ServedListing]
    balancer_folder: NotRequired[str]  # On the controller, with haproxy.cfg and alerts.yml.


class Turn(TypedDict):
    """What a host carries from one turn at a fork to the next."""

    number: int
    lost_since: float | None  # On the controller's monotonic clock.
    shown_failures: list[str]


class Collected(Changed, Problems):
    state: Literal["not started", "running", "incomplete", "done"] | None  # None if the host did not say.
    keys: list[str | None]  # Of the planned runs, if the study ran to its end.
    next_turn: Turn | None  # None unless the host gave up its fork before the study's end.


class HostStatus(Problems):
    study: str
    progress: StudyProgress | NotStarted | Unreachable
    serving: list[ServerStatus]


class WrittenReport(TypedDict):
    path: str
    headline: str


class Reported(Changed):
    report: WrittenReport | None  # None if the study has no results.


class Losses(Problems):
    """What a teardown would cost unasked. `problems` says it in sentences, each with the flag that allows it."""

    stops: list[str]  # Served models, and the running study.
    deletes: list[str]  # Runs that have no other copy.


class Removable(Losses):
    folders: list[str]
    units: list[str]
    units_folder: str
    live_servers: list[str]  # Those of the units that serve now.
    accounts: list[str]


class UnneededFolder(TypedDict):
    path: str
    bytes: int | None  # That its removal frees.


class NeededFolder(TypedDict):
    path: str
    needed_by: list[str]


class Pruned(Changed):
    unneeded: list[UnneededFolder]
    kept: list[NeededFolder]


SELECT_HOSTS = Step[SelectedHosts]("select_hosts")
CHECK_VARIABLES = Step[Checked]("check_variables")
PREFLIGHT = Step[Preflight]("preflight", with_key="state")
READ_VARIABLES = Step[StudyFile]("read_variables")
SURVEY = Step[Surveyed]("preflight", with_key="study_file")
COLLECT = Step[Collected]("collect")
READ_STATUS = Step[HostStatus]("status")
WRITE_REPORT = Step[Reported]("report")
SWAP_SERVERS = Step[Served]("serve")
CANCEL_STUDY = Step[Changed]("cancel")
LIST_REMOVABLE = Step[Removable]("cleanup", with_key="units")
PRUNE_HOST = Step[Pruned]("cleanup")
