"""The service account. The agent is root under systemd, to start units; all that runs vLLM or a download is not."""

import pwd
from typing import TypedDict


class Account(TypedDict, total=False):
    user: str
    group: int
    extra_groups: list[int]


def as_account(user: str | None) -> Account:
    """Arguments for subprocess."""
    return {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []} if user else {}
