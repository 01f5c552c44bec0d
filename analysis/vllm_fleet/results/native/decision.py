"""What `decide` has measured, as it is stored beside the runs. The answer is worked out from it, and never stored."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, PositiveFloat

from vllm_fleet.contract.formats import DECISION_FORMAT, FORMAT_VERSION
from vllm_fleet.results.native.settings import without_secrets
from vllm_fleet.study.servers import server_name
from vllm_fleet.study.variables import DEFAULT

DECISION_FILE = "decision.json"


class Candidate(BaseModel):
    """One server on one host."""

    host: str
    server: str
    model: str
    model_id: str
    family: str
    quantize: str | None = None
    build: str
    variant: str
    price: PositiveFloat | None = None  # Of its host, for an hour.
    fingerprint: str = ""  # Of all that its rounds are planned from.

    refusal: str | None = None  # Why it cannot work on its host.
    starts: int = Field(0, ge=0)  # Those that were asked for, whether or not they gave a sound run.
    seconds_a_start: float = Field(0, ge=0)  # With its runs, in the latest round.
    keys: list[str] = []  # Of its runs.

    was_tuned: bool = False
    # A tuning that gains makes a new candidate, from the server that it began with and the settings that it changed.
    tuned_from: str | None = None
    tuned_settings: Annotated[dict[str, object], AfterValidator(without_secrets)] = {}

    @property
    def name(self) -> str:
        return f"{self.server} on {self.host}"

    def tuned_to(self, settings: dict[str, object]) -> "Candidate":
        """Returns the candidate that a tuning's winner makes of this one. It has no runs yet."""
        variant = "tuned" if self.variant == DEFAULT else f"{self.variant}-tuned"
        return Candidate(
            **self.model_dump(include={"host", "model", "model_id", "family", "quantize", "build", "price"}),
            server=server_name(self.model, variant, self.build),
            variant=variant,
            fingerprint=self.fingerprint,
            tuned_from=self.server,
            tuned_settings=settings,
        )


class Decision(BaseModel):
    format: str = DECISION_FORMAT
    format_version: int = FORMAT_VERSION
    requests: str = ""  # A hash of the workload and its file.
    terms: str = ""  # A hash of the models, the SLO, the peak and the least score.
    candidates: list[Candidate] = []  # With the models in the order in which the user named them.
    seconds: float = Field(0, ge=0)  # Spent so far, by the clock.
    host_seconds: dict[str, float] = {}  # For which each host was needed.
    released: list[str] = []  # The hosts of which the user was told that they are no longer needed.
    failed_hosts: dict[str, str] = {}  # Each with the cause.
    out_of_time: bool = False
    has_ended: bool = False  # False while the command runs, and after it was killed.
