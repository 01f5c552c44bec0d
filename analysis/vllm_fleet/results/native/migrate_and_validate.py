"""Migrates and checks the documents of a results folder. A stored file may be damaged, so none is taken on trust."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.common.untrusted_values import number
from vllm_fleet.contract.formats import DECISION_FORMAT, RUN_FORMAT, STUDY_FORMAT, TUNING_FORMAT
from vllm_fleet.contract.run_record import Record
from vllm_fleet.contract.speed_estimates import Ceiling
from vllm_fleet.kinds import KINDS
from vllm_fleet.migrations import NewerFormat, NotMigrated, migrate
from vllm_fleet.results.measurement import UnreadableError
from vllm_fleet.results.native.decision import Decision
from vllm_fleet.results.native.study_file import HostStudy
from vllm_fleet.results.native.tuning import Tuning


@with_config(ConfigDict(strict=True, allow_inf_nan=False))
class _StrictRecord(Record):
    """Nothing is converted, so a document that passes is a Record as it stands."""


_RECORD = TypeAdapter(_StrictRecord)


def read_study(path: Path, document: object) -> HostStudy:
    with _as_unreadable():
        return HostStudy.model_validate(migrate(STUDY_FORMAT, document, path))


def read_tuning(path: Path, document: object) -> Tuning:
    with _as_unreadable():
        return Tuning.model_validate(migrate(TUNING_FORMAT, document, path))


def read_decision(path: Path, document: object) -> Decision:
    with _as_unreadable():
        return Decision.model_validate(migrate(DECISION_FORMAT, document, path))


def read_record(path: Path, document: object) -> Record:
    with _as_unreadable():
        record: Record = migrate(RUN_FORMAT, document, path)
        _RECORD.validate_python(record)
    if record["workload"]["kind"] not in KINDS:
        raise UnreadableError("its workload.kind is unknown to this vllm-fleet, so upgrade that first")
    _require_above_zero("load.value", record["load"]["value"])
    if output_tokens := record["workload"].get("output_tokens"):
        _require_above_zero("workload.output_tokens", output_tokens)
    for span in (record["workload"].get("input_range"), record["workload"].get("output_range")):
        if span and len(span) != 2:
            raise _damaged("a range in workload should have two ends")
    times = record["requests"]
    if times:
        lists = (times["latencies"], times["output_lens"], times.get("starts", times["ttfts"]))
        if not times["ttfts"] or any(len(each) != len(times["ttfts"]) for each in lists):
            raise _damaged("the lists in requests should be of one length")
    if "ceiling" in record:
        _check_ceiling(record["ceiling"])
    return record


def _check_ceiling(ceiling: Ceiling) -> None:
    """Refuse a ceiling in which a number that reports divide by is zero."""
    _require_above_zero("ceiling.server.copies", ceiling["server"]["copies"])
    for share in (ceiling.get("decoding"), ceiling.get("prompts"), ceiling.get("overall")):
        if share:
            _require_above_zero("a share in ceiling", share["share"])
    if rates := ceiling["rates"]:
        _require_above_zero("ceiling.rates.read_gb_s", rates["read_gb_s"])
        _require_above_zero("ceiling.rates.matrix_gflop_s", rates["matrix_gflop_s"])
        try:
            _require_above_zero("the number of ceiling.rates.cpus", len(parse_cpu_list(rates["cpus"])))
        except ValueError as error:
            raise _damaged(f"ceiling.rates.cpus: {error}") from None


def _require_above_zero(name: str, value: float) -> None:
    if not number(value):
        raise _damaged(f"{name} should be above zero, and of a plausible size")


def _damaged(fault: str) -> UnreadableError:
    return UnreadableError(f"it is damaged ({fault}). Collect it from the host again")


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except NewerFormat as error:
        raise UnreadableError(error.cause) from None
    except NotMigrated as error:
        raise _damaged(error.fault) from None
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
