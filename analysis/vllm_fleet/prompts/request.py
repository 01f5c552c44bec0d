"""The one type of a request to a text generator, whatever layout its row had."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

from vllm_fleet.contract.quality_check import ToolCall
from vllm_fleet.prompts.token_estimates import estimate_tokens

Message = dict[str, Any]
"""As OpenAI's chat endpoint takes it."""

ROLES = ("system", "developer", "user", "assistant", "tool")
_TOKENS_AROUND_A_MESSAGE = 4


@dataclass(frozen=True)
class Request:
    messages: list[Message]  # Up to the reply. A trace has none.
    tools: list[Message] = field(default_factory=list)
    template_options: dict[str, object] = field(default_factory=dict)
    is_completion: bool = False  # Its one text goes in no chat template.
    body: dict[str, Any] = field(default_factory=dict)  # As a client sends it to vLLM.
    cap: int | None = None  # Its max_tokens, which is no length.
    reply: str = ""
    calls: list[ToolCall] = field(default_factory=list)  # Those of its logged reply.
    # As the row states them.
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    prefix_hashes: list[str] = field(default_factory=list)  # Of a trace's blocks of tokens.
    alterations: tuple[str, ...] = ()  # What cannot be measured as it was written.

    @property
    def is_trace(self) -> bool:
        return not self.messages

    @property
    def is_bare(self) -> bool:
        """Whether it is only a user's message."""
        is_plain = not (self.tools or self.template_options or self.is_completion)
        return is_plain and [set(message) for message in self.messages] == [{"role", "content"}]

    @property
    def has_reply_length(self) -> bool:
        return bool(self.reply_tokens or self.reply)

    @property
    def tokens_a_hash(self) -> int:
        """Traces do not say how long a block is, but it is a power of two, and only the last is not full."""
        return int(2 ** math.ceil(math.log2(max((self.prompt_tokens or 1) / max(len(self.prefix_hashes), 1), 1))))

    @property
    def last_text(self) -> str:
        return str(self.messages[-1]["content"])

    def as_chat(self) -> dict[str, object]:
        """Returns the keys of a chat request that decide its tokens."""
        keys = {"messages": self.messages, "tools": self.tools, "chat_template_kwargs": self.template_options}
        return {name: value for name, value in keys.items() if value}

    def estimated_prompt_tokens(self) -> int:
        if self.is_trace:
            return self.prompt_tokens or 0
        texts = [message["content"] for message in self.messages]
        for listed in (self.tools, *(message.get("tool_calls") for message in self.messages)):
            if listed:
                texts.append(json.dumps(listed, ensure_ascii=False))
        return estimate_tokens("".join(texts)) + _TOKENS_AROUND_A_MESSAGE * len(self.messages)
