"""Asks a server what it predicts at each position: as it reads a prompt, and as it decodes."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.untrusted_values import zip_equal
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.contract.quality_check import Continuation, Prediction, ScoredPassage
from vllm_fleet.kinds.base import CheckedServer, ResultJson
from vllm_fleet.kinds.quality.answers import answers_to
from vllm_fleet.kinds.quality.prompts import DECODED_TOKENS, Passage, recalled

_LIKELIEST = 8
_IMPOSSIBLE = -9999.0  # What vLLM writes for a probability of zero.
_NO_LOGPROBS = "Set fleet_quality to false, or take away the server's flag that prevents them."


def score_passages(server: CheckedServer, passages: list[Passage]) -> list[ScoredPassage]:
    """Has the server continue each passage, and then read the whole as a prompt. The two must agree."""
    written = _continue(server, [passage.tokens for passage in passages])
    wholes = [passage.tokens + each["tokens"] for passage, each in zip_equal(passages, written)]
    read = _complete(server, wholes, {"max_tokens": 1, "prompt_logprobs": _LIKELIEST})
    scored: list[ScoredPassage] = []
    for passage, whole, decoded, choice in zip(passages, wholes, written, read):
        tokens = whole[passage.repeated :]
        try:
            offers = [_finite(each) for each in _logprobs_in(choice["prompt_logprobs"][passage.repeated :])]
            logprobs = [offered[str(token)] for token, offered in zip_equal(tokens, offers)]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise RunFailed(Code.NO_LOGPROBS.reason(), _NO_LOGPROBS) from None
        scored.append(
            {
                "tokens": tokens,
                "logprobs": logprobs,
                "top_tokens": [int(max(offered, key=offered.__getitem__)) for offered in offers],
                "predictions": [_likeliest(offered) for offered in offers],
                "decoded": decoded["predictions"],
                "is_own": passage.is_own,
            }
        )
    return scored


def continue_long_prompts(server: CheckedServer, prompts: list[list[int]]) -> list[Continuation]:
    """The first goes alone. That tries a batch of one, and leaves the start that the next ones share in the cache."""
    return _continue(server, prompts[:1]) + _continue(server, prompts[1:])


def _continue(server: CheckedServer, prompts: list[list[int]]) -> list[Continuation]:
    keys = {"max_tokens": DECODED_TOKENS, "ignore_eos": True, "logprobs": _LIKELIEST}
    choices = _complete(server, prompts, {**keys, "return_tokens_as_token_ids": True})
    continuations: list[Continuation] = []
    for prompt, choice in zip(prompts, choices):
        try:
            tokens = [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]]
            predictions = []
            for _, offered in zip_equal(tokens, choice["logprobs"]["top_logprobs"]):
                by_id = {token.removeprefix("token_id:"): logprob for token, logprob in offered.items()}
                predictions.append(_likeliest(_finite(by_id)))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise RunFailed(Code.NO_LOGPROBS.reason(), _NO_LOGPROBS) from None
        continuations.append(
            {
                "prompt": digest(prompt),
                "prompt_tokens": len(prompt),
                "tokens": tokens,
                "predictions": predictions,
                "recalled": recalled(prompt, tokens),
            }
        )
    return continuations


def _complete(server: CheckedServer, prompts: list[list[int]], keys: dict[str, object]) -> list[ResultJson]:
    bodies = [{"prompt": prompt, "temperature": 0, **keys} for prompt in prompts]
    return [json.loads(answer)["choices"][0] for answer in answers_to(server, bodies)]


def _logprobs_in(positions: Sequence[ResultJson]) -> list[dict[str, float | None]]:
    return [{token: entry["logprob"] for token, entry in offered.items()} for offered in positions]


def _finite(offered: dict[str, float | None]) -> Prediction:
    finite = {}
    for token, logprob in offered.items():
        finite[token] = round(logprob, 4) if logprob is not None and math.isfinite(logprob) else _IMPOSSIBLE
    return finite


def _likeliest(offered: Prediction) -> Prediction:
    """vLLM adds the actual token to the likeliest ones, however unlikely it is."""
    return {token: offered[token] for token in sorted(offered, key=offered.__getitem__, reverse=True)[:_LIKELIEST]}
