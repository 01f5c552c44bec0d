"""The inventory, the hosts and the login options of a command."""

import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm_fleet.study.invocation import Invocation


@dataclass(frozen=True)
class Access:
    """Ansible's own options for logging in, becoming root and opening the vault."""

    user: str | None = None
    private_key: str | None = None
    ask_pass: bool = False
    ask_become_pass: bool = False
    become_password_file: str | None = None
    ask_vault_pass: bool = False
    vault_password_files: tuple[str, ...] = ()
    vault_ids: tuple[str, ...] = ()

    def arguments(self) -> list[str]:
        values = [
            ("--user", self.user),
            ("--private-key", self.private_key),
            ("--become-password-file", self.become_password_file),
            *(("--vault-password-file", path) for path in self.vault_password_files),
            *(("--vault-id", identity) for identity in self.vault_ids),
        ]
        switches = {
            "--ask-pass": self.ask_pass,
            "--ask-become-pass": self.ask_become_pass,
            "--ask-vault-pass": self.ask_vault_pass,
        }
        return [f"{flag}={value}" for flag, value in values if value] + [flag for flag, on in switches.items() if on]


@dataclass(frozen=True)
class Target:
    """Which hosts, and with which variables."""

    inventory: list[str] | None = None
    limit: str | None = None
    extra_vars: list[str] | None = None
    access: Access = field(default_factory=Access)
    verbosity: int = 0
    check_mode: bool = False
    asked: "Invocation | None" = None  # As the user typed it, before the command added variables of its own.

    def asked_by(
        self, command: str, own: list[str], models: list[str] | None = None, precisions: list[str] | None = None
    ) -> "Target":
        """Returns a copy that remembers the command, for the remedies in its report."""
        typed = {"command": command, "own": own, "models": models or [], "precisions": precisions or []}
        return replace(self, asked=self.invocation.model_copy(update=typed))

    @property
    def invocation(self) -> "Invocation":
        from vllm_fleet.study.invocation import invocation_of  # Late, so that --help need not wait for pydantic.

        return self.asked or invocation_of(
            self.inventory or [], self.extra_vars or [], self.access.arguments(), self.limit
        )

    def setting(self, **variables: object) -> "Target":
        """Returns a copy that also sets those of these fleet_ variables that are not empty."""
        chosen = {f"fleet_{name}": value for name, value in variables.items() if value}
        return self.with_variables(chosen) if chosen else self

    def with_variables(self, variables: dict[str, object]) -> "Target":
        return replace(self, extra_vars=[*(self.extra_vars or []), json.dumps(variables)])
