"""What constrained decoding costs on a running vLLM, beside free replies of the same lengths.

    python benchmarks/format_cost.py http://127.0.0.1:8000 MODEL

A study counts a request for JSON as a free reply of its length. This shows how far that is from the truth.
"""

import argparse
import json
import statistics
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.request import Request, urlopen

from scipy import stats

Body = dict[str, Any]
TICKET = {"category": {"enum": ["returns", "warranty", "shipping"]}, "urgent": {"type": "boolean"}}
STEP = {"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]}
SUMMARY = {"summary": {"type": "string"}, "steps": {"type": "array", "items": STEP}}


def response_format(case: str) -> Body:
    properties: Body = dict(SUMMARY if case == "nested" else TICKET)
    if case == "new each time":
        properties["category"] = {"enum": ["returns", "warranty", uuid.uuid4().hex]}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "ticket", "schema": schema}}


def send_together(url: str, bodies: list[Body]) -> tuple[float, list[int]]:
    """Returns the seconds that they took, and the tokens of each reply."""

    def send(body: Body) -> int:
        content = json.dumps(body | {"cache_salt": uuid.uuid4().hex}).encode()
        with urlopen(Request(f"{url}/v1/chat/completions", content, {"Content-Type": "application/json"})) as reply:
            return int(json.load(reply)["usage"]["completion_tokens"])

    began = time.perf_counter()
    with ThreadPoolExecutor(len(bodies)) as pool:
        lengths = list(pool.map(send, bodies))
    return time.perf_counter() - began, lengths


def ratio(url: str, model: str, case: str, together: int, turn: int) -> float:
    """The time of constrained replies over that of free ones with their lengths."""
    constrained = []
    free = []
    for number in range(together):
        question = f"Ticket {turn}{number}: my bike's battery came dented. Classify it and sum it up as JSON."
        body = {"model": model, "messages": [{"role": "user", "content": question}], "temperature": 0}
        constrained.append(body | {"response_format": response_format(case), "max_tokens": 48})
        free.append(body | {"ignore_eos": True})
    seconds, lengths = send_together(url, constrained)
    for body, length in zip(free, lengths, strict=True):
        body["max_tokens"] = length
    return seconds / send_together(url, free)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--pairs", type=int, default=10)
    options = parser.parse_args()
    for case in ("short", "nested", "new each time"):
        for together in (1, 8):
            ratio(options.url, options.model, case, together, 0)  # Compiles the kernels, and the one schema.
            ratios = [ratio(options.url, options.model, case, together, turn) for turn in range(1, options.pairs + 1)]
            margin = stats.t.ppf(0.975, len(ratios) - 1) * stats.sem(ratios)
            print(f"{case}, {together} at once: {statistics.fmean(ratios):.2f}x, give or take {margin:.2f}", flush=True)


if __name__ == "__main__":
    main()
