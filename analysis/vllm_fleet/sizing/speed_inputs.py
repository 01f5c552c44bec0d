"""Turns a sized server and its host into the inputs of the speed estimates."""

from dataclasses import dataclass

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.contract.speed_estimates import CopyHardware, Estimate, RatesAsked, TokenCost
from vllm_fleet.sizing.host import Host
from vllm_fleet.sizing.layout import Layout
from vllm_fleet.speed import latency_model
from vllm_fleet.speed.token_work import step_bytes

DECODE_CONTEXT = 512  # The tokens behind the one that is estimated.
_UNTESTED_SLOWDOWN = 1.5


@dataclass(frozen=True)
class Placement:
    host: Host
    layout: Layout
    host_gb_s: float | None = None  # The read bandwidth of all its cores at once, if that is known.

    def rates_asked(self, precision: str) -> RatesAsked:
        dtype = self.layout.dtype
        has_fp16 = self.host.architecture == "aarch64" or not self.host.flags.isdisjoint({"avx512_fp16", "amx_fp16"})
        is_native = {"bfloat16": self.host.has_bf16, "float16": has_fp16}.get(dtype)
        dtypes = ["float32", dtype] if is_native else ["float32"]
        # Elsewhere torch has no fast product of integers to measure with.
        if precision.endswith("a8") and "avx512_vnni" in self.host.flags:
            dtypes.append("int8")
        return {"cpus": self.layout.worker_cpus, "dtypes": dtypes}

    @property
    def copy(self) -> CopyHardware:
        """The hardware of one data-parallel copy, while all of them are busy."""
        layout = self.layout
        used = [len(node.cores) for node in self.host.usable_nodes if node.id in layout.rank_nodes]
        if self.host_gb_s:
            read_gb_s = self.host_gb_s * sum(used) / len(self.host.usable_cores)
        else:
            read_gb_s = sum(map(latency_model.usual_node_gb_s, used))
        copies = layout.data_parallel_size
        cores = len(parse_cpu_list(layout.worker_cpus)) / copies
        is_16_bit = layout.dtype != "float32"
        return latency_model.copy_on(self.host.architecture, self.host.features, is_16_bit, cores, read_gb_s / copies)

    def untested(self, token: TokenCost) -> list[str]:
        """The traits of this server that were in none of the results to which the estimates were fitted."""
        cases = {
            "a mixture of experts": token["expert_bytes"] > 0,
            "recurrent layers": token["state_bytes"] > 0,
            "quantised weights": token["is_quantized"],
            "several ranks": len(self.layout.rank_nodes) > 1,
            "float32": self.layout.dtype == "float32",
            "Arm without BF16": self.host.architecture == "aarch64" and not self.host.has_bf16,
        }
        return [case for case, applies in cases.items() if applies]

    def decode_ms(self, token: TokenCost) -> Estimate:
        """The estimated time for a token, with one request at a time on each copy."""
        assert self.host_gb_s, "a guessed bandwidth will not do"
        likely = latency_model.step_seconds(self.copy, token, 1, DECODE_CONTEXT) * 1000
        least = self.layout.data_parallel_size * step_bytes(token, 1, DECODE_CONTEXT) / self.host_gb_s / 1e6
        error = latency_model.LARGE_MODEL_RANGE if latency_model.is_large(token) else latency_model.SMALL_MODEL_RANGE
        ms = latency_model.range_around(likely, least, error)
        return {"low": ms.low, "likely": likely, "high": ms.high * (_UNTESTED_SLOWDOWN if self.untested(token) else 1)}
