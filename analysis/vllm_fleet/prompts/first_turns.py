"""Reads the first prompt and reply of each row, which is what the Arm recipe measures."""

from dataclasses import dataclass
from itertools import dropwhile

from vllm_fleet.prompts.row_values import LeftOut
from vllm_fleet.prompts.rows import Row

NO_PROMPT = "do not open with a human's text"


@dataclass(frozen=True)
class Exchange:
    prompt: str
    reply: str


def opening_exchange(row: Row, reason: str = NO_PROMPT) -> Exchange:
    """Returns the row's first prompt and its reply, or raises LeftOut with this reason."""
    prompt = row.body.get("prompt")
    if isinstance(prompt, str) and prompt and not (row.has_turn_list or row.is_completion):
        row = Row(prompt)  # Without its context or history.
    turns = dropwhile(lambda turn: turn.role in ("system", "developer"), row.turns())
    first = next(turns, None)
    if first is None or first.role not in ("", "user") or not (first.text and first.text.strip()):
        raise LeftOut(reason)
    second = next(turns, None)
    return Exchange(first.text, (second.text or "") if second and second.role != "user" else "")
