"""A plan says all that a host is to install and run. It holds no secret.

preflight      builds installed      launched
SizedStudy     StudyPlan             LaunchedPlan
SizedServing   ServingPlan
"""

from __future__ import annotations

from typing import Literal, TypedDict

from vllm_fleet.common.hostpaths import PathNames
from vllm_fleet.contract.build_questions import BuildQuestion
from vllm_fleet.contract.checkpoints import CheckpointOrder, MadeCheckpoint
from vllm_fleet.contract.prompt_subsets import SubsetPlan
from vllm_fleet.contract.quality_check import CheckText
from vllm_fleet.contract.request_log import LogProfile
from vllm_fleet.contract.rollout_and_status import KeyName
from vllm_fleet.contract.run_record import Hardware, HostRecord, LoadPoint, ServerSettings, Slice, WorkloadRecord
from vllm_fleet.contract.speed_estimates import Budget, Expected, ServerShape
from vllm_fleet.contract.typing_compat import NotRequired

Restart = Literal["run", "repeat"]
Redo = Literal["suspect"]


class Timeouts(TypedDict):
    start: int
    run: int
    stall: int


class Upload(TypedDict):
    src: str
    dest: str
    mode: NotRequired[str]  # If it is not for every account to read.


class Download(TypedDict):
    url: str
    sha256: str | None
    path: str
    variable: str  # The one that asked for it.


class BuildRecipe(TypedDict):
    """What decides a build's content, and so names its folder."""

    version: str
    wheel: str | None
    sha256: str | None
    python: str
    interpreter: str | None
    torch_source: str
    environment: dict[str, str]
    pins: dict[str, str]
    image: str | None
    engine: str | None


class BuildPlan(BuildRecipe):
    extras: list[str]  # They name its folder too, if there are any.
    compiler: str | None  # Set if its servers need another than the host's g++.
    name: str
    source: str
    folder: str
    venv: str | None  # None for an image.
    wheel_candidates: list[str]  # What `wheel` may be found as. The first that exists is installed.
    wheelhouse: str | None
    download_bytes: int


class BuildContents(TypedDict):
    python: str
    packages: dict[str, str]


class InstalledBuild(BuildPlan):
    installed: BuildContents
    wheel_sha256: str | None  # Of the wheel that we installed.


class ModelPlan(TypedDict):
    name: str
    id: str
    family: str
    precision: str | None
    revision: str
    served_name: str
    path: str
    local: bool
    vocabulary: str | None
    vocab_size: int
    files: list[str]
    # With `quantize`: the folder of its source, which `prune` must keep, and the checkpoint once it is made.
    source: NotRequired[str]
    quantized: NotRequired[MadeCheckpoint | None]


class NamedServer(TypedDict):
    """What is known of any server, even of one that somebody else started."""

    name: str
    model: str
    variant: str
    url: str
    workloads: list[str]
    needs_chat: bool
    trust_remote_code: bool
    reasons: dict[str, str]
    warnings: list[str]
    file_hashes: dict[str, str]  # Of the files that its flags name, by path.
    other_names: NotRequired[list[str]]  # To which it answers, beside its model's served name.
    examples: NotRequired[list[str]]  # Files of real requests, with which it must cope.


class OwnServer(NamedServer):
    build: str
    settings: ServerSettings
    preload_is_set: bool
    client_cpus: str | None
    argv: list[str]
    env: dict[str, str]


class ServerAtUrl(NamedServer):
    build: None
    settings: None
    client_cpus: None
    argv: None
    env: None


class ServedServerPlan(OwnServer):
    port: int
    kind: str  # Of the requests that show that it works.
    tuned: dict[str, object]  # Those of its settings that come from fleet_tuned.


class Container(TypedDict):
    engine: str
    name: str


class Unit(TypedDict):
    """How one vLLM process is started, by systemd or as a child."""

    name: str
    unit: str
    unit_file: str
    env_file: str
    live_env_file: str
    argv: list[str]
    env: dict[str, str]
    container: Container | None
    suffix: NotRequired[str]  # Of a measured one's log and secrets, which keeps them apart from a rival's.


class PlannedPoint(TypedDict):
    """A server under one workload at one load, or one slice of that."""

    server: str
    unit: str
    workload: WorkloadRecord
    load: LoadPoint
    subset: str | None
    argv: list[str] | None  # The client's or the engine's.
    warmup_argv: NotRequired[list[str] | None]  # With a client.
    chance_cache_hits: NotRequired[int]  # With a client: those that random prompts can cause by themselves.
    text: NotRequired[CheckText]  # For a check.
    slice: NotRequired[Slice]


class SkippedServer(TypedDict):
    server: str
    model: str
    build: str | None  # None behind a URL.
    variant: str | None  # None if it is not known.
    reasons: list[str]


class Provisioning(TypedDict):
    """What the roles need of any plan, beside its builds."""

    host: HostRecord
    paths: PathNames
    systemd: bool
    user: str | None
    package_manager: str | None
    os_packages: list[str]
    client_build: str  # The client, the tokenizer and downloads run on its Python.
    models: dict[str, ModelPlan]
    weight_hashes: dict[str, str]  # As in the facts, so that the next preflight need not read those files again.
    uploads: list[Upload]
    downloads: dict[str, Download]
    timeouts: Timeouts


class ClearMiss(TypedDict):
    """A run has clearly missed one limit of the SLO if all of these metrics are above this."""

    metrics: list[str]
    above_ms: float


class _StudyParts(Provisioning):
    study: str
    fingerprint: str
    client_host: Hardware | None  # Set if the server is on another machine.
    client_env: dict[str, str]
    servers: dict[str, OwnServer | ServerAtUrl]
    skipped: list[SkippedServer]
    subsets: list[SubsetPlan]
    points: list[PlannedPoint]
    order: list[list[int]]  # Pairs of a point's index and a repeat.
    restart: Restart
    together: list[list[str]]  # Each list has servers that stay up side by side, and take turns.
    attempts: int
    pause_serving: bool
    shapes: dict[str, ServerShape]  # By server, for those that are ours.
    expected: Expected | None
    clear_misses: list[ClearMiss]  # After any of them, a server's higher loads are passed over.
    url_version: str | None  # What the server behind fleet_url gave at preflight.


class SizedStudy(_StudyParts):
    builds: dict[str, BuildPlan]


class StudyPlan(_StudyParts):
    builds: dict[str, InstalledBuild]
    units: dict[str, Unit]


class RunKey(TypedDict):
    """What only the host can add to a planned run."""

    key: str
    fingerprint: str
    subset_sha256: str | None
    concealed_hash: str | None


class LaunchedPlan(StudyPlan):
    format_version: int
    run_keys: list[RunKey | None]  # One for each item of `order`; None if its model or subset is not there.
    set_aside: list[str]  # The ids of records that do not count in this launch, which makes their runs again.
    collected: list[str]  # The keys of runs that are done, though only the controller has them.
    whole_revisions: dict[str, str]  # Those of local models, by the `id@revision` that records of format 1 have.


class _ServingParts(Provisioning):
    servers: dict[str, ServedServerPlan]
    keep: list[str]  # Running servers that a filter leaves as they are.
    listen: str
    on_network: bool
    keys: list[KeyName]  # Those that were given, and those that the host keeps.


class SizedServing(_ServingParts):
    builds: dict[str, BuildPlan]


class ServingPlan(_ServingParts):
    builds: dict[str, InstalledBuild]
    units: dict[str, Unit]


class ModelDownload(TypedDict):
    name: str
    id: str
    revision: str
    path: str
    files: list[str]
    checksums: dict[str, str]
    whole: bool  # False for the tokenizer alone, which leaves the model still to be downloaded.


class Missing(TypedDict):
    """What a host must still fetch or ask. It changes as provisioning goes on, so it is no part of the plan."""

    builds: list[str]
    questions: list[BuildQuestion]  # Those that the builds have not answered yet.
    models: list[ModelDownload]
    checkpoints: list[CheckpointOrder]
    quantizer: BuildPlan | None  # If there are any of those.
    download_bytes: int
    disk_bytes: int
    # What a controller that fetches for the host must know of it.
    architecture: str
    glibc: str | None


class Assessment(TypedDict):
    """What preflight makes of a host, whatever it is asked to do."""

    host: HostRecord
    problems: list[str]  # Each stops the whole host.
    skipped: list[SkippedServer]
    warnings: list[str]
    missing: Missing | None  # None, like the plan, if a problem kept it from being made.


class StudyAssessment(Assessment):
    plan: SizedStudy | None
    logs: NotRequired[dict[str, LogProfile]]  # By workload.
    # Only `plan` asks for these.
    budget: NotRequired[Budget]
    likely_gains: NotRequired[list[str]]


class ServingAssessment(Assessment):
    plan: SizedServing | None
