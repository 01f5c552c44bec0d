"""A run as one flat row, for `runs --json`, runs.csv and report.json."""

from vllm_fleet.contract.metrics import E2EL, ITL, TPOT, TTFT
from vllm_fleet.kinds.online import TOTALS
from vllm_fleet.results.measurement import Run

_STATISTICS = ("mean", "median", "p95", "p99")
_LATENCIES = [latency.of(statistic) for latency in (TTFT, TPOT, ITL, E2EL) for statistic in _STATISTICS]
# Present in every row, so that a script finds null rather than a missing key.
_ALWAYS: dict[str, object] = dict.fromkeys([*TOTALS, *_LATENCIES])


def run_row(run: Run) -> dict[str, object]:
    return {
        "source": run.source,
        "tool": run.tool,
        "kind": run.kind.name,
        "study": run.study,
        "host": run.host.name,
        "model": run.model,
        "revision": run.facts.get("model revision"),
        "family": run.family,
        "precision": run.precision,
        "quantization": run.quantization,
        "dtype": run.dtype,
        "build": run.build,
        "build_source": run.facts.get("build source"),
        "variant": run.variant,
        "fingerprint": run.fingerprint,
        "workload": run.workload.name,
        "load_shape": run.load.shape,
        "load_value": run.load.value,
        "concurrency": run.load.concurrency,
        "request_rate": run.load.value if run.load.shape.endswith("rate") else None,
        "repeat": run.repeat,
        "slice": run.slice["number"] if run.slice else None,
        "attempt": run.attempt,
        "started": run.started,
        "status": run.status,
        "reasons": run.reasons,
        "remedy": run.remedy,
        **_ALWAYS,
        **{str(metric): value for metric, value in run.metrics.items()},
        "server_command": run.server_command,
        "client_command": run.client_command,
    }
