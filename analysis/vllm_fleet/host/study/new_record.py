"""The record of a run as it begins, and as it ends."""

from __future__ import annotations

import os
from datetime import datetime, timezone

from vllm_fleet.contract.failure import Failure
from vllm_fleet.contract.formats import FORMAT_VERSION, RUN_FORMAT
from vllm_fleet.contract.invalid_run_reasons import Reason, describe
from vllm_fleet.contract.plan import StudyPlan
from vllm_fleet.contract.run_record import OpenRecord, Record
from vllm_fleet.host.evidence.validity import status_of
from vllm_fleet.host.study.remaining_runs import ScheduledRun
from vllm_fleet.host.system.os_interface import Clock
from vllm_fleet.kinds.read_result import read_result
from vllm_fleet.run_identity import describe_run


def now(clock: Clock) -> str:
    return datetime.fromtimestamp(clock.time(), timezone.utc).isoformat(timespec="seconds")


def new_record(plan: StudyPlan, run: ScheduledRun, launch: str, records: list[Record], clock: Clock) -> OpenRecord:
    described = describe_run(plan, run.point, run.repeat, run.subset_sha256, run.concealed_hash)
    described["server"]["fingerprint"] = run.fingerprint
    if run.server["build"]:
        described["host"]["kernel"] = os.uname().release  # A reboot in mid-study may bring another than the plan saw.
    order = max((record["order"] for record in records), default=0) + 1
    record: OpenRecord = {
        "format": RUN_FORMAT,
        "format_version": FORMAT_VERSION,
        "study": plan["study"],
        "study_fingerprint": plan["fingerprint"],
        "id": f"{order:04d}_{run.label[:200]}_{launch}",
        "key": run.key,
        "attempt": sum(record["key"] == run.key for record in records) + 1,
        "launch": launch,
        "order": order,
        "started": now(clock),
        "finished": None,
        "host": described["host"],
        "build": described["build"],
        "model": described["model"],
        "server": described["server"],
        "client": described["client"],
        "workload": described["workload"],
        "load": described["load"],
        "repeat": described["repeat"],
        "evidence": {},
        "failure": None,
    }
    if "slice" in described:
        record["slice"] = described["slice"]
    return record


def ended_record(begun: OpenRecord, reasons: list[Reason], result: bytes | None) -> Record:
    """The record with its status, and with all that reports need of its result.json."""
    reading, requests = read_result(begun, result)
    return {
        **begun,
        "status": status_of(reasons),
        "reason_codes": reasons,
        "reasons": [describe(reason) for reason in reasons],
        "figures": {str(metric): value for metric, value in reading.figures.items()} if reading else None,
        "requests": requests,
    }


def failed_record(begun: OpenRecord, failure: Failure, result: bytes | None) -> Record:
    reason: Reason = {"code": failure["code"], "details": failure["details"]}
    return ended_record({**begun, "failure": failure}, [reason], result)
