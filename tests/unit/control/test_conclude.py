from types import SimpleNamespace

import pytest
from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.conclude import conclude
from vllm_fleet.control.remote import Remote

STEPS = ["preflight", "fetch_models", "launch_study", "collect"]
WELL = {
    "preflight": {"problems": []},
    "models_prepared": {"problems": []},
    "bench_launched": {"problems": []},
    "results_collected": {"skipped": True},
}


def concluded(variables):
    action = SimpleNamespace(_task=SimpleNamespace(check_mode=False))
    return conclude(Remote(action, {"inventory_hostname": "host", **variables}), STEPS)


def test_a_host_whose_steps_all_answered_without_a_problem_succeeds():
    assert concluded(WELL) == {}


@pytest.mark.parametrize("lost", WELL)
def test_a_step_whose_answer_is_lost_fails_the_host(lost):
    with pytest.raises(FleetError, match=f"left no answer in {lost}"):
        concluded({name: answer for name, answer in WELL.items() if name != lost})


@pytest.mark.parametrize("answer", [{"problems": ["It broke."]}, {"failed": True, "msg": "It broke."}])
@pytest.mark.parametrize("name", WELL)
def test_any_steps_problem_fails_the_host(name, answer):
    with pytest.raises(FleetError, match=r"^It broke\.$"):
        concluded(WELL | {name: answer})


def test_a_host_that_was_given_up_fails_with_that_cause_alone():
    variables = {"preflight": {"problems": []}, "models_prepared": {"failed": True, "msg": "No agent."}}
    with pytest.raises(FleetError, match=r"^Download failed\. No agent\.$"):
        concluded(variables | {"gave_up": {"problems": ["Download failed. No agent."]}})
