"""Counts the rows of a prompt file that are left out or altered, by reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from vllm_fleet.contract.prompt_subsets import RowCounts
from vllm_fleet.prompts.row_values import NO_TEXT, LeftOut, Misread, NoRequest
from vllm_fleet.prompts.rows import LAYOUT_ADVICE, Row, single_rows

_Request = TypeVar("_Request")
_KEYS_SHOWN = 12
_SINGULAR = {"are": "is", "do": "does", "have": "has", "were": "was"}
_MOST_MISREAD = 0.05  # Of a file's rows. With more, those that remain cannot be trusted either.


class RowTally:
    def __init__(self) -> None:
        self.read = 0
        self.left_out: Counter[str] = Counter()
        self.altered: Counter[str] = Counter()
        self._unknown_keys: dict[str, None] = {}
        self._misread: dict[str, str] = {}  # By reason, where it was first seen and its remedy.

    def usable(self, rows: Iterable[object], make: Callable[[Row], _Request]) -> Iterator[_Request]:
        """Yields the request that `make` returns for each row, and counts the rows for which it raises LeftOut."""
        for number, written in enumerate(single_rows(rows), start=1):
            row = None
            try:
                row = Row(written)
                request = make(row)
            except NoRequest:
                continue
            except LeftOut as why:
                self._leave_out(number, row, why)
                continue
            self.read += 1
            yield request

    def why_misread(self) -> str | None:
        """Returns the error for a file with too many rows that are not what they seem, to follow its name."""
        if sum(self.left_out[reason] for reason in self._misread) <= _MOST_MISREAD * self.read:
            return None
        reason = max(self._misread, key=self.left_out.__getitem__)
        return f"of its {self.read} rows, {_counted(self.left_out[reason], reason)}. {self._misread[reason]}"

    def _leave_out(self, number: int, row: Row | None, why: LeftOut) -> None:
        self.read += 1
        self.left_out[str(why)] += 1
        if isinstance(why, Misread):
            self._misread.setdefault(str(why), f"The first is row {number}. {why.remedy}")
        if row and str(why) == NO_TEXT and len(self._unknown_keys) < _KEYS_SHOWN:
            self._unknown_keys |= dict.fromkeys(row.key_names)

    def counts(self) -> RowCounts:
        return {"read": self.read, "left_out": dict(self.left_out), "altered": dict(self.altered)}

    def why_too_few(self, found: int, needed: int) -> str:
        """Returns the error for too few usable rows, to follow the file's name."""
        if self.read == 0:
            return "has no rows that are requests. Check that it is the right file."
        if self.left_out[NO_TEXT] == self.read:
            return unknown_layout(self._unknown_keys)
        left_out = f" Of its {self.read} rows, {describe_counts(self.left_out)}." if self.left_out else ""
        remedy = f"Lower the workload's prompts and loads to {found}, or use" if found else "Use"
        return f"has {found} usable requests, and {needed} are needed.{left_out} {remedy} a file with more."


def unknown_layout(keys: Iterable[str]) -> str:
    """Returns the error for rows with only these keys, to follow the file's name."""
    names = ", ".join(list(keys)[:_KEYS_SHOWN]) or "none"
    return f"has a layout that we do not know: the keys of its rows are {names}. {LAYOUT_ADVICE}"


def describe_rows(rows: RowCounts) -> str | None:
    """Returns a clause on the rows that were not sent as written, or None if all were."""
    parts = []
    for reason, count in Counter(rows["left_out"]).most_common():
        parts.append(f"{_counted(count, reason)}, and {'is' if count == 1 else 'are'} left out")
    parts += [_counted(count, reason) for reason, count in Counter(rows["altered"]).most_common()]
    return f"of the {rows['read']:,} rows read, {'; '.join(parts)}" if parts else None


def describe_counts(rows_by_reason: Counter[str]) -> str:
    """Returns a list such as: 3 repeat a prompt; 1 has an empty text."""
    return "; ".join(_counted(count, reason) for reason, count in rows_by_reason.most_common())


def _counted(count: int, reason: str) -> str:
    """Returns the count before its reason, which begins with a verb in the plural."""
    verb, _, rest = reason.partition(" ")
    if count == 1:
        verb = _SINGULAR.get(verb, f"{verb}s")
    return f"{count:,} {verb} {rest}"
