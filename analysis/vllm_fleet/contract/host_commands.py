"""The commands of the host program, with their requests and answers.

The controller sends its own copy of the program with each call, so both ends are always of one release.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar, Union

from vllm_fleet.contract.checkpoints import Calibration
from vllm_fleet.contract.current_servers import CurrentServer
from vllm_fleet.contract.facts import HostQuery, HostReading
from vllm_fleet.contract.manifest import Manifest, RootFacts
from vllm_fleet.contract.plan import Redo
from vllm_fleet.contract.progress import ActiveStudy, AgentStatus, NotStarted, StudySummary
from vllm_fleet.contract.provisioning import (
    CheckRequest,
    Claim,
    ClaimRequest,
    FollowRequest,
    HostCheck,
    StepReport,
    StepRequest,
)
from vllm_fleet.contract.rollout_and_status import LiveServers, Pace, ServedQuery
from vllm_fleet.contract.run_checksums import RunCopy
from vllm_fleet.contract.run_record import Record
from vllm_fleet.contract.typing_compat import NotRequired

Request = TypeVar("Request")
Response = TypeVar("Response")


@dataclass(frozen=True)
class Call(Generic[Response]):
    command: str
    request: object


@dataclass
class Command(Generic[Request, Response]):
    name: str
    handler: str  # MODULE:FUNCTION below vllm_fleet.host. It takes the machine and the request.

    def __call__(self, request: Request) -> Call[Response]:
        return Call(self.name, request)


class Reply(TypedDict, total=False):
    """Has one of the two."""

    answer: object
    error: str


class NoArguments(TypedDict):
    pass


class Changed(TypedDict):
    changed: bool


class Prepared(Changed):
    problems: list[str]  # Each costs only the runs that needed what failed.


class LaunchRequest(TypedDict, total=False):
    controller: str  # It must still hold the claim.
    redo: Redo | None
    pace: Pace  # Of the drain before a pause.
    search: str | None  # The id of the search whose round it is, for whose next round a pause is held.
    collected: list[Record]  # The sound runs that the controller has of that search, which count as done.


class Cancelled(Changed, total=False):
    problems: list[str]  # Why paused servers did not come back.


class ResumeRequest(TypedDict):
    search: str


class Resumed(TypedDict):
    problems: list[str]


class Busy(TypedDict):
    active: ActiveStudy | None


class ServeRequest(TypedDict):
    fingerprint: str | None  # Of what is to be served; None for nothing.
    pace: Pace
    remove: NotRequired[list[str]]  # Without a fingerprint: only these servers go, by name.


class Swapped(Changed):
    cautions: list[str]


class StatusRequest(TypedDict):
    study: str


class ExportRequest(StatusRequest):
    have: list[str]
    stamp: str | None  # The host first waits while its status has this stamp.
    seconds: float  # The longest that it waits.


class Export(TypedDict):
    archive: str  # A tar.gz in base64.
    more: bool
    status: AgentStatus | NotStarted
    summary: StudySummary | None


class RunRequest(StatusRequest):
    run: str


class MendRequest(RunRequest):
    put_back: dict[str, str]  # Files by name, in base64.
    wanted: list[str]


class RemovalRequest(TypedDict):
    folders: list[str]
    if_empty: list[str]
    manifest: Manifest | None  # Of what is left. With None, the root is given up.


class PrivacyRequest(TypedDict):
    forget_keys: bool  # Take the keys out of the secrets if nothing is served.


class ManifestRequest(TypedDict):
    manifest: Manifest
    studies_aside: str | None  # Where the studies go first, if they came with a copy of another machine.


# Reading a host.
ROOT = Command[NoArguments, RootFacts]("root", "inspect.install_owner:read_root")
FACTS = Command[HostQuery, HostReading]("facts", "inspect.facts:read_host")
CURRENT_SERVERS = Command[str, list[CurrentServer]]("current-servers", "inspect.current_servers:read_current_servers")
SERVED = Command[ServedQuery, LiveServers]("served", "inspect.serving_status:read_served")
NEEDS = Command[list[str], dict[str, list[str]]]("needs", "inspect.builds_and_models_in_use:read_needs")
CALIBRATION = Command[str, Union[Calibration, None]]("calibration", "inspect.installed:read_calibration")
STUDIES = Command[str, list[str]]("studies", "inspect.runs:studies_in")
RUNS = Command[str, dict[str, RunCopy]]("runs", "inspect.runs:read_runs")

# Provisioning.
TAKE_CLAIM = Command[ClaimRequest, Claim]("take-claim", "provision.claim:take")
RENEW_CLAIM = Command[str, None]("renew-claim", "provision.claim:renew")
RELEASE_CLAIM = Command[str, None]("release-claim", "provision.claim:release")
BREAK_CLAIM = Command[NoArguments, Changed]("break-claim", "provision.claim:break_claim")
CHECK_HOST = Command[CheckRequest, HostCheck]("check-host", "provision.run_steps:check_host")
APPLY_STEP = Command[StepRequest, StepReport]("apply-step", "provision.run_steps:apply_step")
FOLLOW_JOB = Command[FollowRequest, StepReport]("follow-job", "provision.run_steps:follow_job")
KEEP_PRIVATE = Command[PrivacyRequest, Changed]("keep-private", "access.keep_private:keep_private")

# Studies and serving.
BUSY = Command[NoArguments, Busy]("busy", "study.active:busy")
LAUNCH = Command[LaunchRequest, Changed]("launch", "study.launch:launch")
WOULD_LAUNCH = Command[LaunchRequest, Changed]("would-launch", "study.launch:would_launch")
CANCEL = Command[NoArguments, Cancelled]("cancel", "study.cancel:cancel")
RESUME = Command[ResumeRequest, Resumed]("resume", "study.cancel:end_search")
STATUS = Command[StatusRequest, Union[AgentStatus, NotStarted]]("status", "study.status:status")
EXPORT = Command[ExportRequest, Export]("export", "study.export:export")
MEND_RUN = Command[MendRequest, dict[str, str]]("mend-run", "study.repair_runs:exchange_files")
SET_RUN_ASIDE = Command[RunRequest, None]("set-run-aside", "study.repair_runs:set_aside")
SERVE = Command[ServeRequest, Swapped]("serve", "serve.rollout:serve")

# Files.
EXPANDED_ROOT = Command[NoArguments, str]("expanded-root", "file_commands:expanded_root")
EXISTS = Command[str, bool]("exists", "file_commands:exists")
WRITE_MANIFEST = Command[ManifestRequest, None]("write-manifest", "file_commands:write_manifest")
MAKE_FOLDERS = Command[list[str], None]("make-folders", "file_commands:make_folders")
REMOVE_FOLDERS = Command[RemovalRequest, None]("remove-folders", "cleanup:remove_folders")
DISK_USE = Command[list[str], dict[str, int]]("disk-use", "file_commands:disk_use")

COMMANDS = {each.name: each for each in list(globals().values()) if isinstance(each, Command)}
