"""Turns one knob at a time, keeps what gains, and then makes the winner prove itself. See docs/searches.md."""

import math
import re
from dataclasses import dataclass, replace

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.compare.confidence_intervals import ALPHA
from vllm_fleet.plan.sized_servers import demand_of
from vllm_fleet.results.earlier_host_measurements import host_bandwidth
from vllm_fleet.results.native.tuning import Confirmation, Trial, Tuning, TuningVerdict
from vllm_fleet.search.budget import Budget
from vllm_fleet.search.head_to_head import HeadToHead
from vllm_fleet.search.knob_values import describe_value, effective_settings, knob_names, values_of, vllm_defaults
from vllm_fleet.search.rounds import Measure, Round, Say, SearchStopped
from vllm_fleet.search.score import Score, score_of
from vllm_fleet.search.server_under_test import CountRequests, Subject, with_load
from vllm_fleet.sizing.layout import Layout
from vllm_fleet.study.knobs import turn
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.slo import Slo
from vllm_fleet.study.variables import DEFAULT
from vllm_fleet.upstream.lossy_settings import lossy_settings

_WORTH_KEEPING = 1.05
# One run can be this far out on a shared host, so only a trial beyond it is believed without a head-to-head.
_NOISE_OF_A_TRIAL = 1.5
_SPARE_REPEATS = 2  # Kept back for a confirmation that its first repeats leave open.
# A knob whose values differ by more than this is settled: other knobs will hardly reverse it.
_DECISIVE = 1.25


@dataclass(frozen=True)
class TuningGoal:
    """What `vllm-fleet tune` was asked for."""

    slo: Slo | None = None
    max_runs: int = 40
    max_minutes: float | None = None
    repeats: int = 3
    from_vllm_defaults: bool = False
    only_knobs: tuple[str, ...] = ()


@dataclass(frozen=True)
class _NearMiss:
    """A trial that showed no gain in its one run, by less than noise can explain."""

    trial: Trial
    knob: str
    value: object


class Tuner:
    """Searches one server's settings by coordinate ascent, and confirms the winner in fresh repeats."""

    def __init__(
        self,
        subject: Subject,
        goal: TuningGoal,
        measure: Measure,
        count: CountRequests | None = None,
        say: Say = lambda _: None,
    ) -> None:
        self.subject = _with_loads_to_tune(subject, goal.slo)
        self.goal = replace(goal, slo=subject.applicable_slo(goal.slo)) if goal.slo else goal
        self.measure = measure
        self._count = count
        self.knobs = list(goal.only_knobs) or knob_names(subject)
        self.trials: list[Trial] = []
        self._say = say
        self._budget = Budget(goal.max_minutes, goal.max_runs)
        self._near_misses: list[_NearMiss] = []
        self._tried: set[str] = set()
        self._score: Score | None = None
        self._out_of_budget = False  # It left a value untried.
        self._check()

    def run(self) -> Tuning:
        if self.subject.problems:
            raise SearchStopped(" ".join(self.subject.problems))
        self.subject = self.subject.counted(self.subject.workload, self._count)
        start = vllm_defaults(self.subject) if self.goal.from_vllm_defaults else self.subject.as_sized()
        self._start = self._best = start
        self._try("start", "vLLM's defaults" if self.goal.from_vllm_defaults else "as sized", start)
        start_works = bool(self._score and self._score.point)
        knobs = self.knobs
        has_tried_all = False
        while knobs and not self._out_of_budget:
            before = self._best
            unsettled = [knob for knob in knobs if not self._explore(knob)]
            has_tried_all = has_tried_all or not self._out_of_budget
            knobs = unsettled if self._best != before else []
        self._retry_near_misses()
        has_winner = self._best != start and self._score and self._score.point
        confirmation = self._confirm() if has_winner else None
        verdict = _verdict(confirmation, start_works, is_finished=has_tried_all or not self.knobs)
        return Tuning(
            host=self.subject.host_name,
            model=self.subject.server.model,
            workload=self.subject.workload_name,
            unit=self.subject.workload.rules.lead.unit,
            slo=str(self.goal.slo) if self.goal.slo else None,
            verdict=verdict,
            settings=self._as_variables(self._best if verdict == "better" else start),
            trials=self.trials,
            confirmation=confirmation,
            runs=self._budget.runs,
            max_runs=self.goal.max_runs,
            out_of_budget=self._out_of_budget or verdict == "undecided",
        )

    @property
    def seconds(self) -> float:
        return self._budget.seconds

    def _check(self) -> None:
        subject = self.subject
        known = knob_names(subject)
        if subject.study.url:
            raise FleetError("fleet_url: its server is not ours to tune. Remove it, or use `vllm-fleet capacity`.")
        if unknown := sorted(set(self.knobs) - set(known)):
            raise FleetError(f"--knob: there is no {unknown[0]}. Choose from {', '.join(known)}, or set fleet_knobs.")
        if self.goal.max_runs < (least := (2 + 2 * self.goal.repeats) * len(subject.workload.loads)):
            raise FleetError(f"--max-runs: the start, one trial and the confirmation take {least} runs. Raise it.")

    def _explore(self, knob: str) -> bool:
        """Try the knob's values, and return whether they differ by so much that it need not be tried again."""
        first = len(self.trials)
        for value in values_of(knob, self.subject, self._best, self._host_gb_s):
            self._try(knob, describe_value(knob, value), turn(self._best, knob, value), value)
        tried = [trial for trial in self.trials[first:] if trial.variant]
        return bool(tried) and not any(trial.gain and 1 / _DECISIVE < trial.gain < _DECISIVE for trial in tried)

    def _try(self, knob: str, value: str, settings: Settings, raw_value: object = None) -> None:
        layout = self._layout(settings)
        if (same := effective_settings(self.subject, settings, layout)) in self._tried:
            return
        if problems := layout.problems or _context_problems(self.subject, layout):
            self._tried.add(same)
            if not any((trial.knob, trial.value, trial.outcome) == (knob, value, "skipped") for trial in self.trials):
                self.trials.append(Trial(knob=knob, value=value, outcome="skipped", note=_cause(problems[0])))
            return
        if self._budget.rounds and not self._can_afford(trials=1):
            self._out_of_budget = True
            return
        self._tried.add(same)
        variant = _variant_name(knob, settings)
        # A crash is this trial's result, and not worth a second attempt.
        done = self._measure({variant: settings}, repeats=1, attempts=1, slices=1)
        score = score_of(done.series(variant), self.goal.slo)
        trial = Trial(knob=knob, value=value, variant=variant, outcome="failed")
        self.trials.append(trial)
        if score is None:
            trial.note = done.why_no_series(variant)
            self._say(f"{knob} {value} failed: {trial.note}")
            return
        gain = score.over(self._score)
        trial.output_throughput = score.throughput
        trial.note = _remarks(score, self.goal.slo)
        trial.gain = gain if score.point and gain < math.inf else None
        trial.outcome = "no gain"
        is_doubtful = trial.gain is not None and 1 / _NOISE_OF_A_TRIAL < gain < _NOISE_OF_A_TRIAL
        if is_doubtful and gain <= _WORTH_KEEPING:
            self._near_misses.append(_NearMiss(trial, knob, raw_value))
        elif gain > _WORTH_KEEPING and (is_doubtful or self._is_lossier(settings)) and self._can_afford(rematches=1):
            self._rematch(trial, settings, score)
        elif gain > _WORTH_KEEPING and self._is_lossier(settings):
            self._out_of_budget = True  # For its quality check.
        elif gain > _WORTH_KEEPING:
            self._keep(trial, settings, score)
        if knob == "start":
            trial.outcome = "start"
        self._say(self._learnt(trial))

    def _keep(self, trial: Trial, settings: Settings, score: Score | None) -> None:
        trial.outcome = "kept"
        self._best = settings
        self._score = score

    def _rematch(self, trial: Trial, settings: Settings, score: Score) -> None:
        """Have a trial take turns with the best so far, and keep it if it gains there."""
        found = self._head_to_head("rematch", self._best, settings, repeats=1)
        if _WORTH_KEEPING < found.gain <= found.luck and self._can_afford(rematches=1):
            found = self._head_to_head("rematch", self._best, settings, repeats=2)
        trial.gain = found.gain if 0 < found.gain < math.inf else None
        trial.note = ", ".join(filter(None, [trial.note, "head to head", found.quality]))
        if found.holder and found.gain > _WORTH_KEEPING and not found.quality:
            self._keep(trial, settings, score)

    def _retry_near_misses(self) -> None:
        """Spend what is left on the trials that noise may have cheated, the likeliest first."""
        compared = {effective_settings(self.subject, self._best, self._layout(self._best))}
        for miss in sorted(self._near_misses, key=lambda each: each.trial.gain or 0, reverse=True):
            settings = turn(self._best, miss.knob, miss.value)
            layout = self._layout(settings)
            same = effective_settings(self.subject, settings, layout)
            if same in compared or layout.problems or _context_problems(self.subject, layout):
                continue
            if not self._can_afford(rematches=1):
                return
            compared.add(same)
            assert self._score
            self._rematch(miss.trial, settings, self._score)
            self._say(self._learnt(miss.trial))

    def _confirm(self) -> Confirmation:
        """Add fresh repeats until the winner is shown to gain, or to gain nothing worth having, or the budget ends."""
        repeats = self.goal.repeats
        alpha = ALPHA
        while True:
            alpha /= 2  # So that all of the looks together have 2.5%.
            check = _confirmation(self._head_to_head("confirm", self._start, self._best, repeats), repeats, alpha)
            self._say(_confirmation_words(check, repeats))
            more = math.ceil(repeats / 2)
            while more and not self._allows_turns(more):
                more -= 1
            if not (more and _is_open(check)):
                return check
            repeats += more

    def _head_to_head(self, purpose: str, holder: Settings, challenger: Settings, repeats: int) -> HeadToHead:
        mark = digest([holder.as_recorded(), challenger.as_recorded()])[:6]
        old, new = f"{purpose}_start-{mark}", f"{purpose}_winner-{mark}"
        # A slice is too short to show whether a percentile is met.
        slices = 1 if self.goal.slo else self.subject.study.slices or "auto"
        is_checked = self._is_lossier(challenger, than=holder)
        done = self._measure({old: holder, new: challenger}, repeats, self.subject.study.attempts, slices, is_checked)
        return HeadToHead.of(done, old, new, self.goal.slo, is_checked)

    def _is_lossier(self, settings: Settings, than: Settings | None = None) -> bool:
        """Whether it has a lossy setting that the best so far lacks, and so must pass the quality check to be kept."""
        old, new = (lossy_settings(each.dtype, each.extra_args) for each in (than or self._best, settings))
        return self.subject.study.quality is not False and not set(new) <= set(old)

    def _measure(
        self, variants: dict[str, Settings], repeats: int, attempts: int, slices: int | str, is_checked: bool = False
    ) -> Round:
        variables = self.subject.variables(variants, self.subject.workload, repeats)
        done = self.measure(variables | {"attempts": attempts, "slices": slices, "quality": is_checked})
        self._budget.spend(done)
        return done

    def _layout(self, settings: Settings) -> Layout:
        return self.subject.layout(settings, self.subject.workload)

    def _learnt(self, trial: Trial) -> str:
        unit = self.subject.workload.rules.lead.unit
        worth = f"{trial.gain:.2f}x the best before it" if trial.gain else f"{trial.output_throughput or 0:.1f} {unit}"
        found = "; ".join(filter(None, [worth if trial.output_throughput else "", trial.note, trial.outcome]))
        return f"{trial.knob} {trial.value}: {found} ({self._budget.runs} of {self.goal.max_runs} runs spent)"

    @property
    def _loads(self) -> int:
        return len(self.subject.workload.loads)

    @property
    def _host_gb_s(self) -> float | None:
        runs = [run for done in self._budget.rounds for run in done.runs]
        measured = host_bandwidth((run.host, run.ceiling, run.study) for run in runs)
        return measured.gb_s if measured else self.subject.study.bandwidth_gbs

    def _can_afford(self, trials: int = 0, rematches: int = 0) -> bool:
        """Whether the budget allows this much, and the confirmation after it."""
        spare = _SPARE_REPEATS if self._best != self._start else 0
        return self._allows_turns(rematches + self.goal.repeats + spare, trials)

    def _allows_turns(self, repeats: int, trials: int = 0) -> bool:
        in_turns = 2 * repeats * self._loads
        if self.goal.slo:
            return self._budget.allows(whole_runs=trials * self._loads + in_turns)
        return self._budget.allows(whole_runs=trials * self._loads, sliced_runs=in_turns)

    def _as_variables(self, settings: Settings) -> dict[str, object]:
        """Return the settings that differ from the study's own, or that an earlier tuning set."""
        own = self.subject.server.settings.model_dump()
        chosen = settings.model_dump()
        earlier = self.subject.study.tuned.get(self.subject.server.model, Settings()).model_fields_set
        return {name: value for name, value in chosen.items() if value != own[name] or name in earlier}


def _with_loads_to_tune(subject: Subject, slo: Slo | None) -> Subject:
    """Return the subject at only its highest load, or at all its loads if an SLO decides which is best."""
    shape = subject.workload.loads[0]["shape"]
    values = sorted(subject.workload.values_of(shape))
    return replace(subject, workload=with_load(subject.workload, shape, values if slo else values[-1:]))


def _context_problems(subject: Subject, layout: Layout) -> list[str]:
    """Return a problem if the layout's context is too short for any of the server's workloads, and not only ours."""
    needed = demand_of(subject.server.workloads, subject.own_lengths).proven_tokens or 0
    if layout.max_model_len < needed:
        return [f"The memory then allows a context of {layout.max_model_len}, and another workload needs {needed}."]
    return []


def _variant_name(knob: str, settings: Settings) -> str:
    """Name a trial's variant. The start is the default variant, which makes it the report's baseline."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", knob).strip("_")[:40]
    return DEFAULT if knob == "start" else f"{name}-{digest(settings.as_recorded())[:6]}"


def _confirmation(found: HeadToHead, repeats: int, alpha: float) -> Confirmation:
    new = found.challenger.point if found.challenger else None
    start = found.holder.throughput if found.holder else None
    # Settings that fail now and then are nothing to serve, however fast they are otherwise.
    if not (found.challenger and new) or new.repeats < repeats or found.challenger_gave_out or found.quality:
        return Confirmation(repeats=0, start=start, winner=None)
    check = Confirmation(repeats=new.repeats, start=start, winner=found.challenger.throughput, together=found.together)
    if ratio := found.ratio:
        check.ratio = ratio.value
        check.low, check.high = ratio.interval_at(alpha) or (None, None)
    return check


def _confirmation_words(check: Confirmation, repeats: int) -> str:
    if check.ratio is None:
        return f"after {repeats} fresh repeats the {'start' if check.winner else 'winner'} does not hold up"
    state = "still open" if _is_open(check) else "settled"
    return f"after {repeats} fresh repeats the winner is {check.ratio:.2f}x the start, which is {state}"


def _verdict(confirmation: Confirmation | None, start_works: bool, is_finished: bool) -> TuningVerdict:
    """`is_finished` says that every value was tried."""
    if confirmation:
        if _is_better(confirmation):
            return "better"
        if _is_open(confirmation):
            return "undecided"
        start_works = confirmation.start is not None
    if not start_works:
        return "failed"
    return "no better" if is_finished else "undecided"


def _is_better(check: Confirmation) -> bool:
    if check.winner is None or check.start is None:
        return check.winner is not None
    return check.low is not None and check.low > 1


def _is_open(check: Confirmation) -> bool:
    """Whether the winner is shown neither to gain, nor to gain too little to be worth a change."""
    if check.ratio is None or _is_better(check):
        return False
    return check.high is None or check.high > _WORTH_KEEPING


def _remarks(score: Score, slo: Slo | None) -> str:
    if not score.point:
        return "misses the SLO"
    remarks = []
    if slo:
        remarks.append(f"at {score.point.load}")
    if score.point.suspect:
        remarks.append("suspect")
    return ", ".join(remarks)


def _cause(problem: str) -> str:
    """Return a problem's first sentence. Its remedy is for a user who set the value."""
    return problem.partition(". ")[0]
