"""Every fleet_ variable: a field here is the variable's name without its prefix."""

import json
import os
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyAddress,
    SecretStr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest, file_sha256, slow_digest
from vllm_fleet.common.secrets import secrets_in
from vllm_fleet.contract.checkpoints import Quantize
from vllm_fleet.contract.current_servers import Disruption
from vllm_fleet.contract.plan import Redo, Restart
from vllm_fleet.contract.rollout_and_status import DEFAULT_PACE, DEFAULT_STALL_SECONDS, KeyName, Pace
from vllm_fleet.kinds.base import ServerKind
from vllm_fleet.study.builds import Build, Extras, Image, PythonVersion, TorchSource, Version
from vllm_fleet.study.controller_files import controller_file
from vllm_fleet.study.knobs import check_knobs
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.slo import parse_slo
from vllm_fleet.study.types import (
    Address,
    Count,
    CountOrZero,
    Environment,
    HostPath,
    Name,
    OneOrMore,
    Port,
    Positive,
    Sha256,
    Source,
    Strict,
    Text,
    is_url,
    matching,
)
from vllm_fleet.study.workloads import Workload
from vllm_fleet.upstream.versions import DEFAULT_VERSION

MOST_GIB = 2**20
MOST_SLICES = 100
LEAST_GB_S = 1
MOST_GB_S = 20_000  # Anything higher is in another unit.
# These may hold a secret, and enter no plan or task result.
PRIVATE = {
    *("hf_token", "api_key", "old_api_key", "metrics_key"),
    *("download_env", "proxy", "index_url", "github_url", "torch_index_url"),
}
# A running study is the same study whatever these say.
_NOT_MEASURED = {
    *PRIVATE,
    *("no_proxy", "ca_bundle", "hub_url", "cache_dir", "results_dir", "reconnect_timeout"),
    *("remove_results", "remove_models", "baseline", "slo", "price_per_hour", "target_rate", "knobs"),
    *("serve", "serve_batch", "serve_state", "listen", "pause_serving", "redo"),
    *("min_score", "currency", "hosts", "remove_keys", "drain_notice", "drain_timeout", "settle_time"),
    *("stop_at_slo", "lscpu", "memory_gib", "bandwidth_gbs"),
    *("stop_running", "remove_uncollected", "status_timeout", "allow", "port", "root"),
}


def _slo(text: str) -> str:
    try:
        parse_slo(text)
    except FleetError as error:
        raise ValueError(str(error)) from None
    return text


def _share(given: Any, as_number: ValidatorFunctionWrapHandler) -> float:
    with suppress(ValidationError):
        share: float = as_number(given)
        if not isinstance(given, bool) and 0 <= share <= 1:
            return share
    raise ValueError("should be a share from 0 to 1, such as 0.9 for 90%")


class Model(Strict):
    """An entry of fleet_models."""

    id: Annotated[Text, matching(r"/.+|\w[\w.-]*(/[\w.-]+)?", "a hub id such as org/name, or an absolute path")] = (
        Field(description="A Hugging Face id, or the absolute path of a folder on the host.")
    )
    revision: Annotated[Text, matching(r"\w[\w./-]*", "a branch, tag or commit")] = Field(
        "main", description="A branch, tag or commit. A host keeps the commit that it first downloaded."
    )
    family: Name | None = Field(
        None, description="Models of one family share a subset and are compared by precision. Defaults to the name."
    )
    precision: Name | None = Field(None, description="The checkpoint's precision; by default read from its config.")
    quantize: Quantize | None = Field(
        None, description="`w8a8` has each host make that checkpoint from `id`. It joins the family of its source."
    )
    served_name: Text | None = Field(
        None, description="The name that clients ask for. By default, `id` and those in a request log."
    )
    settings: Settings = Field(Settings(), description="Server settings for this model alone.")


class Service(Strict):
    """How one of the study's servers is left running."""

    port: Port | None = Field(
        None,
        description="Defaults to `fleet_port`, so all but one need their own. With neither, a server keeps its port.",
    )
    cores: Count | None = Field(None, description="Physical cores. By default the servers share them equally.")


class Study(Settings):
    """One host's variables. As `Settings`, it is the first layer of every server's settings."""

    hosts: Text = Field("all", description="The pattern of hosts that our playbooks target.")
    preset: Name | None = Field(
        None, description="Start from `cross-host`, `arm-moe`, `xeon-online`, `xeon-offline` or `rag`."
    )
    suite: Text | None = Field(None, description="In place of a preset, a `serving-tests-*.json` of vLLM's.")
    study: Name = Field("default", description="The study's name. Running the same name again resumes it.")
    models: dict[Name, Model] = Field({}, description="Models by name.")
    workloads: dict[Name, Workload] = Field({}, description="Workloads by name.")
    builds: dict[Name, Build] = Field({}, description="Builds by name, to compare several. By default there is one.")
    variants: dict[Name, Settings] = Field({}, description="Sets of server settings by name, to compare several.")
    tuned: dict[Name, Settings] = Field({}, description="Server settings by model, as `tune` writes them.")
    decided: dict[str, Any] = Field(
        {}, description="What `decide` writes for `serve`. Each key stands in for the variable of that name."
    )
    knobs: Annotated[dict[Text, list[Any] | None], AfterValidator(check_knobs)] = Field(
        {}, description="More for `tune` to try: values by setting, flag or variable. `null` holds a knob still."
    )
    quality: bool | None = Field(
        None,
        description="Check each server's answers. Unset, that is done where precisions, lossy settings or builds are "
        "compared, or rows have `expected`. `false` also lets a server that failed be tuned and served.",
    )
    min_score: Annotated[float, WrapValidator(_share)] | None = Field(
        None, description="The share of right replies, such as 0.9, below which a server cannot win."
    )
    url: Annotated[Source, matching(r"https?://[^\s?#]+", "a URL such as http://llm.example.com:8000")] | None = Field(
        None, description="Measure the server that runs there, from this host."
    )
    repeats: Count = Field(1, description="Measurements of each point. An interval needs 2; a verdict usually 5.")
    restart: Restart = Field("run", description="Start a fresh server for each run, or each repeat.")
    slices: Annotated[Count, Field(le=MOST_SLICES)] | Literal["auto"] | None = Field(
        None,
        description="Short turns that rivals on a host take at each load, in place of one whole run. "
        "With `auto` they last about twice as long as a start. That is the default of `check-upgrade` and `tune`; "
        "1 means whole runs.",
    )
    stop_at_slo: bool = Field(
        False, description="Pass over a server's higher loads once one has clearly missed `fleet_slo`."
    )
    only_models: OneOrMore[Text] = Field([], description="Run only these models, by name, family or id.")
    only_precisions: OneOrMore[Text] = Field([], description="Run only these checkpoint precisions or dtypes.")

    vllm_version: Version = Field(DEFAULT_VERSION, description="The vLLM release.")
    vllm_source: Source = Field(
        "official", description="`official`, `community`, or a wheel's URL or path on the controller."
    )
    vllm_sha256: Sha256 | None = Field(None, description="The wheel's checksum; required for a URL or path.")
    vllm_extras: Extras = Field([], description="Extras of the wheel to install, such as `zen` for AMD EPYC.")
    vllm_image: Image | None = Field(None, description="Serve from a container: `official`, or an image's name.")
    container_engine: Literal["podman", "docker"] = Field("podman", description="What runs images.")
    packages: Text | None = Field(None, description="A package list on the controller, to which builds are pinned.")
    python: PythonVersion = Field("3.12", description="The venv's Python version.")
    interpreter: HostPath | None = Field(None, description="That Python on the host, if the distribution has none.")
    torch_source: TorchSource = Field(
        "cpu", description="PyTorch's CPU index, or `pypi` for the larger general build where that is out of reach."
    )
    client_build: Name | None = Field(
        None, description="The build whose client measures them all; the first by default."
    )

    supervisor: Literal["systemd", "process"] = Field(
        "systemd", description="`process` needs neither systemd nor root, and installs no OS packages."
    )
    root: HostPath | None = Field(
        None, description="Our folder on the host: `/opt/vllm-fleet`, or `~/.vllm-fleet` with `process`."
    )
    user: Annotated[Text, matching(r"(?!root$)[a-z_][a-z0-9_-]{0,30}", "an account name other than root")] = Field(
        "vllm-fleet", description="The service account."
    )
    port: Port = Field(8000, description="The port of measured servers, and by default of a served one.")
    hf_token: SecretStr | None = Field(None, description="For gated models. Defaults to the controller's `HF_TOKEN`.")
    closed_network: bool = Field(False, description="The controller downloads wheels, models and datasets for hosts.")
    cache_dir: Text = Field(
        "~/.cache/vllm-fleet", description="Where the controller keeps them, and samples of request logs."
    )
    proxy: Address | None = Field(None, description="The proxy for downloads.")
    no_proxy: OneOrMore[Text] = Field([], description="Hosts that are reached without it.")
    ca_bundle: HostPath | None = Field(None, description="All trusted CAs: a PEM file on the machine that connects.")
    index_url: Address | None = Field(None, description="A mirror of the Python package index.")
    github_url: Address | None = Field(None, description="A mirror of GitHub, for the official wheel and Triton.")
    torch_index_url: Address | None = Field(None, description="A mirror of PyTorch's CPU index.")
    hub_url: Annotated[Source, matching(r"https?://\S+", "a URL")] | None = Field(
        None, description="A mirror of the model hub."
    )
    download_env: Environment = Field({}, description="More variables for downloads. They reach no server or result.")
    vocabulary: Source = Field(
        "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken",
        description="GPT-OSS's vocabulary: a URL, or a file on the controller.",
    )
    vocabulary_sha256: Sha256 = Field(
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d", description="Its checksum."
    )

    serve: dict[Name, Service | None] = Field({}, description="The servers to leave running, by name.")
    serve_state: Literal["running", "removed"] = Field(
        "running", description="`removed` takes them away, or those that a filter names."
    )
    serve_batch: Count = Field(1, description="Hosts that a change reaches at a time.")
    allow: OneOrMore[Disruption] = Field(
        [],
        description="What `serve` may take from clients unasked: "
        "`stop`, `address`, `key`, `context`, `tools` or `tuning`.",
    )
    listen: IPvAnyAddress = Field(
        IPv4Address("127.0.0.1"),
        description="Their address. Unset, a serving host keeps its own. Any but loopback needs an API key.",
    )
    api_key: SecretStr | None = Field(
        None, description="For them, or for `fleet_url`. Defaults to the controller's `FLEET_API_KEY`."
    )
    old_api_key: SecretStr | None = Field(
        None, description="A second key for them, during a rotation. Defaults to `FLEET_OLD_API_KEY`."
    )
    metrics_key: SecretStr | None = Field(
        None, description="A key that opens only `/metrics`. Defaults to `FLEET_METRICS_KEY`."
    )
    remove_keys: OneOrMore[KeyName] = Field(
        [], description="Any of `api`, `old` and `metrics`. A host keeps a key that is neither given nor named here."
    )
    drain_notice: CountOrZero = Field(
        DEFAULT_PACE["notice"], description="Seconds for which a server fails its health check before it may stop."
    )
    drain_timeout: CountOrZero = Field(
        DEFAULT_PACE["deadline"], description="Seconds after that for its requests to finish."
    )
    settle_time: CountOrZero = Field(
        DEFAULT_PACE["settle"], description="Seconds that a new server must last before the next batch changes."
    )
    pause_serving: bool = Field(False, description="Let a study stop a host's servers, and bring them back after it.")

    attempts: Count = Field(2, description="Tries of an invalid run, each time that the study is started.")
    redo: Redo | None = Field(
        None, description="`suspect` measures suspect runs again, each time that the study is started."
    )
    start_timeout: Count = Field(1800, description="Seconds for a server to answer its first completion.")
    run_timeout: Count = Field(14400, description="Seconds for one run.")
    stall_timeout: Count = Field(
        DEFAULT_STALL_SECONDS, description="Seconds without a new token before a server counts as hung."
    )
    reconnect_timeout: Count = Field(1800, description="Seconds that the controller waits for a host that it lost.")
    status_timeout: Count = Field(60, description="Seconds that `status` gives a host to read its own files.")

    remove_results: bool = Field(False, description="Let teardown delete the host's copy of the results too.")
    remove_models: bool = Field(False, description="Let teardown delete downloaded models too.")
    stop_running: bool = Field(False, description="Let teardown stop served models and a running study.")
    remove_uncollected: bool = Field(
        False, description="With `fleet_remove_results`, let teardown delete runs that were not collected here."
    )

    results_dir: Text = Field("results", description="Where the controller keeps studies.")
    baseline: Text | None = Field(None, description="What the report compares against.")
    slo: Annotated[Text, AfterValidator(_slo)] | None = Field(None, description="Such as `ttft:p95<3s,tpot:p95<100ms`.")
    price_per_hour: Positive | None = Field(None, description="This host's price, for the report's cost table.")
    currency: Annotated[Text, matching(r"\S{1,8}", "a code or sign such as EUR or $")] | None = Field(
        None, description="That of the price, such as `EUR` or `$`."
    )
    target_rate: Positive | None = Field(
        None, description="The peak to count hosts for, in requests a second. By default, that of a log with times."
    )

    lscpu: Text | None = Field(
        None, description="Saved `lscpu` output on the controller. `plan` then reads it, and does not log in."
    )
    memory_gib: Annotated[Positive, Field(le=MOST_GIB)] | None = Field(None, description="That host's memory.")
    bandwidth_gbs: Annotated[float, Field(ge=LEAST_GB_S, le=MOST_GB_S)] | None = Field(
        None, description="The GB/s that all of the host's cores read at once. It narrows `plan`'s hours."
    )

    @model_validator(mode="after")
    def _are_paired(self) -> "Study":
        if self.stop_at_slo and not self.slo:
            raise ValueError("fleet_stop_at_slo: there is no SLO to stop at. Set fleet_slo")
        if self.min_score is not None and self.quality is False:
            raise ValueError("fleet_min_score: the quality check scores the replies. Remove fleet_quality")
        if self.lscpu and not self.memory_gib:
            raise ValueError("fleet_lscpu: that output does not give the memory. Set fleet_memory_gib (--memory-gib)")
        if self.memory_gib and not self.lscpu:
            raise ValueError("fleet_memory_gib: a real host's memory is read there. Remove it, or set fleet_lscpu")
        return self

    @model_validator(mode="after")
    def _names_exist(self) -> "Study":
        if self.client_build and self.client_build not in self.builds:
            raise ValueError(f"fleet_client_build: there is no such build. Choose from {', '.join(self.builds)}")
        if self.client_build and self.builds[self.client_build].image:
            raise ValueError("fleet_client_build: the client cannot be an image. Choose a build with a venv")
        if self.builds and all(build.client_only for build in self.builds.values()):
            raise ValueError("fleet_builds: all are client_only, so nothing would be served. Add one")
        if unknown := sorted(self.tuned.keys() - self.models.keys()):
            raise ValueError(f"fleet_tuned: {unknown[0]} is not among fleet_models. Remove it")
        if self.url and (len(self.variants) > 1 or len(self.builds) > 1 or self.vllm_image or self.tuned):
            raise ValueError("fleet_url: its server is not ours to vary. Remove variants, builds, images and tuning")
        if self.url and any(model.quantize for model in self.models.values()):
            raise ValueError("fleet_url: its server loads no checkpoint of ours. Remove `quantize`")
        for workload in self.workloads.values():
            if self.url and not isinstance(workload.rules, ServerKind):
                raise ValueError(f"fleet_url: a {workload.kind} workload needs no server. Remove one or the other")
        return self

    def without_variants(self) -> "Study":
        """Return the study with one server for each model, under every workload that any variant of it had."""
        workloads = {}
        for name, workload in self.workloads.items():
            models = [m for m in self.models if {m, *(f"{m}-{v}" for v in self.variants)} & set(workload.servers)]
            workloads[name] = workload.model_copy(update={"servers": models or workload.servers})
        return self.model_copy(update={"variants": {"default": Settings()}, "workloads": workloads})

    def unfiltered(self) -> "Study":
        return self.model_copy(update={"only_models": [], "only_precisions": []})

    @property
    def is_sliced(self) -> bool:
        return self.slices not in (None, 1)

    def family_of(self, model: str) -> str:
        return self.models[model].family or model

    @property
    def key(self) -> str | None:
        """The API key, from its variable or from the controller's environment."""
        key = self.api_key.get_secret_value() if self.api_key else os.environ.get("FLEET_API_KEY", "")
        return key.strip() or None

    @property
    def pace(self) -> Pace:
        """The times of a drain and of the wait after a change."""
        return {"notice": self.drain_notice, "deadline": self.drain_timeout, "settle": self.settle_time}

    @property
    def client(self) -> str:
        """The build whose Python runs the client and the agent."""
        venvs = [name for name, build in self.builds.items() if not build.image]
        return self.client_build or max(venvs, key=lambda name: self.builds[name].client_only)

    @property
    def fingerprint(self) -> str:
        """A hash of the variables and their files. A host that runs a study with this hash is running ours."""
        return self.fingerprint_under(self.workloads)

    def fingerprint_under(self, workloads: dict[str, Workload]) -> str:
        """Return the fingerprint with only these workloads' datasets, so that no other has to be there."""
        files = [controller_file(build.packages, "fleet_packages") for build in self.builds.values() if build.packages]
        for name, workload in sorted(workloads.items()):
            if workload.source and not is_url(workload.source):
                files.append(controller_file(workload.source, f"fleet_workloads.{name}.source"))
        variables = self.model_dump(mode="json", exclude=_NOT_MEASURED, exclude_defaults=True)
        # For the user's own requests, to set one of these keys to its default is not the same as to leave it out.
        given = {}
        for name, workload in self.workloads.items():
            given[name] = sorted(workload.model_fields_set & {"output_tokens", "prompt_tokens"})
        fingerprint = digest([variables, given, [file_sha256(path) for path in files]])
        # Every record holds it, beside nearly all else that it hashes.
        return slow_digest(fingerprint, self.study) if secrets_in("", json.dumps(variables)) else fingerprint

    @property
    def host_root(self) -> str:
        if self.root:
            return self.root.rstrip("/")
        return "/opt/vllm-fleet" if self.supervisor == "systemd" else "~/.vllm-fleet"
