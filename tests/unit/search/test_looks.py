"""The error rates of looking early, and which build is checked against which."""

import random

import numpy as np
import pytest
from scipy.special import stdtrit
from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.confidence_intervals import ALPHA
from vllm_fleet.compare.verdict.alpha_spending import PLANNED_LOOKS, alpha_at
from vllm_fleet.search.stopping_rule import look_until_decided
from vllm_fleet.search.upgrade_builds import upgrade_builds_on
from vllm_fleet.study.variables import load_study

from tests.unit.compare.studies import run_of, verdict_on

STUDY = {"fleet_models": {"m": {"id": "a/b"}}, "fleet_workloads": {"w": {"concurrency": 1}}}


def test_all_the_looks_together_take_no_more_than_one_verdicts_chance_of_error():
    """A candidate that is just at the tolerance, with the budget that ends between looks where it errs most."""
    noise = np.random.default_rng(0).normal(size=(100_000, max(PLANNED_LOOKS)))

    def errs_at(repeats):
        seen = noise[:, :repeats]
        t = seen.mean(axis=1) / seen.std(axis=1, ddof=1) * np.sqrt(repeats)
        return t > stdtrit(repeats - 1, 1 - alpha_at(repeats))

    planned = np.any([errs_at(repeats) for repeats in PLANNED_LOOKS], axis=0)
    assert 0.02 < max((planned | errs_at(spare)).mean() for spare in (2, 5, 12, 25)) <= ALPHA


@pytest.mark.parametrize(("budget", "time_for", "looks"), [(11, 99, [3, 4, 6, 9, 11]), (20, 2, [3, 4, 6])])
def test_it_looks_only_where_planned_and_at_the_end_of_its_repeats(budget, time_for, looks):
    chance = random.Random(0)
    noisy = [run_of(chance.uniform(50, 150), build=build, repeat=n) for n in range(3) for build in ("old", "new")]
    seen = []

    def judge_at(repeats, alpha):
        seen.append(repeats)
        return verdict_on(noisy, alpha=alpha)

    look_until_decided(judge_at, 3, budget, lambda more: more <= time_for)
    assert seen == looks


def builds_for(to, build=None, **variables):
    study = load_study(STUDY | {f"fleet_{name}": value for name, value in variables.items()})
    chosen = upgrade_builds_on("here", study, {}, to, build).variables(3)
    measured = load_study(STUDY | {f"fleet_{name}": value for name, value in variables.items()}, chosen)
    return measured.builds, measured.client


def test_the_candidate_comes_from_the_same_source_without_the_current_versions_pins():
    builds, client = builds_for("0.32.0", vllm_source="community", vllm_sha256="a" * 64, packages="pins.txt")
    found = {name: (build.version, build.source, build.sha256, build.packages) for name, build in builds.items()}
    assert found == {
        "current": ("0.31.0", "community", "a" * 64, "pins.txt"),
        "candidate": ("0.32.0", "community", None, None),
    }
    assert client == "current"


def test_images_get_a_client_of_their_own():
    builds, client = builds_for("0.32.0", vllm_image="official")
    assert (builds["candidate"].image, builds[client].image, builds[client].client_only) == ("official", None, True)


@pytest.mark.parametrize("to", ["next", "0.40.0"])
def test_a_candidate_may_be_one_of_the_inventorys_builds(to):
    builds, _ = builds_for(to, builds={"now": {}, "next": {"version": "0.40.0", "venv": "/opt/next"}})
    assert (builds["current"].version, builds["candidate"].venv) == ("0.31.0", "/opt/next")


@pytest.mark.parametrize(
    ("to", "variables", "cause"),
    [
        ("0.32", {}, "give a full version"),
        ("0.32.0", {"builds": {"a": {}, "b": {}}}, "--build: name the one"),
        ("0.32.0", {"builds": {"a": {"venv": "/opt/a"}}}, "Add the candidate to fleet_builds"),
        ("0.32.0", {"url": "http://llm"}, "not ours to upgrade"),
    ],
)
def test_what_cannot_be_checked_is_refused_with_a_remedy(to, variables, cause):
    with pytest.raises(FleetError, match=cause):
        builds_for(to, **variables)
