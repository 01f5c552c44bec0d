"""A workload's request log as the controller has read it. Each content is read once, and the result is cached."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from vllm_fleet import request_log
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import read_json, write_atomically, write_json
from vllm_fleet.common.hashing import digest, file_sha256
from vllm_fleet.common.host_program_zip import release_mark
from vllm_fleet.common.secrets import conceal_url
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.request_log import ReplySource
from vllm_fleet.plan.parquet_files import parquet_rows
from vllm_fleet.plan.transfers import checked_sha256
from vllm_fleet.prompts.row_files import is_parquet, kind_of_file, read_rows
from vllm_fleet.request_log.summary import LogSummary, Wanted
from vllm_fleet.study.controller_cache import cache_folder, locked
from vllm_fleet.study.controller_files import controller_file
from vllm_fleet.study.schema import Study
from vllm_fleet.study.types import is_url
from vllm_fleet.study.workloads import Workload

_READER = Path(request_log.__file__).parent
_SUMMARY = "summary.json"
_REFUSAL = "refusal.txt"
_TRAFFIC = "traffic.npz"
_FRESH_REPEATS = 5
_MOST_WITH_SPARES = 2048
# Hosts keep files with such names private.
SAMPLE_FILE = "dataset.sample.jsonl"
EXAMPLES_FILE = "dataset.examples.json"
OWN_TEXTS_FILE = "dataset.check.json"


@dataclass(frozen=True)
class StoredLog:
    summary: LogSummary
    sample: Path
    examples: Path | None
    own_texts: Path | None  # For the quality check, and to calibrate on.
    traffic: Path


def downloaded_copy(study: Study, workload: Workload) -> Path:
    """Where the controller keeps a log that is at a URL."""
    name = f"log{kind_of_file(urlsplit(workload.source or '').path)}"
    return cache_folder(study) / "logs" / digest([workload.source, workload.sha256]) / name


def stored_log(study: Study, name: str) -> StoredLog:
    """Returns a workload's log from the cache, reading it first if need be. Raises FleetError for a bad file."""
    workload = study.workloads[name]
    assert workload.source
    variable = f"fleet_workloads.{name}.source"
    origin = conceal_url(workload.source)
    path = downloaded_copy(study, workload) if is_url(workload.source) else controller_file(workload.source, variable)
    if not path.exists():
        raise FleetError(f"{variable}: {origin} has not been downloaded. Run the same command again.")
    wanted = _wanted(workload)
    stamp = path.stat()
    content = _checked_once(path, workload.sha256, variable, (stamp.st_ino, stamp.st_size, stamp.st_ctime_ns))
    key = digest([content, origin, repr(wanted), _reader_mark()])
    with locked(cache_folder(study) / "logs" / key) as folder:
        if not ((folder / _SUMMARY).exists() or (folder / _REFUSAL).exists()):
            _read_into(folder, path, origin, wanted)
        if (folder / _REFUSAL).exists():
            raise FleetError(f"{variable}: {(folder / _REFUSAL).read_text(encoding='utf-8')}")
        examples, own_texts = (
            path if path.exists() else None for path in (folder / EXAMPLES_FILE, folder / OWN_TEXTS_FILE)
        )
        summary = LogSummary(**read_json(folder / _SUMMARY))
        return StoredLog(summary, folder / SAMPLE_FILE, examples, own_texts, folder / _TRAFFIC)


def _reader_mark() -> str:
    """Returns a hash of the code that reads a log. The release's mark covers only the part that hosts have."""
    return digest([release_mark().decode(), *map(file_sha256, sorted(_READER.glob("*.py")))])


def _wanted(workload: Workload) -> Wanted:
    task = workload.rules.task
    requests = workload.subset_size or workload.most_prompts
    if task is ModelTask.EMBED:  # Its rows are regrouped into batches.
        requests *= workload.batch_size or 1
    every_reply: ReplySource | None = None
    if not workload.has_own_replies:
        every_reply = "workload"
    elif workload.natural_stop:
        every_reply = "natural"
    token_range = workload.token_range if "prompt_tokens" in workload.model_fields_set else None
    most = requests if workload.subset_size else max(requests, min(_FRESH_REPEATS * requests, _MOST_WITH_SPARES))
    return Wanted(task, requests, most, token_range, every_reply, workload.seed)


@lru_cache(maxsize=64)
def _checked_once(path: Path, expected: str | None, variable: str, stamp: tuple[int, int, int]) -> str:
    """Returns the file's checked hash, which is computed again only when `stamp` changes."""
    return checked_sha256(path, expected, variable)


def _read_into(folder: Path, path: Path, origin: str, wanted: Wanted) -> None:
    from vllm_fleet.request_log.reader import read_log  # Late, because most tasks find the log read.

    rows = parquet_rows(path) if is_parquet(path) else read_rows(path)
    try:
        reading = read_log(origin, rows, wanted)
    except FleetError as error:  # Kept, or each host's task would read all of a large file to learn it.
        write_atomically(folder / _REFUSAL, str(error).replace(str(path), origin).encode(errors="replace"))
        return
    write_atomically(folder / SAMPLE_FILE, reading.sample.as_bytes())
    write_atomically(folder / _TRAFFIC, reading.traffic.as_bytes())
    if reading.examples:
        write_atomically(folder / EXAMPLES_FILE, json.dumps(reading.examples).encode())
    if reading.own_texts:
        write_atomically(folder / OWN_TEXTS_FILE, json.dumps(reading.own_texts).encode())
    write_json(folder / _SUMMARY, asdict(reading.summary))
