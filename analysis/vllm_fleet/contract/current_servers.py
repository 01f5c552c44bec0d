"""What a host serves before a change, and the ways in which a change can lock its clients out."""

from __future__ import annotations

from typing import Literal, TypedDict

from vllm_fleet.contract.facts import FoundModel
from vllm_fleet.contract.rollout_and_status import KeyName

Disruption = Literal["stop", "address", "key", "context", "tools", "tuning"]


class HeldMemory(TypedDict):
    node: int
    bytes: int


class CurrentServer(TypedDict):
    """A served server, as the host finds it."""

    name: str
    model_id: str | None  # None if the host has no record of it.
    served_name: str
    other_names: list[str]
    takes_tools: bool
    kind: str | None
    listen: str
    port: int
    max_model_len: int
    settings: dict[str, str]  # Those that decide its cores and its memory.
    model: FoundModel | None  # None if its folder cannot be read.
    memory: list[HeldMemory]  # What it would give up. Empty if it does not run.
    tuned: dict[str, object]  # The settings that fleet_tuned gave it, as sized.
    key_hashes: dict[KeyName, str]
