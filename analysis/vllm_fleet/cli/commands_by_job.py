"""The list of commands in `--help`, by the job that each is for."""

from typing import TYPE_CHECKING

from typer.core import TyperGroup

if TYPE_CHECKING:  # Older releases of Typer take them from Click.
    from typer._click import Context, HelpFormatter

JOBS = {
    "Start here": {
        "decide": "From a request log to the model, host and number to order.",
        "demo": "See a small study on this machine.",
        "init": "Write an inventory to start from.",
    },
    "Before you rent a host": {
        "size": "Whether a model fits, and about how fast it is.",
        "plan": "A study's settings, problems, hours and cost.",
    },
    "Measure": {
        "run": "Provision, benchmark, collect and report.",
        "tune": "Find the fastest settings.",
        "capacity": "Confirm a number of hosts, or find one's limit.",
        "check-upgrade": "Whether another vLLM regresses.",
        "subset": "Pick prompts of a given length from a dataset.",
    },
    "Read results": {
        "report": "Write a report, also with another SLO or prices.",
        "compare": "Judge whether stored runs show a regression.",
        "runs": "List runs, with their status and main figures.",
    },
    "Serve, and look after hosts": {
        "serve": "Leave servers running, or change them.",
        "status": "What each host is measuring and serving.",
        "collect": "Fetch the runs that have finished.",
        "cancel": "Stop a running study.",
        "prune": "Free the disk of what is no longer used.",
        "teardown": "Remove what vllm-fleet put on the hosts.",
    },
}


class CommandsByJob(TyperGroup):
    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        width = max(map(len, self.commands))
        for job, commands in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])
