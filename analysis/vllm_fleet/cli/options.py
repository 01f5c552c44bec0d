"""The options that every command over an inventory takes, spelt as Ansible spells them."""

from typing import Annotated

import typer

Inventory = Annotated[
    list[str] | None, typer.Option("--inventory", "-i", help="Any Ansible inventory. [default: inventory/hosts.yml]")
]
Limit = Annotated[str | None, typer.Option("--limit", "-l", help="Only these hosts or groups, such as arm_hosts.")]
ExtraVars = Annotated[
    list[str] | None, typer.Option("--extra-vars", "-e", help="Variables: NAME=VALUE, YAML or @FILE.")
]
Models = Annotated[list[str] | None, typer.Option("--model", help="Only this model, by name, family or id.")]
Precisions = Annotated[list[str] | None, typer.Option("--precision", help="Only this precision, such as w8a8.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
