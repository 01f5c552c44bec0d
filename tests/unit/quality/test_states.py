"""Each server's one state, and what rankings, searches and `serve` make of it."""

import json
import shutil

import pytest
from vllm_fleet.compare.quality.states import QualityStates
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED
from vllm_fleet.control.preflight.plan_host import assess
from vllm_fleet.control.preflight.quality_gate import QualityGate
from vllm_fleet.kinds import QUALITY
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.results.measurement import OUR_TOOL, Run
from vllm_fleet.results.quality.generation import Scores
from vllm_fleet.results.quality.stored_checks import checks_of_study
from vllm_fleet.search.tune import Tuner, TuningGoal
from vllm_fleet.study.servers import expand_servers

from tests.fixtures.results import check_result, save, save_scores, save_series
from tests.unit.search.simulated import Simulated, subject_of

EIGHT = {"model": "q", "precision": "w8a8"}


def reported(study, **options):
    write_report([study], study, Options(**options))
    return json.loads((study / "report.json").read_text())


@pytest.fixture
def study(tmp_path):
    """The quantized server is twice as fast."""
    save_series(tmp_path / "s", 100)
    return save_series(tmp_path / "s", 200, **EIGHT)


def outcome(study, **options):
    group = reported(study, **options)["groups"][0]
    states = {series["precision"]: series["quality"]["state"] for series in group["series"]}
    return states["w8a8"], group["fastest"]["server"], group["fastest"]["decided"]


def test_a_server_that_passes_is_recommended_with_its_figures(study):
    save_scores(study)
    save_scores(study, -2.01, {"top": 0.62}, **EIGHT)
    assert outcome(study) == ("passed", "w8a8", True)
    assert "it passes the check against tiny-0.31.0 on a: perplexity +1.0%" in (study / "report.md").read_text()


def test_another_tokenizer_is_not_compared(study):
    save_scores(study)
    save_scores(study, answers={"first_token": 50}, **EIGHT)
    assert outcome(study) == ("not compared", "w8a8", False)


def test_a_quantized_server_is_never_its_own_reference(study):
    save_scores(study, **EIGHT)
    assert outcome(study) == ("not compared", "w8a8", False)


def test_a_lower_perplexity_does_not_excuse_other_predictions(study):
    save_scores(study)
    save_scores(study, -1.8, {"top": 0.3}, **EIGHT)
    assert outcome(study) == ("failed", "bf16", True)


def test_an_interval_across_the_limit_is_undecided(study):
    save_scores(study)
    path = save_scores(study, **EIGHT)
    result = check_result()
    result["passages"][0]["logprobs"] = [-2.1] * 3
    save(path, result)
    assert outcome(study) == ("undecided", "w8a8", False)
    assert "changed-replies.csv" in reported(study)["groups"][0]["fastest"]["remedy"]


def test_a_sure_loss_of_right_replies_is_no_pass(study):
    save_scores(study, answers={"rights": [True] * 30})
    save_scores(study, answers={"rights": [False] * 5 + [True] * 25}, **EIGHT)
    assert outcome(study) == ("undecided", "w8a8", False)


def test_a_server_whose_replies_are_garbled_is_no_reference(study):
    save(save_scores(study), check_result() | {"replies": [{"question": "?", "text": "!" * 200}] * 8})
    assert reported(study)["groups"][0]["fastest"]["not_ranked"] == ["bf16"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [({"settings": {"dtype": "float32"}}, "reference"), ({"build_facts": {"name": "zen"}}, "not compared")],
)
def test_a_server_without_a_check_does_not_get_that_of_another_dtype_or_build(tmp_path, other, expected):
    save_scores(tmp_path, settings={"dtype": "float32"})
    save_scores(tmp_path, -3, started="2026-01-02T00:00:00Z")
    settings = {"dtype": "float32", "kv_cache_gib": 9}
    save_series(tmp_path, variant="wide", **other | {"settings": settings})
    assert reported(tmp_path)["groups"][0]["series"][0]["quality"]["state"] == expected


def test_a_check_of_an_earlier_release_can_fail_a_server_but_not_pass_it(study):
    def old_check(logprob, **labels):
        passages = [{"tokens": [n, 2], "logprobs": [logprob] * 2, "top_tokens": [1, 2]} for n in range(3)]
        save(save_scores(study, **labels), {"passages": passages, "replies": []})

    old_check(-2)
    old_check(-2, **EIGHT)
    assert outcome(study) == ("not compared", "w8a8", False)
    old_check(-2.4, **EIGHT)
    assert outcome(study) == ("failed", "bf16", True)


@pytest.mark.parametrize(("top", "expected"), [(0.3, "failed"), (0.6, "passed")])
def test_a_searchs_report_has_the_states_of_its_study(study, top, expected):
    revision = {"model_facts": {"revision": "abc"}}
    save_scores(study, **revision)
    save_scores(study, answers={"top": top}, **EIGHT, **revision)
    search = study.with_name("s-capacity")
    save_series(search, 100, study="s-capacity", settings={"kv_cache_gib": 9}, **revision)
    save_series(search, 200, study="s-capacity", settings={"kv_cache_gib": 9}, **EIGHT, **revision)
    assert outcome(search)[0] == expected


@pytest.mark.parametrize(("top", "expected"), [(0.3, "failed"), (0.6, "not compared")])
def test_only_a_failure_carries_over_to_another_cpu(study, top, expected):
    save_scores(study)
    save_scores(study, answers={"top": top}, **EIGHT)
    save_series(study, 400, host="b", host_facts={"cpu": "Xeon"}, **EIGHT)
    series = reported(study)["groups"][0]["series"]
    assert [each["quality"]["state"] for each in series if each["host"] == "b"] == [expected]


@pytest.mark.parametrize(("top", "expected"), [(0.3, "failed"), (0.6, "not compared")])
def test_only_a_failure_carries_over_to_further_lossy_settings(study, top, expected):
    save_scores(study)
    save_scores(study, answers={"top": top}, **EIGHT)
    coarser = {"dtype": "float16", "extra_args": ["--kv-cache-dtype", "fp8"]}
    save_series(study, 400, variant="coarser", settings=coarser, **EIGHT)
    series = reported(study)["groups"][0]["series"]
    assert [each["quality"]["state"] for each in series if each["variant"] == "coarser"] == [expected]


def save_fine_tune(study, model_id, month, models=("tiny", "q")):
    """A fine-tune and its `quantize`, which predict as each other and unlike those of another month."""
    recipe = {"scheme": "w8a8", "tool": "", "tokens": 1, "own_tokens": 0, "smoothed": 0, "kept": []}
    made = {"quantized": {"sha256": str(month) * 64, "recipe": recipe | {"kept_share": 0, "kl": 0}}}
    for model in models:
        facts = {"id": model_id, "revision": f"local-{str(month) * 16}"} | (made if model == "q" else {})
        labels = {"model_facts": facts, "started": f"2026-0{month}-01T00:00:00Z", "settings": {"kv_cache_gib": month}}
        labels |= EIGHT if model == "q" else {}
        save_scores(study, answers={"top": month * 0.3}, **labels)
        save_series(study, 200 if model == "q" else 100, **labels)


@pytest.mark.parametrize("newer_id", ["/models/v1/tiny", "/models/v2/tiny", "/models/tiny-v2"])
def test_a_newer_fine_tune_under_the_old_names_has_a_reference_of_its_own(tmp_path, newer_id):
    save_fine_tune(tmp_path / "s", "/models/v1/tiny", 1)
    save_fine_tune(tmp_path / "s", newer_id, 2)
    states = QualityStates(checks_of_study(tmp_path / "s"))
    found = sorted((check.precision, states.of_form(check.form).state) for check in states.checks)
    assert found == [("bf16", "reference")] * 2 + [("w8a8", "passed")] * 2


@pytest.mark.parametrize("newer_id", ["/models/v1/tiny", "/models/v2/tiny"])
def test_a_checkpoint_of_newer_weights_is_not_ranked_against_the_older_source(tmp_path, newer_id):
    save_fine_tune(tmp_path, "/models/v1/tiny", 1)
    save_fine_tune(tmp_path, newer_id, 2, models=["q"])
    states = [[each["quality"]["state"] for each in group["series"]] for group in reported(tmp_path)["groups"]]
    assert sorted(map(sorted, states)) == [["not compared"], ["passed", "reference"]]


def test_searches_and_serve_refuse_a_server_that_its_study_barred(simulated_host):
    host = simulated_host
    variants = {"default": {}, "broken": {"extra_env": {"STANDIN_DAMAGE": 1}}}
    host.run(variants=variants, quality=True)
    shutil.copytree(host.paths.studies / "default/runs", host.folder / "results/default/local/runs")

    def rulings(**changes):
        study = host.study(variants=variants, **changes)
        gate = QualityGate("local", study, host.facts(study))
        return [gate.rule_on(server) for server in expand_servers(study)]

    sound, broken = rulings(max_num_seqs=8)
    assert (sound.refusal, sound.warning) == (None, None)
    assert f"tiny-broken failed the quality check of the study default, against {host.folder}/model" in broken.refusal
    remote = host.remote(variants=variants, serve={"tiny-broken": None})
    assert assess(remote, "serve", host.facts(remote.study), NOTHING_INSTALLED)["problems"] == [broken.refusal]
    _, accepted = rulings(quality=False)
    assert (accepted.refusal, "failed the quality check" in accepted.warning) == (None, True)
    unchecked, _ = rulings(extra_args=["--kv-cache-dtype", "fp8"])
    assert (unchecked.refusal, "has not been compared" in unchecked.warning) == (None, True)


@pytest.mark.parametrize(("top", "verdict"), [(0.3, "no better"), (0.6, "better")])
def test_tune_keeps_a_lossy_value_only_if_it_passes(local_host, top, verdict):
    simulated = Simulated(lambda settings, load: 30 if settings["extra_args"] else 10, noise=0.01)

    def measure(variables):
        done = simulated(variables)
        for variant, settings in variables["variants"].items() if variables["quality"] else ():
            scores = Scores(**check_result(top=top if settings["extra_args"] else 0.6))
            done.runs.append(Run(local_host.folder, OUR_TOOL, {}, kind=QUALITY, variant=variant, scores=scores))
        return done

    subject = subject_of(local_host, knobs={"--kv-cache-dtype": ["fp8"]})
    subject.facts["cpu_flags"] = ["avx2", "avx512f"]
    tuning = Tuner(subject, TuningGoal(only_knobs=("--kv-cache-dtype",)), measure).run()
    assert tuning.verdict == verdict
    assert ("fails the quality check" in tuning.trials[-1].note) == (verdict == "no better")
