"""Picks a run's requests from a subset, and has the server count their tokens."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from statistics import fmean

from vllm_fleet.contract.prompt_subsets import SentRequests, SubsetInfo
from vllm_fleet.kinds.base import AskedServer

_SECONDS_TO_COUNT = 60


def sent_requests(subset: SubsetInfo, prompts: int) -> SentRequests | None:
    """What a run sends, or None for a subset of first turns. Only the server knows the tokens of bare prompts."""
    if "sizing" not in subset:
        return None
    form = subset["sizing"]["form"]
    sent: SentRequests = {
        "input_tokens": None if form == "bare" else sum(subset["prompt_tokens"][:prompts]),
        "output_tokens": sum(subset["output_tokens"][:prompts]) if form == "rendered" else None,
        "texts": sum(subset["texts"][:prompts]),
        "longest_text": subset["sizing"]["longest_request"],
        "rows": subset["sizing"]["rows"],
    }
    if "profile" in subset["sizing"]:
        sent["profile"] = subset["sizing"]["profile"]
    if "logged" in subset:
        # The client picks bare prompts by itself, so those count by the mean of all.
        rows = subset["logged"] if form == "bare" else subset["logged"][:prompts]
        sent["logged"] = {
            "prompt": round(prompts * fmean(row["prompt"] for row in rows)),
            "reply": round(prompts * fmean(row["reply"] for row in rows)),
        }
    if "learnt" in subset:
        sent["learnt"] = subset["learnt"]
    return sent


def chat_prompt_tokens(server: AskedServer, model: str, path: str, subset: SubsetInfo, prompts: int) -> int | None:
    """The tokens of a run's rows in the server's own chat template. None if it does not say. No model runs."""
    total = 0
    with Path(path).open(encoding="utf-8") as lines:
        for line, our_count in zip(islice(lines, prompts), subset["prompt_tokens"]):
            if not (chat := json.loads(line).get("chat")):  # Raw text, which no template touches.
                total += our_count
                continue
            _, text = server.post("/tokenize", {"model": model, **json.loads(chat)}, _SECONDS_TO_COUNT)
            try:
                total += int(json.loads(text)["count"])
            except (ValueError, LookupError, TypeError):
                return None
    return total
