"""Gathers the commands and turns bad input into exit code 2."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from vllm_fleet.cli import commands
from vllm_fleet.cli.commands_by_job import CommandsByJob
from vllm_fleet.cli.reject_repeated_options import StrictCommand
from vllm_fleet.common.errors import FleetError

# Plain help: importing rich to draw it would double the start-up time.
app = typer.Typer(cls=CommandsByJob, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vllm-fleet {version('vllm-fleet')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Choose, measure and serve models with vLLM on CPU servers. `vllm-fleet COMMAND --help` says more."""


for module in pkgutil.iter_modules(commands.__path__):
    function = importlib.import_module(f"{commands.__name__}.{module.name}").command
    app.command(module.name.replace("_", "-"), cls=StrictCommand)(function)


def main() -> None:
    try:
        app()
    except FleetError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.filename is None:
            raise
        print(f"error: {error.filename}: {error.strerror}. Check that path.", file=sys.stderr)
        sys.exit(2)
