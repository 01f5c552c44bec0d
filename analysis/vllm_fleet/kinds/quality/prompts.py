"""The prompts of a text generator's quality check, as the server's own token ids."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain, cycle, islice

from vllm_fleet.common.pick_from_requests import in_turn, without_middle
from vllm_fleet.common.shared_prefix import shared_prefix
from vllm_fleet.common.untrusted_values import count, json_object
from vllm_fleet.contract.quality_check import CheckText, Conversation, OwnTexts
from vllm_fleet.kinds.base import CheckedServer
from vllm_fleet.upstream.requests import Body

DECODED_TOKENS = 24
# vLLM holds every token's logits while it scores a prompt, and sizing allows for no more than this.
_PASSAGE_TOKENS = 360
_ENOUGH_TOKENS = 6000
_ENOUGH_PASSAGES = 20
_MOST_OWN_PASSAGES = 32
_COPY_PROMPTS = 8
_CUE_TOKENS = 12


@dataclass(frozen=True)
class Passage:
    tokens: list[int]
    repeated: int  # Leading tokens that tell nothing new: the first, or all that an earlier passage begins with too.
    is_own: bool


def tokenize(server: CheckedServer, body: Body) -> tuple[list[int], int] | None:
    """Returns a request's tokens and the server's context, or None if its chat template refuses the request."""
    keys = ("prompt", "add_special_tokens", "messages", "tools", "chat_template_kwargs")
    asked = {key: body[key] for key in keys if key in body}
    status, text = server.post("/tokenize", asked)
    if status == 400 and "messages" in asked:
        return None
    answer = json_object(text) or {}
    context = count(answer.get("max_model_len"))
    if status != 200 or not context or not isinstance(answer.get("tokens"), list):
        raise server.failure(asked, status, text)
    return answer["tokens"], context


class CheckPrompts:
    def __init__(self, server: CheckedServer, text: CheckText, own: list[OwnTexts]) -> None:
        self._server = server
        self._own = own
        self._planned_context = text.get("context_tokens", 0)
        self._ours = []
        for passage in text["passages"]:
            tokenized = tokenize(server, {"prompt": passage})
            assert tokenized
            self._ours.append(tokenized[0])
            self._room = max(tokenized[1] - DECODED_TOKENS - 1, 2 * _CUE_TOKENS)

    def passages(self) -> list[Passage]:
        """The ends of the user's requests with their logged replies, and then our own text until there is enough."""
        most = min(_PASSAGE_TOKENS, self._room)
        passages: list[Passage] = []
        for conversation in in_turn(own["conversations"] for own in self._own)[:_MOST_OWN_PASSAGES]:
            if not _is_enough(passages) and (tokens := self._tokens_of(conversation, reply_tokens=most // 2)):
                _add(passages, without_middle(tokens, most), is_own=True)
        for tokens in self._ours:
            if not _is_enough(passages):
                _add(passages, tokens[:most], is_own=False)
        return passages

    def long_prompts(self) -> list[list[int]]:
        """The user's longest requests, and a text of that length which the model can continue only by looking back."""
        prompts = []
        for own in self._own:
            for conversation in own["longest"]:
                if tokens := self._tokens_of(conversation, reply_tokens=0):
                    prompts.append(without_middle(tokens, self._room))
        length = min(max(self._planned_context, _PASSAGE_TOKENS, *map(len, prompts)), self._room)
        first, *others = self._ours
        body = list(islice(cycle(chain(first, *(tokens[1:] for tokens in others))), length - _CUE_TOKENS))
        copying = []
        for number in range(_COPY_PROMPTS):
            cue = 1 + number * len(body) // (2 * _COPY_PROMPTS)
            copying.append(body + body[cue : cue + _CUE_TOKENS])
        return copying + prompts

    def _tokens_of(self, conversation: Conversation, reply_tokens: int) -> list[int] | None:
        prompt = tokenize(self._server, conversation)
        if not prompt or not (reply_tokens and conversation.get("reply")):
            return prompt[0] if prompt else None
        reply = tokenize(self._server, {"prompt": conversation["reply"], "add_special_tokens": False})
        assert reply
        return prompt[0] + reply[0][:reply_tokens]


def recalled(prompt: list[int], continuation: list[int]) -> int:
    """How many tokens of the continuation follow the prompt's last words where those first occur in it."""
    cue = prompt[-_CUE_TOKENS:]
    for end in range(_CUE_TOKENS, len(prompt)):
        if prompt[end - _CUE_TOKENS : end] == cue:
            return shared_prefix(prompt[end : end + len(continuation)], continuation)
    return 0


def _is_enough(passages: list[Passage]) -> bool:
    tokens = sum(len(each.tokens) - each.repeated for each in passages)
    return tokens >= _ENOUGH_TOKENS and len(passages) >= _ENOUGH_PASSAGES


def _add(passages: list[Passage], tokens: list[int], is_own: bool) -> None:
    repeated = max([1, *(shared_prefix(tokens, each.tokens) for each in passages)])
    if repeated < len(tokens):
        passages.append(Passage(tokens, repeated, is_own))
