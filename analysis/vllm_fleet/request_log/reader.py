"""Reads a log once, from its first row to its last, in bounded memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.quality_check import OwnTexts
from vllm_fleet.contract.request_log import Example
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.kinds.quality.right_replies import is_scored
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.row_tally import RowTally
from vllm_fleet.prompts.row_values import LeftOut
from vllm_fleet.prompts.rows import Row
from vllm_fleet.prompts.sample_file import AnyRequest, Sample
from vllm_fleet.request_log.check_texts import CheckTextPicker
from vllm_fleet.request_log.entries import ESTIMATE_FACTOR, Entry, read_entry
from vllm_fleet.request_log.examples import ExamplePicker
from vllm_fleet.request_log.profile import Profiler
from vllm_fleet.request_log.sampling import Reservoir, with_repeats
from vllm_fleet.request_log.summary import ESTIMATE_MARGIN, RESERVOIR, SHARE_THAT_MUST_FIT, LogSummary, Wanted
from vllm_fleet.request_log.times import has_a_time_key, may_count_days
from vllm_fleet.request_log.traffic import Traffic
from vllm_fleet.request_log.traffic_recorder import TrafficRecorder

MAX_ROWS = 10_000_000
_DAYS_OR_SECONDS = "have a time that may be seconds or a spreadsheet's date, so it is in no rate: write it as ISO 8601"
_UNREAD_TIME = "have a time that is not ISO 8601 or Unix time, so it is in no rate"


@dataclass(frozen=True)
class Reading:
    summary: LogSummary
    sample: Sample
    examples: list[Example]
    own_texts: OwnTexts | None
    traffic: Traffic


def read_log(name: str, rows: Iterable[object], wanted: Wanted) -> Reading:
    """`name` is the file's, for errors."""
    tally = RowTally()
    profiler = Profiler()
    reservoir = Reservoir(wanted.seed, max(RESERVOIR, 2 * wanted.sample_size), least=wanted.requests)
    picker = ExamplePicker()
    for_check = CheckTextPicker()
    recorder = TrafficRecorder()
    for entry, alterations in tally.usable(rows, lambda row: _wanted_entry(row, wanted)):
        if tally.read > MAX_ROWS:
            raise FleetError(f"{name}: has more than the limit of {MAX_ROWS:,} rows. Give its busiest day or hour.")
        if alterations:
            tally.altered.update(alterations)
        profiler.add(entry)
        reservoir.add(entry)
        picker.add(entry)
        for_check.add(entry)
        recorder.add(entry)
    if misread := tally.why_misread():
        raise FleetError(f"{name}: {misread}")
    if not profiler.requests:
        raise FleetError(f"{name}: {tally.why_too_few(0, wanted.requests)}")

    if may_count_days(profiler.times):
        tally.altered[_DAYS_OR_SECONDS] = len(profiler.times)
    profile = profiler.profile(wanted.every_reply)
    drawn = reservoir.in_even_order()
    by_context = sorted(drawn, key=lambda each: each.context_tokens)
    long = by_context[math.ceil(SHARE_THAT_MUST_FIT * len(drawn)) - 1].entry
    sample = [each.entry for each in drawn[: wanted.sample_size]]
    # To learn a reply's length takes as long as to measure it, so then there are no rows to spare.
    subset_size = wanted.requests if "learnt" in profile["reply_sources"] else wanted.most_requests
    if profile["requests"] > subset_size:
        repeated = profiler.repeated([each.fingerprint for each in sample if each.fingerprint is not None])
        sample = with_repeats(sample, repeated, profile["repeats"] / profile["requests"])
    own_texts = for_check.texts(drawn, long.context_tokens, wanted.requests)
    checked_rows = own_texts["rows"] if own_texts else []
    summary = LogSummary(
        profile,
        tally.counts(),
        thinks_in_replies=profiler.thinks_in_replies,
        subset_size=subset_size,
        longest_sampled=max(map(_sent_tokens, sample[:subset_size])),
        longest_context=profiler.longest_context,
        long_cap=long.cap or 0,
        least_context=_least_context(long),
        likely_context=round(ESTIMATE_MARGIN * long.context_tokens),
        has_expected=any(row["expected"] for row in checked_rows),
        has_scored_rows=any(map(is_scored, checked_rows)),
        checked_rows=len(checked_rows),
    )
    requests = [_needed_on_a_host(each.request) for each in sample]
    is_mere_prompts = wanted.task is ModelTask.GENERATE and profiler.is_prompt_list
    examples = [] if is_mere_prompts else picker.examples(long.context_tokens)
    traffic = recorder.traffic(has_times=profile["arrivals"] is not None)
    return Reading(summary, Sample(requests, _needed_on_a_host(long.request)), examples, own_texts, traffic)


def _wanted_entry(row: Row, wanted: Wanted) -> tuple[Entry, list[str]]:
    entry = read_entry(row, wanted.task)
    if wanted.token_range and isinstance(entry.request, Request):
        least, most = wanted.token_range
        factor = 1 if entry.request.is_trace else ESTIMATE_FACTOR
        slack = 0 if entry.request.is_trace else TEMPLATE_TOKENS
        if entry.prompt_tokens * factor + slack < least or entry.prompt_tokens > most * factor + slack:
            raise LeftOut(f"are outside the workload's prompt_tokens of {least}-{most}")
    alterations = [*entry.request.alterations, *row.alterations]
    if entry.time is None and has_a_time_key(row):
        alterations.append(_UNREAD_TIME)
    if entry.has_failed:
        alterations.append("have a failure in the log, so the rates count any retry as a second request")
    return entry, alterations


def _sent_tokens(entry: Entry) -> int:
    if isinstance(entry.request, Request):
        return entry.prompt_tokens + (entry.reply_tokens or entry.cap or 0)
    return entry.prompt_tokens // len(entry.request.texts)


def _least_context(entry: Entry) -> int:
    if isinstance(entry.request, Request) and entry.request.is_trace:
        return entry.context_tokens
    return int(entry.prompt_tokens / ESTIMATE_FACTOR) + (entry.cap or 0)


def _needed_on_a_host(request: AnyRequest) -> AnyRequest:
    if not isinstance(request, Request):
        return replace(request, alterations=(), settings={})
    reply = "" if request.reply_tokens else request.reply
    return replace(
        request, alterations=(), calls=[], reply=reply, body={} if request.has_reply_length else request.body
    )
