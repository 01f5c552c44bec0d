"""One host's build and the candidate beside it: what an upgrade check measures."""

import re
from dataclasses import dataclass

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.run_folders import BASELINE, CANDIDATE
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.search.rounds import Variables, search_fingerprint
from vllm_fleet.study.builds import VERSION_PATTERN, Build
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import require_something_to_run

_CLIENT = "client"


@dataclass(frozen=True)
class UpgradeBuilds:
    """The builds that an upgrade check compares on one host."""

    host_name: str
    study: Study
    facts: HostFacts
    builds: dict[str, Build]
    began_with_whole_runs: bool = False  # Then it goes on with them, or their verdict would be set aside for another.

    @property
    def fingerprint(self) -> str:
        return search_fingerprint(self.study, self.study.workloads, sorted(self.facts["models"]), self.facts)

    def variables(self, repeats: int) -> Variables:
        """Return the variables that turn the study into one round of the check. One client measures both sides."""
        return {
            "builds": {name: build.model_dump() for name, build in self.builds.items()},
            "client_build": _CLIENT if _CLIENT in self.builds else BASELINE,
            "repeats": repeats,
            "restart": "repeat",
            "slices": self.study.slices or (1 if self.began_with_whole_runs else "auto"),
            "quality": self.study.quality is not False,
            "baseline": None,
        }


def upgrade_builds_on(host: str, study: Study, facts: HostFacts, to: str, build: str | None) -> UpgradeBuilds:
    """Choose the builds. `to` is a version or a build's name, and `build` names the baseline among several."""
    if study.url:
        raise FleetError(
            "fleet_url: that server is not ours to upgrade. Measure it before and after, and use `compare`."
        )
    require_something_to_run(study)
    served = {name: each for name, each in study.builds.items() if not each.client_only}
    candidate = _listed_candidate(served, to, build)
    choices = [name for name in served if name != candidate]
    if build not in choices and (build or len(choices) > 1):
        raise FleetError(f"--build: name the one that {host} runs now, of {', '.join(choices)}.")
    current = build or choices[0]
    builds = {
        BASELINE: served[current],
        CANDIDATE: served[candidate] if candidate else _at_version(served[current], to),
    }
    if served[current].image or (study.client_build or current) != current:
        builds[_CLIENT] = study.builds[study.client].model_copy(update={"client_only": True})
    return UpgradeBuilds(host, study, facts, builds)


def _listed_candidate(served: dict[str, Build], to: str, baseline: str | None) -> str | None:
    """Return the name of the one build, beside the baseline, that has `to` as its name or version."""
    if len(served) == 1:
        return None
    if to in served and to != baseline:
        return to
    matches = [name for name, build in served.items() if name != baseline and build.version == to]
    return matches[0] if len(matches) == 1 else None


def _at_version(current: Build, version: str) -> Build:
    """Return the build at another version, without the checksum and package list of the current one."""
    if not re.fullmatch(VERSION_PATTERN, version):
        raise FleetError(f"--to {version}: give a full version such as {current.version}, or another of fleet_builds.")
    if current.origin == "custom" or current.image not in (None, "official"):
        raise FleetError(
            f"--to {version}: the current build is a wheel, venv or image of your own, so another version cannot be "
            "found for it. Add the candidate to fleet_builds, and give its name."
        )
    return current.model_copy(update={"version": version, "sha256": None, "packages": None})
