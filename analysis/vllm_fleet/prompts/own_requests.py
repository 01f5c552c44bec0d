"""Builds a subset of the user's own requests, unchanged, and counts their tokens."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.shared_prefix import shared_prefix
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import RequestForm, RequestsRecipe, SubsetInfo, SubsetSizing
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.prompts.chat_requests import first_turn
from vllm_fleet.prompts.counted_requests import ChatCounter, Counted, TextCounter
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.retrieval_texts import opening_text
from vllm_fleet.prompts.row_files import read_rows
from vllm_fleet.prompts.row_tally import RowTally
from vllm_fleet.prompts.row_values import LeftOut
from vllm_fleet.prompts.rows import Row
from vllm_fleet.prompts.sample_file import AnyRequest, Sample, read_sample
from vllm_fleet.prompts.subset import custom_rows, write_subset
from vllm_fleet.prompts.tokenizer import open_tokenizer

_Counted = TypeVar("_Counted")


def opening_request(recipe: RequestsRecipe, row: Row) -> AnyRequest:
    """Returns the first turn of a dataset's row. Raises LeftOut."""
    return first_turn(row) if ModelTask(recipe["task"]) is ModelTask.GENERATE else opening_text(row)


def build_requests(recipe: RequestsRecipe, out: Path) -> SubsetInfo:
    source = _Source(recipe)
    context_needed = None
    with open_tokenizer(recipe["tokenizer"]) as tokenizer:
        if ModelTask(recipe["task"]) is ModelTask.GENERATE:
            chats = ChatCounter(recipe, tokenizer)
            form, requests = chats.in_one_form(source.usable(chats.count))
            if source.sample and isinstance(source.sample.long_request, Request):
                context_needed = chats.context_for(source.sample.long_request)
        else:
            texts = TextCounter(recipe, tokenizer)
            form, requests = "texts", texts.in_requests(source.usable(texts.count))
            source.tally.altered.update(texts.altered)
    if len(requests) < recipe["count"]:
        raise FleetError(f"{recipe['source']}: {source.tally.why_too_few(len(requests), recipe['count'])}")
    sizing = _sizing(form, requests, source)
    if context_needed:
        sizing["context_needed"] = context_needed
    info: SubsetInfo = {
        "sha256": write_subset(out, custom_rows([request.row for request in requests])),
        "count": len(requests),
        "prompt_tokens": [sum(map(len, request.texts)) for request in requests],
        "output_tokens": [request.output_tokens for request in requests],
        "texts": [len(request.texts) for request in requests],
        "shared_prefix_tokens": _reusable_tokens(requests),
        "sizing": sizing,
    }
    if source.sample:
        info["logged"] = [request.logged for request in requests]
    if unknown := [number for number, request in enumerate(requests) if "learn" in request.row]:
        info["lengths_to_learn"] = unknown
    return info


class _Source:
    """The requests to choose from: a log's sample, or the first turns of a dataset."""

    def __init__(self, recipe: RequestsRecipe) -> None:
        self.recipe = recipe
        self.tally = RowTally()
        self.sample: Sample | None = None
        if log := recipe.get("log"):
            self.sample = read_sample(Path(recipe["source"]))
            self.tally.read = log["rows"]["read"]
            self.tally.left_out.update(log["rows"]["left_out"])
            self.tally.altered.update(log["rows"]["altered"])

    def usable(self, count: Callable[[AnyRequest], _Counted]) -> Iterator[_Counted]:
        if self.sample is None:
            rows = read_rows(Path(self.recipe["source"]))
            yield from self.tally.usable(rows, lambda row: count(opening_request(self.recipe, row)))
            return
        for request in self.sample.requests:
            try:
                yield count(request)
            except LeftOut as why:
                self.tally.left_out[f"{why} (in the sample alone)"] += 1


def _sizing(form: RequestForm, requests: list[Counted], source: _Source) -> SubsetSizing:
    allowance = TEMPLATE_TOKENS if form == "bare" else 0
    sizing: SubsetSizing = {
        "form": form,
        "longest_request": allowance + max(max(map(len, each.texts)) + each.output_tokens for each in requests),
        "usual_prompt": statistics.median_low(len(ids) for request in requests for ids in request.texts),
        "rows": source.tally.counts(),
    }
    if log := source.recipe.get("log"):
        sizing["profile"] = log["profile"]
    return sizing


def _reusable_tokens(requests: list[Counted]) -> list[int]:
    """Returns the most tokens that each text can take from the cache after the one before, in order of token ids."""
    texts = sorted((ids, request.output_tokens) for request in requests for ids in request.texts)
    reusable = []
    for (earlier, its_reply), (later, _) in zip(texts, texts[1:]):
        shared = shared_prefix(earlier, later)
        # A conversation's next request holds the last one's reply, which the server may just have given again.
        reusable.append(min(shared + its_reply, len(later)) if shared == len(earlier) else shared)
    return reusable
