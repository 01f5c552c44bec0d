"""The options that several commands share."""

from enum import Enum
from typing import Annotated, Literal

import typer


class KeyToRemove(Enum):
    API = "api"
    OLD = "old"
    METRICS = "metrics"


Check = Annotated[bool, typer.Option("--check", help="Show what would be done, and change nothing.")]
Models = Annotated[list[str] | None, typer.Option("--model", help="Only this model, by name, family or id.")]
Precisions = Annotated[
    list[str] | None,
    typer.Option("--precision", "--dtype", help="Only this precision or dtype, such as w8a8 or bfloat16."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Suite = Annotated[
    str | None, typer.Option(metavar="FILE", help="Take the study from a serving-tests-*.json of vLLM's.")
]
Workload = Annotated[str | None, typer.Option(help="The workload to search under. [default: the first]")]
Slo = Annotated[str | None, typer.Option(help="Latency limits, such as 'ttft:p95<3s,tpot:p95<100ms'.")]
TargetRate = Annotated[
    float | None,
    typer.Option(metavar="N", min=1e-6, max=1e6, help="The peak to count hosts for, in requests a second."),
]
PauseServing = Annotated[
    bool, typer.Option("--pause-serving", help="Stop a host's servers for the study, and bring them back after it.")
]
Tolerance = Annotated[float, typer.Option(metavar="PERCENT", help="The loss that is still acceptable.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print the verdict as Markdown, for a CI job's summary.")]
Redo = Annotated[Literal["suspect"] | None, typer.Option(help="Measure these runs again, as a further attempt.")]
MaxMinutes = Annotated[
    float | None, typer.Option(min=0, help="The budget in time: begin no round that would end later.")
]


def words(**values: object) -> list[str]:
    """Returns those of these options that are set, as they would be typed."""
    typed = []
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            typed.append(flag)
        elif value:
            typed.append(f"{flag}={value}")
    return typed
