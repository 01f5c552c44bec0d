"""What would decide a ranking. A command is built from the one that made the report, and obeying it comes to an end."""

from collections.abc import Sequence

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.groups.series import Group
from vllm_fleet.compare.ranking.eligibility import Remedy, UndecidedReason
from vllm_fleet.report.options import Options
from vllm_fleet.report.text.commands import Commands
from vllm_fleet.report.text.formatting import first_few
from vllm_fleet.results.find_files import CHANGED_REPLIES
from vllm_fleet.results.load import Results
from vllm_fleet.results.native.upgrade_runs import is_of_upgrade_check
from vllm_fleet.study.slo import Slo

_MOST_TRIES = 3  # Of the same runs. After that, the cause will not go away by itself.
_NO_MORE_RUNS = "no more runs on these machines would tell, so choose on other grounds"


class Remedies:
    """The remedies for one group."""

    def __init__(self, group: Group, slo: Slo | None, results: Results, options: Options) -> None:
        self._group = group
        self._slo = slo
        self._results = results
        self._commands = Commands(options, [run for series in group.series for run in series.all_runs])

    def words(self, reasons: Sequence[UndecidedReason]) -> str:
        example = self._group.series[0].example
        if reasons and (self._results.tunings or is_of_upgrade_check(example)):
            return "nothing needs to, because only the search's own verdict counts"
        by_remedy = group_by(reasons, lambda reason: reason.remedy)
        if len(by_remedy) > 1:
            by_remedy.pop(Remedy.NONE, None)
        remedy_for = self._for_other_tools if example.imported else self._for_our_runs
        return "; ".join(dict.fromkeys(remedy_for(remedy, same) for remedy, same in by_remedy.items()))

    def _for_any_runs(self, remedy: Remedy, reasons: Sequence[UndecidedReason]) -> str:
        if remedy is Remedy.PRICE:
            hosts = first_few(_hosts_of(reasons))
            return f"give a price for {hosts}, with the report's --prices or in fleet_price_per_hour"
        if remedy is Remedy.REQUEST_TIMES:
            return "measure again with `vllm bench serve --save-detailed`"
        if remedy is Remedy.SLO:
            return "give an SLO, with the report's --slo or in fleet_slo"
        if remedy is Remedy.SCORED_ROWS:
            return "give more rows an `expected`, and run the study again for all its models"
        if remedy is Remedy.OWN_JUDGEMENT:
            return f"read {CHANGED_REPLIES}, or give your rows an `expected` and set fleet_min_score"
        if remedy is Remedy.QUALITY_CHECK:
            return "run the study with the quality check, and with the unquantised model in the same family"
        if len({series.labels.host for series in self._group.series}) > 1:
            return f"{_NO_MORE_RUNS}, or measure more instances of each type"
        return _NO_MORE_RUNS

    def _for_other_tools(self, remedy: Remedy, reasons: Sequence[UndecidedReason]) -> str:
        match remedy:
            case Remedy.EQUAL_LENGTHS:
                return "measure again with `vllm bench serve --ignore-eos`"
            case Remedy.REPEATS:
                return f"repeat `vllm bench serve` until each load has {_repeats_of(reasons)} runs"
            case Remedy.MORE_LOADS | Remedy.SAME_LOADS:
                return f"run `vllm bench serve` at more loads on {first_few(_hosts_of(reasons))}"
            case Remedy.REPLAY:
                return "measure that server with `vllm-fleet capacity`"
            case Remedy.RUN | Remedy.REDO_SUSPECT:
                return "measure those runs again"
            case _:
                return self._for_any_runs(remedy, reasons)

    def _for_our_runs(self, remedy: Remedy, reasons: Sequence[UndecidedReason]) -> str:
        commands = self._commands
        match remedy:
            case Remedy.EQUAL_LENGTHS:
                return f"set output_tokens in the workload, and natural_stop to false, then {commands.again()}"
            case Remedy.REPEATS:
                return commands.with_repeats(_repeats_of(reasons))
            case Remedy.MORE_LOADS | Remedy.SAME_LOADS:
                return self._more_loads(remedy)
            case Remedy.REDO_SUSPECT:
                suspect = [run for series in self._group.series for run in series.runs if run.status == "suspect"]
                if any((run.attempt or 0) >= _MOST_TRIES for run in suspect):
                    return "mend what keeps making runs suspect, as listed at the end, and then measure afresh"
                return commands.redo_suspect()
            case Remedy.REPLAY:
                assert self._slo
                return commands.capacity(self._slo, self._group, by=None)
            case Remedy.RUN:
                return self._run_again(_hosts_of(reasons))
            case _:
                return self._for_any_runs(remedy, reasons)

    def _more_loads(self, remedy: Remedy) -> str:
        if self._commands.is_of_capacity:
            return "if --max-minutes ended the search, give it more, and otherwise choose on other grounds"
        if remedy is Remedy.MORE_LOADS and self._slo and self._group.pattern in ("concurrency", "rate"):
            return self._commands.capacity(self._slo, self._group, by=self._group.pattern)
        return f"add loads to the workload, then {self._commands.again()}"

    def _run_again(self, hosts: list[str]) -> str:
        failed = [run for run in self._results.runs if run.host.name in hosts and not (run.is_sound or run.retried)]
        if any(len({run.launch for run in tries}) > 1 for tries in group_by(failed, lambda run: run.key).values()):
            return "mend what keeps making runs invalid, as listed at the end, or take that server out of the study"
        if any(study.problems for study in self._results.studies if study.host.name in hosts):
            return f"mend the host's problem, as listed at the end, then {self._commands.again(hosts)}"
        return self._commands.again(hosts)


def _hosts_of(reasons: Sequence[UndecidedReason]) -> list[str]:
    return sorted({host for reason in reasons for host in reason.hosts})


def _repeats_of(reasons: Sequence[UndecidedReason]) -> int:
    return max(reason.repeats or 0 for reason in reasons)
