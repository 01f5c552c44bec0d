"""The tokens on which a checkpoint is calibrated: the user's requests, and then our own text."""

from __future__ import annotations

from collections.abc import Iterator

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from vllm_fleet.common.pick_from_requests import without_middle
from vllm_fleet.contract.checkpoints import CALIBRATION_TOKENS, SEQUENCE_TOKENS, CheckpointOrder
from vllm_fleet.contract.quality_check import Conversation

_OWN_SHARE = 0.75  # Some general text stays, so that requests unlike the log's are not served far worse.
_MOST_OWN_SEQUENCES = 16


def calibration_sequences(order: CheckpointOrder, conversations: list[Conversation]) -> tuple[list[list[int]], int]:
    """Returns the sequences, and how many of their tokens are the user's."""
    tokenizer = AutoTokenizer.from_pretrained(order["source"], trust_remote_code=False)
    sequences: list[list[int]] = []
    for tokens in _tokenized(tokenizer, conversations):
        if _count(sequences) >= _OWN_SHARE * CALIBRATION_TOKENS or len(sequences) == _MOST_OWN_SEQUENCES:
            break
        sequences.append(tokens)
    own_tokens = _count(sequences)
    for number, passage in enumerate(order["passages"]):
        if _count(sequences) >= CALIBRATION_TOKENS:
            break
        as_reply: Conversation = {"messages": [{"role": "user", "content": "Write a short text."}], "reply": passage}
        as_text: Conversation = {"prompt": passage}
        forms = [as_text] if number % 2 else [as_reply, as_text]
        sequences.append(next(_tokenized(tokenizer, forms)))
    return sequences, own_tokens


def _count(sequences: list[list[int]]) -> int:
    return sum(map(len, sequences))


def _tokenized(tokenizer: PreTrainedTokenizerBase, conversations: list[Conversation]) -> Iterator[list[int]]:
    """Leaves out what the template or the tokenizer refuses."""
    for conversation in conversations:
        try:
            tokens = _prompt_tokens(tokenizer, conversation)
            reply = tokenizer.encode(conversation.get("reply", ""), add_special_tokens=False)
        except Exception:  # A template can raise anything, and the message may quote the user's text.
            continue
        if tokens:
            yield without_middle(tokens + reply[: SEQUENCE_TOKENS * 3 // 4], SEQUENCE_TOKENS)


def _prompt_tokens(tokenizer: PreTrainedTokenizerBase, conversation: Conversation) -> list[int]:
    if "prompt" in conversation:
        return list(tokenizer.encode(conversation["prompt"]))
    text = tokenizer.apply_chat_template(
        conversation["messages"],
        tools=conversation.get("tools"),
        add_generation_prompt=True,
        tokenize=False,
        **conversation.get("chat_template_kwargs", {}),
    )
    return list(tokenizer.encode(text, add_special_tokens=False))
