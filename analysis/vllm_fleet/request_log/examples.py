"""Keeps a few real requests of each shape in a log, by which a server is accepted."""

from collections import Counter

from vllm_fleet.contract.request_log import Example
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.request_bodies import FORMAT_KEYS
from vllm_fleet.prompts.retrieval_texts import Texts
from vllm_fleet.prompts.row_values import first_of
from vllm_fleet.request_log.entries import Entry
from vllm_fleet.upstream.requests import demands_a_call, endpoint_of

_CALL = "that should call a tool"
_OF_A_SHAPE = 2
_OF_A_CALL = 3  # A model may answer in words, and then its parser has not been seen to work.
_MOST_VARIATIONS = 6
_VARIATIONS_COUNTED = 200

_Traits = frozenset[str]


class ExamplePicker:
    """A shape is a way of asking, such as with tools. Its variations differ in a name, a schema, a role or a key."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, _Traits]] = Counter()
        self._shortest: dict[tuple[str, _Traits], list[Entry]] = {}
        self._shapes: set[str] = set()

    def add(self, entry: Entry) -> None:
        if entry.has_failed or (isinstance(entry.request, Request) and entry.request.is_trace):
            return
        if any(entry.shape) and entry.cap and (entry.reply_tokens or 0) >= entry.cap:
            return  # Its logged call or JSON was cut off, so no server can be blamed for the same.
        if isinstance(entry.request, Texts) and not entry.request.settings:
            return  # A mere text is no request, and a run sends it as it is.
        shape = _shape_of(entry)
        variation = (shape, _traits_of(entry))
        if variation not in self._counts and len(self._counts) >= _VARIATIONS_COUNTED and shape in self._shapes:
            return
        self._shapes.add(shape)
        self._counts[variation] += 1
        kept = self._shortest.setdefault(variation, [])
        if all(entry.fingerprint != each.fingerprint for each in kept):
            kept.append(entry)
            kept.sort(key=lambda each: (not each.reply_tokens, each.prompt_tokens + (each.reply_tokens or 0)))
            del kept[_OF_A_CALL:]

    def examples(self, most_context: int) -> list[Example]:
        """Returns the shortest requests of each shape, and one of each common variation that has something new."""
        examples = []
        shapes = set()
        traits: set[str] = set()
        variations = 0
        for (shape, own_traits), _ in self._counts.most_common():
            entries = [each for each in self._shortest[shape, own_traits] if each.context_tokens <= most_context]
            if not entries:
                continue
            if shape not in shapes:
                entries = entries[: _OF_A_CALL if shape == _CALL else _OF_A_SHAPE]
            elif own_traits - traits and variations < _MOST_VARIATIONS:
                entries = entries[:1]
                variations += 1
            else:
                continue
            shapes.add(shape)
            traits |= own_traits
            examples += [_example(shape, entry) for entry in entries]
        return examples


def _shape_of(entry: Entry) -> str:
    request = entry.request
    if isinstance(request, Texts):
        return "to rerank" if request.query else "to embed"
    if entry.has_tools and (request.calls or demands_a_call(request.body)):
        return _CALL
    if request.messages[-1]["role"] == "tool":
        return "with a tool's result"
    if entry.has_tools:
        return "with tools"
    if entry.has_format:
        return "for a set format"
    if request.is_completion:
        return "for a completion"
    if any(message["role"] == "assistant" for message in request.messages):
        return "with earlier turns"
    return "with one question"


def _traits_of(entry: Entry) -> _Traits:
    body = entry.request.body
    traits = {f"key {key}" for key in body if not key.startswith("stream")}
    traits.add(f"name {body.get('model')}")
    traits.add(f"choice {body.get('tool_choice')}")
    traits.add(f"format {hash(str(first_of(body, *FORMAT_KEYS)))}")
    traits.add(f"tools {hash(str(body.get('tools')))}")
    for message in body.get("messages", []):
        traits.add(f"role {message['role']} {type(message.get('content')).__name__}")
    return frozenset(traits)


def _example(shape: str, entry: Entry) -> Example:
    body = entry.request.body
    return {"shape": shape, "path": endpoint_of(body), "body": body, "expects_a_call": shape == _CALL}
