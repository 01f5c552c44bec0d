"""What is read on a host, before anything there is changed."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from vllm_fleet.contract.build_questions import BuildAnswer
from vllm_fleet.contract.checkpoints import PlannedCheckpoint, StoredCheckpoint
from vllm_fleet.contract.prompt_subsets import SubsetSizing
from vllm_fleet.contract.typing_compat import NotRequired

ModelConfig = dict[str, Any]
"""A model's config.json, which is its publisher's and may hold anything."""


class NodeFacts(TypedDict):
    id: int
    cpus: str
    total_bytes: int
    available_bytes: int


class Topology(TypedDict):
    online: str
    offline: str
    cores: list[list[int]]  # The logical CPUs of each.
    nodes: list[NodeFacts]


class MachineFacts(TypedDict):
    """What sizing needs. Saved `lscpu` output can give it too."""

    architecture: str
    cpu_name: str | None
    cpu_flags: list[str]
    core_types: list[str]  # The name of each kind of core, if there are several.
    topology: Topology
    affinity: str | None
    allowed_memory_nodes: str | None
    memory_bytes: int
    cgroup_memory_bytes: int | None
    cgroup_cpu_quota: float | None
    kernel: str | None
    os_release: dict[str, str]
    glibc: str | None
    assumptions: list[str]  # What had to be guessed.


class ModelQuery(TypedDict):
    name: str
    id: str
    revision: str
    path: str  # Where it is, or would be downloaded to.
    weights: bool  # False if only its tokenizer is needed.
    template: NotRequired[bool]  # Whether its chat template is wanted, which costs a download.


class FoundModel(TypedDict):
    error: None
    config: ModelConfig
    side_configs: dict[str, ModelConfig]  # By name, other files that give a length limit or a quantization.
    chat_template: NotRequired[str]  # If it was asked for. Empty if the model has none.
    revision: str
    present: bool  # On the host.
    files: list[str]
    tokenizer_files: list[str]  # Those of the files that are not weights.
    checksums: dict[str, str]
    weights_bytes: int
    download_bytes: int
    # With `quantize`. The config and the weights' bytes are then this checkpoint's, and the rest is its source's.
    checkpoint: NotRequired[PlannedCheckpoint]


class LookupFailure(TypedDict):
    kind: Literal["gated", "missing", "rate-limited", "unreachable"]
    detail: str


class AbsentModel(TypedDict):
    error: LookupFailure


class ServerAddress(TypedDict):
    url: str
    key: str | None
    ca_bundle: str | None


class HostQuery(TypedDict):
    ports: list[int]
    paths: list[str]
    flag_paths: list[str]  # Those that servers' flags name.
    models: list[ModelQuery]
    venvs: list[str]
    images: list[str]
    engine: str
    closed_network: bool
    hf_token: str | None
    download_env: dict[str, str]
    hidden: list[str]  # Values to keep out of the answer.
    server: ServerAddress | None  # The one behind fleet_url, whose version is wanted.


class HostFacts(MachineFacts):
    memory_available_bytes: int
    cgroup_available_bytes: int | None
    systemd: bool
    uid: int
    pythons: dict[str, str]  # Paths by version.
    has_compiler: bool
    engines: list[str]
    disk_path: str
    disk_free_bytes: int
    shm_free_bytes: int | None
    busy_ports: list[int]
    selinux_types: dict[str, str]  # Of the root and each venv, or of the nearest folder above. Empty unless enforcing.
    paths: dict[str, bool]  # Whether each that was asked about exists.
    models: dict[str, FoundModel | AbsentModel]
    file_hashes: dict[str, str]  # Of the files that servers' flags name, by path.
    weight_hashes: dict[str, str]  # Of the large files of local models, by a stamp of each file.
    # What is now behind the names of software that we do not install.
    venvs: dict[str, dict[str, str]]  # Packages by venv.
    images: dict[str, str | None]  # Ids by name.
    url_version: str | None  # None if the server behind fleet_url gives none.


class Installed(TypedDict):
    present: list[str]  # Paths below the root.
    serving_ports: list[int]
    once_served_ports: list[int]  # Those, and any that a server of ours has been served on before.
    private_variables: list[str]  # The names of those that served servers have, such as their keys.
    answers: dict[str, BuildAnswer]  # What the builds have said, by the question's key.
    subsets: dict[str, SubsetSizing]  # By the path of the marker, for those of whole requests.
    checkpoints: dict[str, StoredCheckpoint]  # Those that were made here, by folder.


class HostReading(TypedDict):
    facts: HostFacts
    installed: Installed


class ImageProof(TypedDict):
    id: str
    account: str  # UID:GID
    preload: str


class Proof(TypedDict):
    """What was found in a build that works."""

    python: str
    packages: dict[str, str]
    libraries: dict[str, str | None]  # The path of each library that can be preloaded by name.
    image: ImageProof | None
    wheel_sha256: NotRequired[str]  # Of the wheel that we installed.


class FileState(TypedDict):
    sha256: str
    mode: int
