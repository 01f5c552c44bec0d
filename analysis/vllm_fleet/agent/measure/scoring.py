"""Has a running server score a fixed text and answer a few questions. The report draws the conclusions."""

import json
import math
from typing import Any

from vllm_fleet.agent.failure import RunFailed
from vllm_fleet.agent.servers.running import RunningServer

_REPLY_TOKENS = 64
_IMPOSSIBLE = -9999.0  # What vLLM writes for a probability of zero.


def score_text(server: RunningServer, model: str, text: dict[str, list[str]], timeout: float) -> dict[str, Any]:
    def ask(path: str, **body: Any) -> Any:
        body |= {"model": model, "temperature": 0, "cache_salt": server.start_id}
        status, reply = server.endpoint.request(path, body, timeout=timeout)
        server.require_alive()
        if status != 200:
            cause = f"The quality check failed ({status or 'no reply'}: {server.endpoint.hide_key(reply)[:300]})."
            raise RunFailed(cause, "It needs a chat template and a max_model_len of 256 or more.")
        return json.loads(reply)["choices"][0]

    passages = [
        _scores(ask("/v1/completions", prompt=passage, max_tokens=1, prompt_logprobs=1, return_token_ids=True))
        for passage in text["passages"]
    ]
    replies = []
    for question in text["questions"]:
        chat = [{"role": "user", "content": question}]
        message = ask("/v1/chat/completions", messages=chat, max_tokens=_REPLY_TOKENS)["message"]
        reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
        replies.append({"question": question, "text": reasoning + (message.get("content") or "")})
    return {"passages": passages, "replies": replies}


def _scores(choice: dict[str, Any]) -> dict[str, list[Any]]:
    """For each token but the first: its id, its log-probability, and the id that the model thought likeliest."""
    if not (choice.get("prompt_token_ids") and choice.get("prompt_logprobs")):
        raise RunFailed("The server does not return its prompt's log-probabilities.", "Turn fleet_quality off.")
    tokens = choice["prompt_token_ids"][1:]
    offers = [
        {int(token): _finite(entry["logprob"]) for token, entry in offered.items()}
        for offered in choice["prompt_logprobs"][1:]
    ]
    return {
        "tokens": tokens,
        "logprobs": [offered[token] for token, offered in zip(tokens, offers, strict=True)],
        "top_tokens": [max(offered, key=offered.__getitem__) for offered in offers],
    }


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and math.isfinite(logprob) else _IMPOSSIBLE
