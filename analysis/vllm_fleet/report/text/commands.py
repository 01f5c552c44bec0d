"""The commands that a report advises, spelt so that they can be pasted where the report was made."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from vllm_fleet.compare.groups.series import Group
from vllm_fleet.counting.demand_of_runs import has_arrivals
from vllm_fleet.report.options import Options, ReportCommand
from vllm_fleet.results.measurement import Run
from vllm_fleet.study.invocation import Invocation
from vllm_fleet.study.slo import Slo

_CAPACITY = "capacity"
_OF_EVERY_COMMAND = ("--pause-serving",)


class Commands:
    """Commands that measure the servers of these runs. Each is returned in backquotes."""

    def __init__(self, options: Options, runs: Sequence[Run]) -> None:
        self._options = options
        self._runs = runs
        self._studies = sorted({run.study or "" for run in runs})
        self._asked = options.invocation or _guessed(self._studies[0])

    @property
    def is_of_capacity(self) -> bool:
        return self._asked.command == _CAPACITY

    def again(self, hosts: Sequence[str] = ()) -> str:
        return self._pasted(self._same(hosts))

    def with_repeats(self, repeats: int) -> str:
        if self.is_of_capacity:
            return self._pasted([*self._same(), "--repeats", str(repeats)])
        words = self._same()
        for earlier in [word for word in words if re.fullmatch(r"fleet_repeats=\d+", word)]:
            place = words.index(earlier)
            words = words[: place - 1] + words[place + 1 :]
        return self._pasted([*words, "-e", f"fleet_repeats={repeats}"])

    def redo_suspect(self) -> str:
        if self.is_of_capacity:  # It would only replay its rounds.
            return "measure afresh on a quiet host, under another fleet_study"
        redo = ["-e", "fleet_redo=suspect"] if self._asked.playbook else ["--redo", "suspect"]
        return self._pasted([*self._same(), *redo])

    def capacity(self, slo: Slo, group: Group, by: str | None) -> str:
        """With `by` it searches loads of that shape, and without it confirms a number of hosts."""
        own = ["--slo", str(slo), "--workload", group.workload.name or ""]
        rate = self._options.target_rate
        if by == "rate" or (by and (rate or has_arrivals(group.series[0].example))):
            own += ["--by", by]
        if rate and not by:
            own += ["--target-rate", f"{rate:.12g}"]
        return self._pasted(self._search(_CAPACITY, own), "" if self.is_of_capacity else f"-{_CAPACITY}")

    def check_upgrade(self, baseline: str, candidate: str) -> str:
        return self._pasted(self._search("check-upgrade", ["--build", baseline, "--to", candidate]), None)

    def _same(self, hosts: Sequence[str] = ()) -> list[str]:
        asked = self._asked
        if asked.playbook:
            return ["ansible-playbook", asked.playbook, *self._target(hosts)]
        return ["vllm-fleet", asked.command, *self._target(hosts), *self._filters(with_precisions=True), *asked.own]

    def _search(self, command: str, own: list[str]) -> list[str]:
        shared = [word for word in self._asked.own if word in _OF_EVERY_COMMAND]
        suite = [f"fleet_suite={word.partition('=')[2]}" for word in self._asked.own if word.startswith("--suite=")]
        if suite:
            shared += ["-e", *suite]
        return ["vllm-fleet", command, *self._target(), *self._filters(with_precisions=False), *shared, *own]

    def _target(self, hosts: Sequence[str] = ()) -> list[str]:
        """The inventory, variables and limit. A report also has the hosts of earlier commands, which a remedy needs."""
        asked = self._asked
        needed = sorted(hosts or {run.host.name or "" for run in self._runs})
        if hosts or (asked.limit and not set(needed) <= set(asked.hosts)):
            return [*asked.options, "-l", ",".join(needed)]
        return [*asked.options, "-l", asked.limit] if asked.limit else asked.options

    def _filters(self, with_precisions: bool) -> list[str]:
        asked = self._asked
        precisions = asked.precisions if with_precisions else []
        for run in self._runs:
            has_model = not asked.models or {run.model_name, run.family, run.model} & set(asked.models)
            if not has_model or (precisions and not {run.precision, run.dtype} & set(precisions)):
                return ["--model", run.family or ""]
        words = [word for model in asked.models for word in ("--model", model)]
        return words + [word for precision in precisions for word in ("--precision", precision)]

    def _pasted(self, words: Sequence[str], suffix: str | None = "") -> str:
        """`suffix` ends the name of the study that the command makes. It is None if that needs no report of ours."""
        report = self._options.report_command
        command = shlex.join(words)
        if report and self._asked.folder != str(Path.cwd()):
            command = f"(cd {shlex.quote(self._asked.folder)} && {command})"
        if report and suffix is not None:
            command += f" && {shlex.join(self._report_again(report, suffix))}"
        if not self._options.invocation:
            others = f", and likewise for {', '.join(self._studies[1:])}" if self._studies[1:] else ""
            return f"`{command}`, with the inventory and the options that made the study{others}"
        if self._asked.lacks_variables:
            return f"`{command}`, with those of your -e options that may hold a secret"
        if suffix and self._options.price_source and "--prices=" not in command:
            return f"`{command}`, with your --prices"
        return f"`{command}`"

    def _report_again(self, report: ReportCommand, suffix: str) -> list[str]:
        """The same report or, with a suffix, that of the search's study, which has no options of its own yet."""
        if not suffix:
            return ["vllm-fleet", "report", *map(str, report.paths), *report.options]
        study = self._runs[0].path.resolve().parents[3]  # STUDY/HOST/runs/ID/result.json
        folder = os.path.relpath(f"{study}{suffix}")
        kept = [word for word in report.options if not word.startswith(("--out=", "--target-rate="))]
        if self._options.target_rate:
            kept.append(f"--target-rate={self._options.target_rate:.12g}")
        return ["vllm-fleet", "report", folder, f"--out={folder}", *kept]


def _guessed(study: str) -> Invocation:
    """What made a study whose report does not say, going by its name."""
    name = study.removesuffix(f"-{_CAPACITY}")
    command = "run" if name == study else _CAPACITY
    return Invocation(folder=str(Path.cwd()), command=command, options=["-e", f"fleet_study={name}"])
