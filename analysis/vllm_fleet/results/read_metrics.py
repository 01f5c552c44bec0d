"""Gives a run the figures in its result, and marks it if they show that it is not complete."""

from array import array

from vllm_fleet.contract.invalid_run_reasons import Reason, describe
from vllm_fleet.contract.metrics import COMPLETED
from vllm_fleet.contract.run_record import RequestTimes
from vllm_fleet.kinds.base import ClientKind, ExpectedWork, ResultJson
from vllm_fleet.kinds.read_result import request_times
from vllm_fleet.results.measurement import Requests, Run

_RERUN = "Read the server's log for the cause, then measure again."


def read_figures(run: Run, result: ResultJson) -> None:
    reading = run.kind.read(result, ExpectedWork())
    run.metrics = reading.figures
    for fault in reading.faults:
        run.mark("invalid", _clause(fault), "Measure again.")
    run.requests = as_requests(request_times(run.kind, result))


def check_complete(run: Run, expected: ExpectedWork | None = None) -> None:
    if isinstance(run.kind, ClientKind) and COMPLETED not in run.metrics:
        run.mark("suspect" if run.imported else "invalid", "the result has no request counts, so some may have failed")
    elif shortfall := run.kind.shortfall(run.metrics, expected or ExpectedWork()):
        run.mark("invalid", _clause(shortfall), _RERUN if isinstance(run.kind, ClientKind) else "Measure again.")


def as_requests(times: RequestTimes | None) -> Requests | None:
    """Returns the times in arrays, which take a quarter of the memory."""
    if times is None:
        return None
    columns = (times["ttfts"], times["latencies"], times["output_lens"], times["input_lens"], times.get("starts", []))
    ttfts, latencies, output_lens, input_lens, starts = (array("d", column) for column in columns)
    return Requests(ttfts, latencies, output_lens, input_lens, starts, are_in_order=True)


def _clause(reason: Reason) -> str:
    sentence = describe(reason)
    return sentence[0].lower() + sentence[1:].removesuffix(".")
