"""Holds a server that is to be tuned, counted or served to the state that its study's quality checks gave it."""

from dataclasses import dataclass

from vllm_fleet.compare.groups.model_revisions import Checkpoint
from vllm_fleet.compare.groups.pairs import REFERENCE_PRECISIONS
from vllm_fleet.compare.quality.states import QualityStates
from vllm_fleet.compare.ranking.quality_bars import score_under
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.control.remote import study_folder
from vllm_fleet.plan.models import shape_in, shape_of
from vllm_fleet.plan.sized_servers import layout_of
from vllm_fleet.results.quality.server_form import ServerForm, lossy_and_extras
from vllm_fleet.results.quality.stored_checks import checks_of_study
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server


@dataclass(frozen=True)
class Ruling:
    """A refusal comes with a warning, for a command that refuses nothing."""

    refusal: str | None = None
    warning: str | None = None


class QualityGate:
    def __init__(self, host: str, study: Study, facts: HostFacts) -> None:
        self._host = host
        self._study = study
        self._facts = facts
        self._states = QualityStates(checks_of_study(study_folder(study)))

    def rule_on(self, server: Server) -> Ruling:
        study = self._study
        found = self._facts["models"][server.model]
        if found["error"] is not None or study.url:
            return Ruling()
        made = found["checkpoint"]["made"] if "checkpoint" in found else None
        host = host_from_facts(self._facts)
        dtype = layout_of(server, host, shape_in(study.builds[server.build], found)).dtype
        lossy, extras = lossy_and_extras({**server.settings.concealed().as_recorded(), "dtype": dtype})
        form = ServerForm(
            model=study.models[server.model].id,
            revision=found["revision"],
            quantize=study.models[server.model].quantize,
            checkpoint_sha256=made["sha256"] if made else None,
            version=study.builds[server.build].version,
            lossy=lossy,
            extras=extras,
            dtype=dtype,
            build=server.build,
            cpu=host.cpu,
            host=self._host,
        )
        quality = self._states.of_form(form)
        if quality.state == "failed":
            assert quality.check
            words = f"{server.name} failed the quality check of the study {quality.check.study}"
            if quality.reference:
                words += f", against {Checkpoint.of(quality.reference)}"
            words += f": {quality.why}."
            if study.quality is False:
                return Ruling(warning=words)
            return Ruling(f"{words} Take another server or, to accept that loss, set fleet_quality to false.", words)
        score = score_under(quality, None)
        if score and score.right.value < (study.min_score or 0):
            return Ruling(warning=f"{server.name} has {score.right.value:.1%} right replies, below fleet_min_score.")
        is_lossy = bool(lossy) or shape_of(found).precision not in REFERENCE_PRECISIONS
        if quality.state == "undecided":
            return Ruling(warning=f"The quality check of {server.name} is undecided: {quality.why}.")
        if quality.state == "not compared" and is_lossy and study.quality is not False:
            return Ruling(
                warning=f"{server.name} has not been compared with the unquantised model, as {quality.why}. "
                "A study with both in one family does that."
            )
        return Ruling()
