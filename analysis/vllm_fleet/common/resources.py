"""Finds the playbooks, roles and templates, in a checkout or inside the installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def resource(name: str) -> Path:
    checkout = _PACKAGE.parents[1]
    # The checkout comes first, because an editable install keeps stale copies.
    in_checkout = _PACKAGE.parent.name == "analysis" and (checkout / "pyproject.toml").is_file()
    return (checkout if in_checkout else _PACKAGE / "ansible") / name
