"""Counts requests with a model's tokenizer, and writes each as the row that vLLM's client sends."""

from __future__ import annotations

import json
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.untrusted_values import zip_equal
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import LoggedTokens, RequestForm, RequestsRecipe
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.prompts.made_up_text import MadeUpText
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.retrieval_texts import Texts
from vllm_fleet.prompts.row_values import LeftOut
from vllm_fleet.prompts.sample_file import AnyRequest
from vllm_fleet.prompts.token_estimates import estimate_tokens
from vllm_fleet.prompts.tokenizer import ModelTokenizer
from vllm_fleet.upstream.requests import LONGEST_UNCAPPED_REPLY

_TokenIds = Sequence[int]
# No tokenizer makes one token of more, on average. A longer text is left out without the memory that counting takes.
_MOST_CHARACTERS_A_TOKEN = 32


@dataclass(frozen=True)
class Counted:
    """One request, with its tokens counted."""

    row: dict[str, object]  # For vLLM's client.
    texts: list[_TokenIds]
    logged: LoggedTokens
    output_tokens: int = 0


class _Counter:
    def __init__(self, recipe: RequestsRecipe, tokenizer: ModelTokenizer) -> None:
        self.recipe = recipe
        self.tokenizer = tokenizer
        self.most = recipe.get("most", recipe["count"])
        self._seen: set[int] = set()

    def require_countable(self, characters: int) -> None:
        self.require_within_context(characters // _MOST_CHARACTERS_A_TOKEN)

    def require_wanted(self, texts: list[_TokenIds], more_tokens: int = 0) -> None:
        """Raises LeftOut unless a request of these texts can be sent, and the workload asks for it."""
        if span := self.recipe["token_range"]:
            least, most = span
            if not all(least <= len(ids) <= most for ids in texts):
                raise LeftOut(f"are outside the workload's prompt_tokens of {least}-{most}")
        self.require_within_context(max(map(len, texts)) + more_tokens)
        if self.recipe["first_turn_only"]:  # A dataset's repeats are an accident, where a log's are its traffic.
            fingerprint = hash(tuple(map(tuple, texts)))
            if fingerprint in self._seen:
                raise LeftOut("repeat an earlier request")
            self._seen.add(fingerprint)

    def require_within_context(self, tokens: int) -> None:
        if (limit := self.recipe["context_limit"]) and tokens > limit:
            raise LeftOut(f"are longer than the model's limit of {limit} tokens")


class ChatCounter(_Counter):
    def __init__(self, recipe: RequestsRecipe, tokenizer: ModelTokenizer) -> None:
        super().__init__(recipe, tokenizer)
        sources = recipe["log"]["profile"]["reply_sources"] if "log" in recipe else {"workload": 1}
        self._has_one_length = set(sources) == {"workload"}
        self._stops_naturally = "natural" in sources
        self._traces = 0

    def count(self, request: AnyRequest) -> tuple[Request, Counted]:
        assert isinstance(request, Request)
        self.require_countable(len(json.dumps(request.messages, ensure_ascii=False)) + len(request.reply))
        if request.is_trace:
            self.require_within_context(request.prompt_tokens or 0)
        if self._has_one_length and request.is_bare:
            text = request.last_text
            ids = array("i", self.tokenizer(text))
            counted = Counted({"prompt": text}, [ids], _logged(request), self.recipe["output_tokens"])
            self.require_wanted(counted.texts, counted.output_tokens + TEMPLATE_TOKENS)
        else:
            counted = self._rendered(request)
            self.require_wanted(counted.texts, counted.output_tokens)
        return request, counted

    def in_one_form(self, usable: Iterator[tuple[Request, Counted]]) -> tuple[RequestForm, list[Counted]]:
        """Returns a run's requests. Bare prompts with one length of reply are left to the server's template."""
        chosen = list(islice(usable, self.most))
        if self._has_one_length and all(each.is_bare for each, _ in chosen) and not self.recipe["always_render"]:
            return "bare", [counted for _, counted in chosen]
        try:
            return "rendered", [each if "output_tokens" in each.row else self._rendered(bare) for bare, each in chosen]
        except LeftOut:
            raise FleetError("The model's chat template refuses a plain message. Check the template.") from None

    def context_for(self, request: Request) -> int | None:
        """Returns the context without which vLLM refuses the request, or None if it cannot be counted."""
        if request.is_trace:
            return (request.prompt_tokens or 0) + (request.reply_tokens or 0)
        with suppress(LeftOut):
            self.require_countable(len(json.dumps(request.messages, ensure_ascii=False)))
            return len(self._prompt(request)[1]) + (request.cap or self._logged_length(request) or 1)
        return None

    def _rendered(self, request: Request) -> Counted:
        text, ids = self._prompt(request)
        output_tokens = self._output_tokens(request, len(ids))
        row: dict[str, object] = {"prompt": text, "output_tokens": output_tokens}
        # These two are text, which the client ignores. They are for the agent's own questions to the server.
        if not (request.is_completion or request.is_trace):
            row["chat"] = json.dumps(request.as_chat())
        if not (self._has_one_length or self._stops_naturally or request.has_reply_length):
            row["learn"] = json.dumps(request.body)
        return Counted(row, [array("i", ids)], _logged(request), output_tokens)

    def _prompt(self, request: Request) -> tuple[str, list[int]]:
        if request.is_trace:
            self._traces += 1
            return self.tokenizer.spell_out(self._made_up.prompt(request, self._traces))
        if request.is_completion:
            return self.tokenizer.spell_out(request.last_text)
        options = self.recipe["template_options"] | request.template_options
        rendered = self.tokenizer.render(replace(request, template_options=options), self.recipe["chat_template"])
        if rendered is None:
            raise LeftOut("are refused by the model's chat template")
        return rendered

    def _output_tokens(self, request: Request, prompt_tokens: int) -> int:
        """Returns the reply's length or, where the model is to stop by itself, its cap."""
        if self._has_one_length:
            return self.recipe["output_tokens"]
        if self._stops_naturally and request.cap:
            return request.cap
        if length := self._logged_length(request) or request.cap:
            return length
        room = (self.recipe["context_limit"] or prompt_tokens + LONGEST_UNCAPPED_REPLY) - prompt_tokens
        return max(1, min(LONGEST_UNCAPPED_REPLY, room))

    def _logged_length(self, request: Request) -> int | None:
        if request.reply_tokens or not request.reply:
            return request.reply_tokens
        tokens = max(1, len(self.tokenizer(request.reply)) - len(self.tokenizer("")))
        return min(tokens, request.cap or tokens)

    @cached_property
    def _made_up(self) -> MadeUpText:
        return MadeUpText(self.tokenizer)


class TextCounter(_Counter):
    def __init__(self, recipe: RequestsRecipe, tokenizer: ModelTokenizer) -> None:
        super().__init__(recipe, tokenizer)
        self.altered: Counter[str] = Counter()

    def count(self, given: AnyRequest) -> tuple[Texts, list[_TokenIds]]:
        assert isinstance(given, Texts)
        size = self.recipe["batch_size"]
        listed = len(given.texts)
        if given.query and size:
            given = Texts(given.texts[:size], given.query)
        self.require_countable(len(given.query or "") + max(map(len, given.texts)))
        query = [given.query] if given.query else []
        ids: list[_TokenIds] = [array("i", self.tokenizer(*query, text)) for text in given.texts]
        self.require_wanted(ids)
        if given.query and size and listed != size:
            more = "more documents than batch_size, so only the first are sent"
            self.altered[f"have {more if listed > size else 'fewer documents than batch_size'}"] += 1
        return given, ids

    def in_requests(self, rows: Iterator[tuple[Texts, list[_TokenIds]]]) -> list[Counted]:
        """Returns a run's requests: one for each row, or else batches of the workload's size."""
        size = self.recipe["batch_size"]
        if size and ModelTask(self.recipe["task"]) is ModelTask.EMBED:
            requests = _in_batches(rows, size)
        else:
            requests = (Counted({"prompt": _as_prompt(row)}, ids, _logged(row)) for row, ids in rows)
        return list(islice(requests, self.most))


def _in_batches(rows: Iterator[tuple[Texts, list[_TokenIds]]], size: int) -> Iterator[Counted]:
    texts = (each for row, ids in rows for each in zip_equal(row.texts, ids))
    while len(batch := list(islice(texts, size))) == size:
        request = Texts([text for text, _ in batch])
        yield Counted({"prompt": request.texts}, [ids for _, ids in batch], _logged(request))


def _logged(request: AnyRequest) -> LoggedTokens:
    if isinstance(request, Texts):
        return {"prompt": request.estimated_prompt_tokens(), "reply": 0}
    return {
        "prompt": request.prompt_tokens or request.estimated_prompt_tokens(),
        "reply": request.reply_tokens or estimate_tokens(request.reply),
    }


def _as_prompt(row: Texts) -> list[str]:
    """Returns the texts as vLLM's client takes them: a reranker's query comes first."""
    return [row.query, *row.texts] if row.query else row.texts
