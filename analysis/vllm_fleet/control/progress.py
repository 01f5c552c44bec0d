"""A study's progress in words."""

from typing import Any

# How the command line tells these lines from the rest of a playbook's output.
PROGRESS_PREFIX = "progress "
PROBLEM_PREFIX = "problem "
WARNING_PREFIX = "warning "


def describe(progress: dict[str, Any]) -> str:
    if "total" not in progress:
        return str(progress["state"])
    parts = [progress["state"], f"{progress['sound']} of {progress['total']} runs finished"]
    if progress["failed"]:
        parts.append(f"{len(progress['failed'])} invalid")
    if progress["seconds_left"] is not None:
        hours, minutes = divmod(-(-progress["seconds_left"] // 60), 60)
        parts.append(f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left")
    if progress["doing"]:
        parts.append(f"now {progress['doing']}")
    return ", ".join(parts)
