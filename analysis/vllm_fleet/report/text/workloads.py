"""Workloads, loads and SLOs in plain words."""

from vllm_fleet.compare.groups.series import Group
from vllm_fleet.contract.metrics import E2EL, INPUT_TOKENS, OUTPUT_TOKENS, TEXTS, TPOT, TTFT
from vllm_fleet.report.text.formatting import listed
from vllm_fleet.report.text.requests import Spread, length_spreads
from vllm_fleet.results.measurement import Load
from vllm_fleet.study.slo import Objective, Slo

LATENCY_WORDS = {TTFT: "time to the first token", TPOT: "time for each later token", E2EL: "time for a whole reply"}
_PROMPTS = {"random": "random prompts", "sharegpt": "ShareGPT prompts", "prompts": "your own prompts"}
_PATTERNS = {
    "concurrency": "with a fixed number in flight",
    "burst": "sent all at once",
    "rate": "arriving at random, at a set rate",
    "constant rate": "arriving evenly, at a set rate",
}


def workload_words(group: Group) -> str:
    """Describes the requests, as in: random prompts of 128 tokens and replies of 64 tokens, sent all at once."""
    return f"{request_words(group)}, {_PATTERNS.get(group.pattern, f'with the load given as {group.pattern}')}"


def request_words(group: Group) -> str:
    parts = dict(group.workload.definition)
    dataset = parts.get("dataset")
    point = next(reversed(group.series[0].points.values()))
    spreads = length_spreads(group)
    if texts := point.per_request(TEXTS):
        words = _PROMPTS.get(dataset or "", "prompts").replace("prompts", "texts")
        words += f" of about {(point.per_request(INPUT_TOKENS) or 0) / texts:.0f} tokens, {texts:.3g} to a request"
    else:
        words = _PROMPTS.get(dataset or "", f"prompts from {dataset}" if dataset else "prompts")
        if tokens := point.per_request(INPUT_TOKENS):
            is_exact = dataset == "random" and "input_range" not in parts
            words += f" of {tokens:.0f} tokens" if is_exact else f" of about {_tokens(tokens, spreads.get('input'))}"
    if prefix := parts.get("shared_prefix_tokens"):
        words += f", the first {prefix} of them shared,"
    if tokens := point.per_request(OUTPUT_TOKENS):
        if group.workload.natural_stop:
            words += f" and replies that stop by themselves, at about {tokens:.0f} tokens"
        elif (spread := spreads.get("output")) and spread.least < spread.most:
            words += f" and replies of about {_tokens(tokens, spread)}"
        else:
            words += f" and replies of {tokens:.0f} tokens"
    return words


def _tokens(mean: float, spread: Spread | None) -> str:
    ends = f" ({spread.least} to {spread.most})" if spread and spread.least < spread.most else ""
    return f"{mean:.0f} tokens{ends}"


def without_acronyms(text: str) -> str:
    for latency, words in LATENCY_WORDS.items():
        text = text.replace(f" {latency.name.upper()}", f" {words}")
    return text


def load_words(load: Load) -> str:
    if load.shape == "concurrency" and load.value:
        return f"{load.value:g} request{'' if load.value == 1 else 's'} in flight"
    return str(load)


def slo_words(slo: Slo) -> str:
    return listed([_objective_words(each) for each in slo.objectives])


def _objective_words(objective: Objective) -> str:
    limit = f"{objective.limit_ms / 1000:g} s" if objective.limit_ms >= 1000 else f"{objective.limit_ms:g} ms"
    share = "on average" if objective.percentile is None else f"for {objective.percentile:g}% of requests"
    return f"the {LATENCY_WORDS[objective.latency]} {'at most' if objective.inclusive else 'under'} {limit} {share}"
