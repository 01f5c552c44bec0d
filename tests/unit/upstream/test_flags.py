import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.study.variables import load_study
from vllm_fleet.upstream import flags


@pytest.mark.parametrize(
    "words",
    [
        ["--tensor-parallel-size", "2"],
        ["--tensor_parallel_size=2"],
        ["-tp", "2"],
        ["-tp=2"],
        ["--tensor-par", "2"],
        ["-tp", "4", "--seed", "-1", "--tensor_parallel-size", "2", "--other"],
    ],
)
def test_every_spelling_is_the_same_flag_and_the_last_wins(words):
    assert flags.flag_value(words, "--tensor-parallel-size") == "2"
    assert flags.find_flag(flags.without_flag(words, "-tp"), "--tensor-parallel-size") is None


@pytest.mark.parametrize(
    ("words", "is_on"),
    [
        (["--trust_remote_code"], True),
        (["--trust-remote"], True),
        (["--trust-remote-code", "--no_trust_remote_code"], False),
        (["--chat-template=--trust-remote-code"], False),
        ([], False),
    ],
)
def test_the_client_trusts_remote_code_exactly_when_the_server_does(local_host, words, is_on):
    workloads = {"w": {"prompts": 4, "concurrency": 2}}
    (point,) = local_host.plan(extra_args=words, workloads=workloads)["points"]
    assert ["--trust-remote-code" in point[command] for command in ("argv", "warmup_argv")] == [is_on, is_on]


@pytest.mark.parametrize(
    ("changes", "setting", "recorded"),
    [
        ({"extra_args": ["--no-enable-prefix-caching"]}, "prefix_caching", False),
        ({"extra_args": ["--no_enable_prefix_caching"]}, "prefix_caching", False),
        ({"extra_args": ["--enable-prefix-caching"], "prefix_caching": False}, "prefix_caching", True),
        ({"extra_args": ["--no-enforce-eager"], "enforce_eager": True}, "enforce_eager", False),
    ],
)
def test_a_switch_among_the_arguments_is_recorded_as_the_server_takes_it(local_host, changes, setting, recorded):
    server = local_host.plan({"has_compiler": True}, **changes)["servers"]["tiny"]
    assert server["settings"][setting] is recorded
    assert flags.switched_settings(server["argv"])[setting] is recorded


@pytest.mark.parametrize("word", ["--max_model_len=9", "--max-model=9", "-dp=2", "--kv-cache-memory=4G"])
def test_a_flag_that_has_a_setting_is_refused_in_any_spelling(word):
    with pytest.raises(FleetError, match=f"{word.partition('=')[0]} has a setting of its own"):
        load_study({"fleet_extra_args": [word]})


@pytest.mark.parametrize("word", ["--data-parallel-size-local=1", "--model-impl=vllm", "--max-num-partial-prefills=2"])
def test_a_flag_that_only_starts_alike_is_another_flag(word):
    assert load_study({"fleet_extra_args": [word]}).extra_args == [word]


def test_a_dotted_flag_keeps_its_keys_and_counts_as_its_parent():
    words = ["--hf_overrides.rope_theta", "5"]
    assert flags.find_flag(words, "--hf-overrides").name == "--hf-overrides.rope_theta"


def test_a_negative_number_is_a_value_and_a_switch_has_none():
    words = ["--seed", "-1", "--block-size", "--enforce-eager"]
    assert (flags.flag_value(words, "--seed"), flags.flag_value(words, "--block-size")) == ("-1", "")
    assert flags.without_flag(words, "--seed") == words[2:]


WORDS = st.lists(st.text("-_=.an o1", max_size=8) | st.sampled_from(["--a", "--no-a", "-tp", "--a=1"]), max_size=6)


@given(WORDS)
def test_parsing_loses_no_word(words):
    parsed = [word for flag in flags.parse_flags(words) for word in flag.words]
    assert words[len(words) - len(parsed) :] == parsed
    assert flags.without_flag(words, "--absent") == words
    assert len(flags.conceal_command(words)) == len(words)
