"""How much of its hardware's ceiling (the roofline) a server reached at one load, and why it may be little."""

from dataclasses import dataclass
from statistics import geometric_mean, mode
from typing import Literal

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.compare.groups.series import WIDE_SPREAD, Point
from vllm_fleet.contract.speed_estimates import Ceiling, Rates, Share
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.results.measurement import Run
from vllm_fleet.speed.latency_model import LARGE_MODEL_FLOPS

PHASES: tuple[Literal["decoding", "prompts", "overall"], ...] = ("decoding", "prompts", "overall")
# On public results, nine large models in ten reach half of the bandwidth. Arithmetic comes with more other work.
_LOW = {"memory": 0.5, "matrix": 0.35}
_IDLE_WORKERS = 0.6
_WIDE_COPY = 16


@dataclass(frozen=True)
class CeilingShares:
    run: Run  # The latest that has a share.
    ceiling: Ceiling
    rates: Rates
    shares: dict[str, Share]  # By phase.
    host_was_busy: bool  # Then no setting is to blame for a low share.

    @property
    def cores(self) -> int:
        return len(parse_cpu_list(self.rates["cpus"]))

    @property
    def likely_cause(self) -> str | None:
        if any(each["share"] < _LOW[each["binds"]] for each in self.shares.values()):
            return "other work kept the host busy" if self.host_was_busy else self._why_low()
        if self.cores * 2 <= (self.run.host.physical_cores or 0):  # Then its ceiling is not the host's.
            return f"it has only {self.cores} of the host's {self.run.host.physical_cores} cores"
        return None

    def _why_low(self) -> str:
        run = self.run
        token = self.ceiling["server"]["token"]
        assert token, "a share needs the cost of a token"
        copies = self.ceiling["server"]["copies"]
        is_small = token["flops"] < LARGE_MODEL_FLOPS
        if run.dtype not in self.rates["dtypes"] and not token["is_quantized"]:
            return f"this CPU has no {run.dtype} arithmetic, so float32 may be faster"
        if (batch := self.ceiling.get("batch")) and batch < copies - 0.5:
            return f"this load leaves some of its {copies} copies idle"
        if run.load.shape != "rate" and (run.worker_utilisation or 1) < _IDLE_WORKERS:
            return "its workers often wait, for the front end, the client or each other"
        if is_small and self.cores / copies > _WIDE_COPY:
            return f"a small model cannot use {self.cores // copies} cores in one copy, so more copies may be faster"
        if run.facts.get("enforce_eager", "").lower() == "true":
            return "it runs in eager mode, so compiling may be faster"
        if token["expert_bytes"]:
            return "each expert gets few tokens, which its kernels handle less well"
        if is_small:
            return "the fixed work of each step outweighs a model this small"
        return "the kernels themselves are slow here, as no setting stands out"


def ceiling_shares_at(point: Point) -> CeilingShares | None:
    """The geometric means of the repeats' shares, or None if no run at this load has any."""
    by_phase: dict[str, list[Share]] = {}
    latest = None
    for run in point.runs:
        ceiling = run.ceiling
        if not (ceiling and ceiling["rates"] and ceiling["server"]["token"]):
            continue
        for phase in PHASES:
            if share := ceiling.get(phase):
                by_phase.setdefault(phase, []).append(share)
                latest = (run, ceiling, ceiling["rates"])
    if latest is None:
        return None
    means = {phase: _over_repeats(shares) for phase, shares in by_phase.items()}
    kind = latest[0].kind
    spread = point.spread(kind.lead) if isinstance(kind, WorkloadKind) else None
    was_busy = any(run.disturbed for run in point.runs) or (spread or 0) > WIDE_SPREAD
    return CeilingShares(*latest, means, was_busy or latest[2]["disturbed"])


def _over_repeats(shares: list[Share]) -> Share:
    share = float(f"{geometric_mean(each['share'] for each in shares):.4g}")
    return Share(share=share, binds=mode(each["binds"] for each in shares))
