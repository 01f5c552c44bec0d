"""What decides a server's answers. It finds the quality check of a server that is planned, or that a search varied."""

from dataclasses import dataclass

from vllm_fleet.common.local_model_revision import is_same_revision
from vllm_fleet.common.run_folders import CANDIDATE
from vllm_fleet.contract.run_record import ServerSettings
from vllm_fleet.upstream.lossy_settings import lossy_settings


@dataclass(frozen=True)
class ServerForm:
    model: str
    revision: str
    quantize: str | None
    checkpoint_sha256: str | None  # With `quantize`, once it is made.
    version: str | None
    lossy: tuple[str, ...]
    # These may differ between two servers that share a state.
    extras: tuple[str, ...]  # Its other flags and variables.
    dtype: str | None
    build: str | None
    cpu: str | None
    host: str | None

    def computes_like(self, other: "ServerForm") -> bool:
        if (self.quantize, self.version, self.lossy) != (other.quantize, other.version, other.lossy):
            return False
        if self.checkpoint_sha256 and other.checkpoint_sha256:
            return self.checkpoint_sha256 == other.checkpoint_sha256
        if self.revision.startswith("local-"):  # It is a hash of the files, wherever they lie.
            return is_same_revision(self.revision, other.revision)
        return (self.model, self.revision) == (other.model, other.revision)

    def distance(self, other: "ServerForm") -> tuple[bool, ...]:
        return (
            self.extras != other.extras,
            self.dtype != other.dtype,
            self.build != other.build,
            self.cpu != other.cpu,
            self.host != other.host,
        )

    def vouches_for(self, other: "ServerForm") -> bool:
        """Whether a pass of this one holds for the other too. An upgrade's candidate is served under another name."""
        is_same_build = self.build in (other.build, CANDIDATE)
        return is_same_build and (self.extras, self.dtype, self.cpu) == (other.extras, other.dtype, other.cpu)


def lossy_and_extras(settings: ServerSettings | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The two fields of a form that come from a server's settings, which must have their secrets concealed."""
    if settings is None:
        return (), ()
    variables = sorted(f"{name}={value}" for name, value in settings["extra_env"].items())
    return lossy_settings(settings["dtype"], settings["extra_args"]), (*settings["extra_args"], *variables)
