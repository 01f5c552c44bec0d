"""Turns a row of a prompt file into texts for an embedding model or a reranker, or raises LeftOut."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from vllm_fleet.prompts.first_turns import opening_exchange
from vllm_fleet.prompts.request_bodies import pooling_keys
from vllm_fleet.prompts.row_values import NO_TEXT, NOT_TEXT, OTHER_ENDPOINT, LeftOut, text_of, unpacked
from vllm_fleet.prompts.rows import Row
from vllm_fleet.prompts.token_estimates import estimate_tokens


@dataclass(frozen=True)
class Texts:
    texts: list[str]
    query: str | None = None  # A reranker reads each text with it.
    alterations: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # The other keys of its request.

    @property
    def body(self) -> dict[str, Any]:
        """The request as a client sends it to vLLM."""
        if self.query:
            return {**self.settings, "query": self.query, "documents": self.texts}
        return {**self.settings, "input": self.texts}

    def estimated_prompt_tokens(self) -> int:
        return sum(estimate_tokens((self.query or "") + text) for text in self.texts)


def opening_text(row: Row) -> Texts:
    return Texts([opening_exchange(row, NO_TEXT).prompt])


def texts_to_embed(row: Row) -> Texts:
    if row.endpoint not in ("", "embeddings"):
        raise LeftOut(OTHER_ENDPOINT)
    if row.has_attachment:
        raise LeftOut(NOT_TEXT)
    if passages := _labelled_passages(row):  # Here `prompt` is an instruction that goes before the query.
        query = " ".join(_texts([row.body[key] for key in ("prompt", "query") if row.body.get(key)]))
        return Texts([query, *passages], settings=pooling_keys(row))
    if "instruction" not in row.body and (given := row.first_of(("input", "text", "texts", "prompt"))):
        listed = unpacked(given)
        is_batch = isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed)
        texts = _texts(listed if is_batch else given)
        if isinstance(title := row.body.get("title"), str) and title and len(texts) == 1:
            texts = [f"{title} {texts[0]}"]
        return Texts(texts, alterations=tuple(row.unsent_text(texts)), settings=pooling_keys(row))
    texts = opening_text(row).texts
    return Texts(texts, alterations=("hold a conversation, of which only the first user's turn is embedded",))


def texts_to_rerank(row: Row) -> Texts:
    if row.endpoint not in ("", "rerank"):
        raise LeftOut(OTHER_ENDPOINT)
    query = row.first_of(("query", "question"))
    documents = row.documents() or _labelled_passages(row)
    if not (query and documents):
        raise LeftOut(NO_TEXT)
    if not isinstance(query, str):
        raise LeftOut(NOT_TEXT)
    if isinstance(documents, dict):  # MS MARCO's rows.
        documents = documents.get("passage_text") or documents
    texts = _texts(documents)
    return Texts(texts, query, tuple(row.unsent_text([query, texts])), pooling_keys(row))


def _labelled_passages(row: Row) -> list[str]:
    """Returns the passages of a training row, which lists those that answer its query and those that do not."""
    passages = []
    if row.body.get("query"):
        for key in ("pos", "positive", "positive_passages", "neg", "negative", "negative_passages"):
            passages += _texts(unpacked(row.body.get(key)) or [])
    return passages


def _texts(given: Any) -> list[str]:
    texts = [text_of([each]) for each in (given if isinstance(given, list) else [given])]
    if None in texts:
        raise LeftOut(NOT_TEXT)
    if not all(text and text.strip() for text in texts):
        raise LeftOut("have an empty text")
    return [text for text in texts if text]
