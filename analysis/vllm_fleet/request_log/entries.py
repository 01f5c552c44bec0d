"""One request of a log, with what its row says about it: when it came, whose it was, and how long."""

from dataclasses import dataclass, field

from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.kinds.online import TEMPLATE_TOKENS
from vllm_fleet.prompts.chat_requests import whole_request
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.request_bodies import FORMAT_KEYS
from vllm_fleet.prompts.retrieval_texts import texts_to_embed, texts_to_rerank
from vllm_fleet.prompts.row_values import LeftOut, Misread, as_object, first_of
from vllm_fleet.prompts.rows import Row
from vllm_fleet.prompts.sample_file import AnyRequest
from vllm_fleet.prompts.token_estimates import estimate_tokens
from vllm_fleet.request_log.times import time_of
from vllm_fleet.upstream.requests import offers_tools

# Tokenizers differ, and ours is an estimate. A count that is off by more shows that part of the request was missed.
ESTIMATE_FACTOR = 2.5
_PROVIDERS_TOOL_PROMPT = 700  # Anthropic and Bedrock count instructions of their own when a request has tools.
_CONVERSATION_KEYS = ("conversationid", "sessionid", "threadid", "convid", "dialogueid")
_REFUSALS = (400, 401, 403, 404, 413, 422)


@dataclass(frozen=True, slots=True)
class Entry:
    request: AnyRequest
    prompt_tokens: int  # Estimated.
    stated_prompt_tokens: int | None
    reply_tokens: int | None  # As stated, or estimated from the reply.
    cap: int | None
    fingerprint: int | None  # Equal for repeats. A trace has none.
    conversation: int | None
    opens_conversation: bool
    time: float | None
    has_failed: bool
    expected: list[str] = field(default_factory=list)

    @property
    def context_tokens(self) -> int:
        return self.prompt_tokens + (self.cap or self.reply_tokens or 0)

    @property
    def shape(self) -> tuple[bool, bool]:
        return self.has_tools, self.has_format

    @property
    def has_tools(self) -> bool:
        return offers_tools(self.request.body)

    @property
    def has_format(self) -> bool:
        asked = first_of(self.request.body, *FORMAT_KEYS)
        return bool(asked) and as_object(asked).get("type") != "text"


def read_entry(row: Row, task: ModelTask) -> Entry:
    """Raises LeftOut."""
    status = row.status
    if status in _REFUSALS:
        raise LeftOut("were refused by the server that logged them")
    if task is not ModelTask.GENERATE:
        texts = texts_to_rerank(row) if task is ModelTask.RERANK else texts_to_embed(row)
        return Entry(
            texts,
            prompt_tokens=texts.estimated_prompt_tokens(),
            stated_prompt_tokens=None,
            reply_tokens=None,
            cap=None,
            fingerprint=hash((texts.query, *texts.texts)),
            conversation=None,
            opens_conversation=True,
            time=time_of(row),
            has_failed=status >= 400,
        )
    request = whole_request(row)
    estimate = request.estimated_prompt_tokens()
    _require_like_stated(request, estimate)
    named = first_of(row.labels, *_CONVERSATION_KEYS) or (row.labels.get("chatid") if not request.is_trace else None)
    return Entry(
        request,
        prompt_tokens=estimate,
        stated_prompt_tokens=request.prompt_tokens,
        reply_tokens=request.reply_tokens or estimate_tokens(request.reply) or None,
        cap=request.cap,
        fingerprint=None if request.is_trace else hash(str([request.messages, request.tools])),
        conversation=hash(str(named)) if named else _opening_of(request),
        opens_conversation=not (named or request.is_trace or _has_replies(request)),
        time=time_of(row),
        has_failed=status >= 400,
        expected=row.expected(),
    )


def _require_like_stated(request: Request, ours: int) -> None:
    stated = request.prompt_tokens
    if not stated:
        return
    hidden = TEMPLATE_TOKENS + (_PROVIDERS_TOOL_PROMPT if request.tools else 0)
    found = f"It states {stated:,} prompt tokens, and we find about {ours:,}."
    if stated > ours * ESTIMATE_FACTOR + hidden:
        raise Misread(
            "state far more prompt tokens than we find in them, so part of each request is missing",
            f"{found} Log whole requests, with their system prompt, tools and earlier turns. "
            "Or keep only the times and the counts of tokens, which are read as a trace.",
        )
    if ours > stated * ESTIMATE_FACTOR + TEMPLATE_TOKENS:
        raise Misread(
            "state far fewer prompt tokens than we find in them, so we may have taken something else for the prompt",
            f"{found} Put each request in `messages`. If the counts leave out cached tokens, remove them.",
        )


def _opening_of(request: Request) -> int | None:
    """Returns what the requests of one conversation share, for a log that has no ids."""
    if request.is_trace:
        # The first block may be a system prompt that all have.
        return hash(tuple(request.prefix_hashes[:2])) if len(request.prefix_hashes) > 1 else None
    first_question = next(index for index, message in enumerate(request.messages) if message["role"] == "user")
    return hash(tuple(message["content"] for message in request.messages[: first_question + 1]))


def _has_replies(request: Request) -> bool:
    return any(message["role"] == "assistant" for message in request.messages)
