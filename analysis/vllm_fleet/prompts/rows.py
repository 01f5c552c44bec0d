"""Finds the request, the reply and the counts in a row: of a log, or of a dataset such as ShareGPT or Alpaca."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from vllm_fleet.prompts.json_rows import MAX_DEPTH
from vllm_fleet.prompts.layouts import LAYOUTS
from vllm_fleet.prompts.not_prompts import require_a_prompt
from vllm_fleet.prompts.row_values import Json, as_object, first_of, folded, text_of, token_count, unpacked
from vllm_fleet.prompts.turns import ATTACHMENTS, Turn, read_turns

LAYOUT_ADVICE = (
    "A row should be a string, or have 'messages', 'conversations', 'turns', 'instruction', 'prompt', 'input' or "
    "'text', perhaps inside 'body' or 'request'. A reranker's has 'query' and 'documents', and a trace's has "
    "'input_length' and 'output_length'."
)

_WRAPPERS = ("body", "request", "request_body")
_RESPONSES = ("response", "response_body", "output")
_TURN_LISTS = ("conversations", "conversation", "messages")
_PROMPTS = ("prompt", "question", "input", "text")
_PROMPT_PARTS = ("instruction", "prompt", "question", "input")
_CONTEXTS = ("context", "contexts", "passages")
_SYSTEM_PROMPTS = ("system", "system_prompt", "system_message", "instructions")
_REPLIES = ("output", "response", "completion", "answer", "reply")
_DOCUMENTS = ("documents", "passages", "texts")
_KNOWN_KEYS = (*_TURN_LISTS, *_PROMPTS, *_DOCUMENTS, "turns", "instruction")
_CACHED_TOKENS = ("cachereadinputtokens", "cachecreationinputtokens", "cachewriteinputtokens")
_KEY_THAT_IS_A_NAME = re.compile(r"[A-Za-z_][\w.-]{0,31}", re.ASCII)
_ROUTE = re.compile(
    r"/(chat/completions|completions|responses|messages|embeddings|rerank|score|classify|moderations|audio/\w+|images/\w+)"
    r"/?(\?|$)"
)
_PRINTED_OBJECT = re.compile(r"[A-Z]\w+\(\w+=|\{'\w+': ")  # As Python prints a response.
_LONG_TEXT = 200  # Characters. Ids, labels and dates are shorter.


def single_rows(rows: Iterable[object]) -> Iterator[object]:
    """Yields the rows, with each batch of a log taken apart."""
    for row in rows:
        batches = [layout.rows_in(row) for layout in LAYOUTS] if isinstance(row, dict) else []
        yield from next((batch for batch in batches if batch is not None), [row])


class Row:
    """One row of any layout. Making one may raise LeftOut or NoRequest."""

    def __init__(self, row: object) -> None:
        self.written: Json = row if isinstance(row, dict) else {"prompt": row}
        plain = _plain_row(self.written)
        self.outer: Json = self.written if plain is None else plain
        inner = [each for key in _WRAPPERS if (each := as_object(self.outer.get(key)))]
        inner += [each for key in ("input", "prompt") if "messages" in (each := as_object(self.outer.get(key)))]
        known = [keys for keys in (*inner, self.outer) if first_of(keys, *_KNOWN_KEYS)]
        body = [*known, *inner, self.outer][0]
        self.is_wrapped = body is not self.outer
        response = _response_in(first_of(self.outer, *_RESPONSES))
        self.response: Json = as_object(response.get("body")) or response
        self.alterations: list[str] = plain.get("alterations", []) if plain else []
        self.body: dict[str, Any] = dict(body)
        for layout in LAYOUTS:
            self.body.update(layout.request_keys(body, self.response))

    def first_of(self, keys: Iterable[str]) -> Any:
        return first_of(self.body, *keys)

    @cached_property
    def labels(self) -> Json:
        """What the row says about its request, such as its time, under keys in one spelling."""
        adapted = {key: value for key, value in folded(self.outer).items() if value is not None}
        return {**folded(as_object(self.written.get("metadata"))), **folded(self.written), **adapted}

    @property
    def status(self) -> int:
        """The HTTP status that the log gives, or 500 for a failure that has none."""
        response = as_object(self.outer.get("response"))
        for given in (self.labels.get("statuscode"), self.labels.get("status"), response.get("status_code")):
            if re.fullmatch("[1-5][0-9][0-9]", str(given)):
                return int(str(given))
        has_failed = self.labels.get("status") == "failure" or self.labels.get("level") == "ERROR"
        return 500 if has_failed or self.response.get("error") or first_of(self.labels, "error", "errorcode") else 200

    @property
    def key_names(self) -> list[str]:
        """The row's keys, for a message. A table without headings has a prompt in their place, which is not shown."""
        return [_shown(key) for key in self.body]

    @property
    def endpoint(self) -> str:
        """The end of the route that a batch file or a log gives, such as embeddings. Empty if it gives none."""
        if route := _ROUTE.search(str(first_of(self.written, "url", "path", "endpoint"))):
            return route[1]
        names = f"{self.body.get('model')} {self.written.get('call_type')} {self.written.get('type')}"
        return "embeddings" if "input" in self.body and "embed" in names.lower() else ""

    @property
    def has_turn_list(self) -> bool:
        return bool(self.first_of(_TURN_LISTS))

    @property
    def has_attachment(self) -> bool:
        return bool(self.first_of(ATTACHMENTS))

    @property
    def has_only_questions(self) -> bool:
        """Whether it has MT-Bench's layout, which leaves the replies between its turns to the model."""
        turns = unpacked(self.body.get("turns"))
        return isinstance(turns, list) and len(turns) > 1 and all(isinstance(turn, str) for turn in turns)

    @property
    def is_completion(self) -> bool:
        """Whether its `prompt` is raw text, as in a request that names its model, and not a user's message."""
        return self.endpoint == "completions" or {"model", "prompt", "max_tokens"} <= self.body.keys()

    def turns(self) -> list[Turn]:
        """Returns all turns, with the system prompt and the reply, wherever the row keeps those."""
        turns = read_turns(self._listed_turns())
        if not turns:
            return []
        if (system := self.first_of(_SYSTEM_PROMPTS)) and turns[0].role != "system":
            turns.insert(0, Turn("system", text_of(system), {}))
        if turns[-1].role != "assistant":
            return turns + self._reply()
        if self.response and (reply := self._reply()):  # The last turn only put the reply's first words in its mouth.
            return turns[:-1] + reply
        return turns

    def expected(self) -> list[str]:
        """Returns all that a right reply contains. A number, a truth value or an object is written as JSON."""
        given = unpacked(self.labels.get("expected", self.body.get("expected")))
        if isinstance(given, str) and given.startswith(("['", "{'")):  # As pandas writes a list or an object.
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                given = json.loads(json.dumps(ast.literal_eval(given)))
        texts = []
        for each in given if isinstance(given, list) else [given]:
            text = each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)
            if text.strip() and text not in ("NaN", "{}") and each is not None:
                texts.append(text.strip())
        return texts

    def documents(self) -> Any:
        return unpacked(self.first_of(_DOCUMENTS))

    def stated_tokens(self) -> tuple[int | None, int | None]:
        """Returns the tokens of the prompt and of the reply, where the row states them."""
        prompt = reply = None
        for usage in (self.labels, folded(as_object(self.response.get("usage") or self.outer.get("usage")))):
            prompt = prompt or token_count(usage.get("prompttokens"))
            if not prompt and (fresh := token_count(usage.get("inputtokens"))):
                # Anthropic and Bedrock leave out those that came from their cache.
                prompt = fresh + sum(token_count(usage.get(key)) or 0 for key in _CACHED_TOKENS)
            reply = reply or token_count(first_of(usage, "completiontokens", "outputtokens"))
        return prompt, reply

    def unsent_text(self, sent: object) -> list[str]:
        """Returns an alteration for each key under which the row has a long text that is nowhere in `sent`."""
        sent_texts = set(texts_in(sent))

        def is_unsent(text: str) -> bool:
            # It may have been sent whole, or joined to others.
            return len(text) > _LONG_TEXT and text not in sent_texts and not any(text in each for each in sent_texts)

        alterations = []
        for key, value in self.body.items():
            if key not in (*_REPLIES, "metadata", "expected") and any(map(is_unsent, texts_in(value))):
                alterations.append(f"have a long text under {_shown(key)}, which is not sent")
        return alterations

    def _listed_turns(self) -> list[Any]:
        if listed := unpacked(self.first_of(_TURN_LISTS)):
            if isinstance(listed, str) and listed.lstrip().startswith("["):
                return [{"role": "unknown", "content": listed}]  # A list that is not JSON, or was cut short.
            return listed if isinstance(listed, list) else [listed]
        turns = unpacked(self.body.get("turns"))
        if isinstance(turns, list):
            return [{"role": "user", "content": turn} if isinstance(turn, str) else turn for turn in turns]
        prompt = self.first_of(_PROMPTS)
        if isinstance(prompt, list):
            return prompt
        if listed := _turns_in_json(prompt):
            return listed
        parts = [part for part in map(self.body.get, _PROMPT_PARTS) if part and isinstance(part, str)]
        if not parts and not isinstance(prompt, str):
            return []
        parts = parts or [prompt]
        if not self.is_completion:
            require_a_prompt(parts[0], self.body)
        parts.append(text_of(unpacked(self.first_of(_CONTEXTS))) or "")
        # `prompt` may be the finished text, and the other keys what it was made of.
        finished = text_of(self.body.get("prompt")) or ""
        own = [part for part in dict.fromkeys(parts) if part == finished or part not in finished]
        history = unpacked(self.first_of(("history", "chat_history")))
        turns = []
        if isinstance(history, list):
            for item in history:
                turns += item if isinstance(item, list) else [item]
        return [*turns, {"role": "user", "content": "\n".join(filter(None, own))}]

    def _reply(self) -> list[Turn]:
        """Returns the model's turn as the row has it beside the request, if it has one."""
        turns = read_turns(self._turns_in_response())[:1]
        if not turns:
            texts = [self.outer.get(key) for key in _REPLIES]
            is_response = bool({"choices", "usage", "error"} & self.response.keys())
            for text in texts:
                if isinstance(text, str) and text and not (turns or is_response or _PRINTED_OBJECT.match(text)):
                    turns.append(Turn("", text, {}))
        return [Turn("assistant", turn.text or "", turn.keys) for turn in turns]

    def _turns_in_response(self) -> list[Any]:
        choices = self.response.get("choices")
        if isinstance(choices, list) and choices:
            return [as_object(choices[0]).get("message") or choices[0]]
        for layout in LAYOUTS:
            if turns := layout.reply(self.response):
                return turns
        if "role" in self.response:
            return [self.response]
        return _turns_in_json(first_of(self.outer, *_RESPONSES))


def texts_in(value: Any, depth: int = 0) -> Iterator[str]:
    """Yields every text in the value, to a limited depth, because JSON in a string can hold more of the same."""
    value = unpacked(value)
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)) and depth < MAX_DEPTH:
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each, depth + 1)


def _plain_row(row: Json) -> Json | None:
    for layout in LAYOUTS:
        if (plain := layout.plain_row(row)) is not None:
            return plain
    return None


def _response_in(logged: Any) -> Json:
    for layout in LAYOUTS:
        if whole := layout.whole_response(logged):
            return whole
    return as_object(logged)


def _turns_in_json(value: Any) -> list[Any]:
    """Returns the turns that the value lists, perhaps as JSON in a string, or none."""
    listed = unpacked(value)
    if isinstance(listed, list) and listed and isinstance(listed[0], dict) and {"role", "from"} & listed[0].keys():
        return listed
    return []


def _shown(key: str) -> str:
    return key if _KEY_THAT_IS_A_NAME.fullmatch(key) else "a text"
