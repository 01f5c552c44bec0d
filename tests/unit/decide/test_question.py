"""From `decide`'s flags and the hosts' variables to its candidates, and from the winner to an inventory."""

import os

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED
from vllm_fleet.plan.checkpoints import with_checkpoints
from vllm_fleet.search.decide.candidates import setups_on
from vllm_fleet.search.decide.inventory import write_decided_inventory
from vllm_fleet.search.decide.question import question_of
from vllm_fleet.search.decide.workload import loads_for
from vllm_fleet.study.servers import expand_servers
from vllm_fleet.study.variables import load_place, load_study

from tests.standin.secrets import TELLTALE
from tests.unit.request_log.logs import workload_of

ZEN = {"architecture": "x86_64", "cpu_name": "AMD EPYC", "cpu_flags": ["avx2", "avx512f", "avx512_vnni", "avx512_bf16"]}
PLAIN = ZEN | {"cpu_flags": ["avx2"]}
SLO = {"fleet_slo": "ttft:p95<3s"}


@pytest.fixture
def log(tmp_path):
    rows = [{"timestamp": number, "prompt": f"w{number} w1", "output_tokens": 9} for number in range(40)]
    return workload_of(tmp_path, rows)["log"]["source"]


def asked(requests, models, **variables_by_host):
    studies = {host: load_study(variables) for host, variables in variables_by_host.items()}
    return question_of(studies, requests, models)


def setups_of(local_host, log, cpu, **changes):
    variables = local_host.variables | SLO | {f"fleet_{name}": value for name, value in changes.items()}
    question = asked(log, [], here=variables)
    study = load_study(variables, question.variables_for("here"))
    facts = with_checkpoints(study, local_host.facts(study) | cpu, NOTHING_INSTALLED, local_host.paths, lambda _: False)
    return setups_on("here", study, facts, question.added)


def test_flags_take_the_place_of_a_preset_and_a_word_may_name_a_model_of_the_inventory(log):
    own = {"fleet_preset": "cross-host", "fleet_models": {"mine": {"id": "acme/m", "revision": "v2"}}}
    question = asked(log, ["mine", "Acme/Big_Model", "other/big-model", "mine"], a=SLO | own, b=SLO)
    for models in (each["models"] for each in question.by_host.values()):
        assert [name for name in models if name not in question.added] == ["mine", "big-model", "big-model-2"]
        assert models["mine-w8a8"] == {"id": "acme/m", "revision": "v2", "family": "mine", "quantize": "w8a8"}
    assert question.workload["source"] == log


def test_the_recipes_and_tunings_of_other_models_do_not_reach_a_new_one(log):
    arm = SLO | {"fleet_preset": "arm-moe", "fleet_models": {"old": {"id": "a/old"}}, "fleet_tuned": {"old": {}}}
    xeon = SLO | {"fleet_preset": "xeon-online"}
    question = asked(log, ["a/new"], arm=arm, xeon=xeon)
    assert load_study(arm, question.variables_for("arm")) == load_study(xeon, question.variables_for("xeon"))
    assert load_place(arm, question.variables_for("arm")).study == "default"


def test_a_log_of_the_inventory_keeps_its_keys_but_not_its_loads(log):
    workloads = {"w": {"concurrency": 1}, "own": {"dataset": "prompts", "source": log, "seed": 7, "rate": 5}}
    question = asked(None, ["a/b"], a=SLO | {"fleet_workloads": workloads})
    assert (question.workload_name, question.workload["seed"], "rate" in question.workload) == ("own", 7, False)


@pytest.mark.parametrize(
    ("requests", "models", "a", "b", "words"),
    [
        ("log", ["a/b"], {}, {}, "--slo: give"),
        (None, ["a/b"], SLO, SLO, "--requests: give"),
        ("no/such.jsonl", ["a/b"], SLO, SLO, "--requests: there is no file"),
        ("log", [], SLO, SLO, "--model: name at least one"),
        ("log", ["a/b"], SLO, {"fleet_slo": "ttft:p95<1s"}, "fleet_slo differs"),
        ("log", ["a/b"], SLO | {"fleet_price_per_hour": 1}, SLO, "b must have one too"),
        (None, [], SLO | {"fleet_preset": "rag"}, SLO | {"fleet_preset": "cross-host"}, "must have one workload"),
        ("log", ["a/b"], SLO, SLO | {"fleet_url": "http://127.0.0.1:1"}, "fleet_url"),
    ],
)
def test_a_question_that_has_no_answer_is_refused_before_any_login(log, requests, models, a, b, words):
    with pytest.raises(FleetError, match=words):
        asked(log if requests == "log" else requests, models, a=a, b=b)


def test_eight_bits_and_zentorch_are_tried_only_where_they_are_likely_to_gain(local_host, log):
    def tried(cpu, **changes):
        setups = setups_of(local_host, log, cpu, builds={"default": {"source": "community"}}, **changes)
        return {setup.candidate.server: (setup.is_ours, setup.is_checked) for setup in setups}

    local_host.variables["fleet_knobs"] = {"layout": None}
    assert tried(ZEN) == {"tiny": (False, False)}
    os.truncate(local_host.folder / "model/model.safetensors", 10**9)
    assert tried(PLAIN) == {"tiny": (False, False)}
    added = dict.fromkeys(["tiny-zen", "tiny-w8a8", "tiny-w8a8-zen"], (True, True))
    assert tried(ZEN) == {"tiny": (False, True), **added}
    assert list(tried(ZEN, only_precisions="w8a8")) == ["tiny-w8a8", "tiny-w8a8-zen"]


def test_a_small_model_on_many_cores_is_also_tried_as_copies(local_host, log):
    os.truncate(local_host.folder / "model/model.safetensors", 10**6)  # As large as its config implies.
    nodes = [{"id": 0, "cpus": "0-95", "total_bytes": 2**38}]
    large = {"topology": {"online": "0-95", "offline": "", "cores": [], "nodes": nodes}, "memory_bytes": 2**38}
    large |= {"affinity": None, "allowed_memory_nodes": None, "cgroup_memory_bytes": None}
    sized, split = setups_of(local_host, log, PLAIN | large)
    assert (sized.candidate.server, split.candidate.server) == ("tiny", "tiny-split")
    assert split.subject.server.settings.data_parallel_size > 1
    assert len(setups_of(local_host, log, PLAIN | large, data_parallel_size=1)) == 1


def test_one_more_model_changes_no_other_candidate(local_host, log):
    (alone,) = setups_of(local_host, log, PLAIN, knobs={"layout": None})
    models = local_host.variables["fleet_models"]
    first, _ = setups_of(local_host, log, PLAIN, knobs={"layout": None}, models=models | {"other": models["tiny"]})
    assert first.candidate == alone.candidate


def test_a_log_that_is_too_short_is_refused(local_host, tmp_path):
    log = workload_of(tmp_path, [{"prompt": "w1"}] * 3)["log"]["source"]
    with pytest.raises(FleetError, match="has 3 requests that can be measured"):
        setups_of(local_host, log, PLAIN)


@given(cores=st.integers(1, 512), rows=st.integers(2, 256))
def test_the_loads_begin_near_idle_and_never_need_more_rows_than_there_are(cores, rows):
    loads = loads_for(cores, rows)
    assert loads == sorted(set(loads))
    assert 1 <= loads[0] < 4 and 2 * loads[-1] <= rows


def test_the_inventory_gives_the_tuned_server_on_any_host_and_holds_no_secret(local_host, log, tmp_path):
    secret = {"S3_ACCESS_KEY": TELLTALE}
    setup = setups_of(local_host, log, PLAIN, extra_env=secret, study="mine")[0]
    tuned = setup.tuned_as(setup.candidate.tuned_to({"max_num_seqs": 7, "extra_env": secret | {"FAST": "1"}}))
    write_decided_inventory(tmp_path / "decided.yml", tuned.subject, "3 hosts\nof it")
    text = (tmp_path / "decided.yml").read_text()
    assert TELLTALE not in text

    others = {"fleet_preset": "arm-moe", "fleet_extra_env": secret, "fleet_python": "3.13", "fleet_max_num_seqs": 1}
    variables = others | yaml.safe_load(text)["all"]["vars"]
    study = load_study(variables)
    (server,) = expand_servers(study)
    assert (server.name, server.settings) == ("tiny-tuned", tuned.subject.server.settings)
    assert server.settings.extra_env == secret | {"FAST": "1"}
    assert server.workloads == {"log": setup.subject.workload}
    assert (study.builds["default"].python, load_place(variables, {}).study) == ("3.13", "mine")
