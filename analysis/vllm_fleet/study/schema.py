"""Every fleet_ variable: a field here is the variable's name without its prefix."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, model_validator

from vllm_fleet.errors import FleetError
from vllm_fleet.hashing import digest
from vllm_fleet.study.builds import Build, PythonVersion, TorchSource, Version
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.slo import parse_slo
from vllm_fleet.study.types import (
    Count,
    Environment,
    HostPath,
    Name,
    OneOrMore,
    Positive,
    Sha256,
    Source,
    Strict,
    Text,
    matching,
)
from vllm_fleet.study.workloads import Workload

# A running study is the same study whatever these say.
_NOT_MEASURED = {
    *("hf_token", "download_env", "results_dir", "reconnect_timeout", "remove_results", "remove_models"),
    *("baseline", "slo", "price_per_hour", "target_rate"),
}


def _slo(text: str) -> str:
    try:
        parse_slo(text)
    except FleetError as error:
        raise ValueError(str(error)) from None
    return text


class Model(Strict):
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
    settings: Settings = Field(Settings(), description="Server settings for this model alone.")


class Study(Settings):
    preset: Name | None = Field(None, description="Start from `arm-moe`, `xeon-online` or `xeon-offline`.")
    study: Name = Field("default", description="The study's name. Running the same name again resumes it.")
    models: dict[Name, Model] = Field({}, description="Models by name.")
    workloads: dict[Name, Workload] = Field({}, description="Workloads by name.")
    builds: dict[Name, Build] = Field({}, description="Builds by name, to compare several. By default there is one.")
    variants: dict[Name, Settings] = Field({}, description="Sets of server settings by name, to compare several.")
    repeats: Count = Field(1, description="Measurements of each point. An interval needs 2; a verdict usually 5.")
    restart: Literal["run", "repeat"] = Field("run", description="Start a fresh server for each run, or each repeat.")
    only_models: OneOrMore[Text] = Field([], description="Run only these models, by name, family or id.")
    only_precisions: OneOrMore[Text] = Field([], description="Run only these checkpoint precisions or dtypes.")

    vllm_version: Version = Field("0.31.0", description="The vLLM release.")
    vllm_source: Source = Field(
        "official", description="`official`, `community`, or a wheel's URL or path on the controller."
    )
    vllm_sha256: Sha256 | None = Field(None, description="The wheel's checksum; required for a URL or path.")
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
    port: Annotated[Count, Field(ge=1024, le=65535)] = Field(8000, description="The loopback port of measured servers.")
    hf_token: SecretStr | None = Field(None, description="For gated models. Defaults to the controller's `HF_TOKEN`.")
    download_env: Environment = Field(
        {}, description="Variables for downloads on hosts, such as proxies. They reach no server or result."
    )
    vocabulary: Source = Field(
        "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken",
        description="GPT-OSS's vocabulary: a URL, or a file on the controller.",
    )
    vocabulary_sha256: Sha256 = Field(
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d", description="Its checksum."
    )

    attempts: Count = Field(2, description="Tries of an invalid run, each time that the study is started.")
    start_timeout: Count = Field(1800, description="Seconds for a server to answer its first completion.")
    run_timeout: Count = Field(14400, description="Seconds for one run.")
    stall_timeout: Count = Field(600, description="Seconds without a new token before a server counts as hung.")
    reconnect_timeout: Count = Field(1800, description="Seconds that the controller waits for a host that it lost.")

    remove_results: bool = Field(False, description="Let teardown delete the host's copy of the results too.")
    remove_models: bool = Field(False, description="Let teardown delete downloaded models too.")

    results_dir: Text = Field("results", description="Where the controller keeps studies.")
    baseline: Text | None = Field(None, description="What the report compares against.")
    slo: Annotated[Text, AfterValidator(_slo)] | None = Field(None, description="Such as `ttft:p95<3s,tpot:p95<100ms`.")
    price_per_hour: Positive | None = Field(None, description="This host's price, for the report's cost table.")
    target_rate: Positive | None = Field(None, description="Requests a second, for which the report counts hosts.")

    @model_validator(mode="after")
    def _names_exist(self) -> "Study":
        if self.client_build and self.client_build not in self.builds:
            raise ValueError(f"fleet_client_build: there is no such build. Choose from {', '.join(self.builds)}")
        return self

    @property
    def fingerprint(self) -> str:
        return digest(self.model_dump(mode="json", exclude=_NOT_MEASURED))

    @property
    def host_root(self) -> str:
        return (self.root or ("/opt/vllm-fleet" if self.supervisor == "systemd" else "~/.vllm-fleet")).rstrip("/")
