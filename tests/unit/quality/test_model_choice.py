"""Different models as rivals."""

import json

import pytest
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.study.slo import parse_slo

from tests.fixtures.results import save_scores, save_series


def add_model(study, name, speed, right, rows=200, **keys):
    labels = {"model": name, "model_facts": {"family": name}}
    save_series(study, speed, **labels, **keys)
    save_scores(study, answers={"rights": [row < right * rows for row in range(rows)]}, **labels)


def reported(study, **options):
    write_report([study], study, Options(prices={"a": 1}, **options))
    report = json.loads((study / "report.json").read_text())
    return report, (study / "report.md").read_text().partition("## Terms")[0]


@pytest.fixture
def study(tmp_path):
    for name, speed, right in (("small", 400, 0.6), ("medium", 200, 0.9), ("large", 50, 0.95)):
        add_model(tmp_path, name, speed, right)
    return tmp_path


def test_without_a_least_score_the_table_picks_no_model(study):
    report, screen = reported(study, target_rate=50)
    assert (report["summary"].startswith("No model is picked"), report["models"]["winner"]) == (True, None)
    assert "| Model | Precision | Host | Score | Hosts | Monthly cost |" in screen
    assert "| medium | bf16 | a | 90.0% (85% to 93%) | about 5 | 3,650 |" in screen
    assert "against small, medium scores +30.0% (+23.3% to +36.2%)" in screen
    assert "private" not in json.dumps(report)


def test_the_table_ends_with_why_a_model_cannot_win(study):
    screen = reported(study, target_rate=50, min_score=0.8)[1]
    assert "| Score | Hosts | Monthly cost | Note |" in screen
    assert "| about 5 | 3,650 |  |" in screen


@pytest.mark.parametrize("target_rate", [None, 200])
@pytest.mark.parametrize(
    ("min_score", "winner", "is_decided"),
    [(0.5, "small", True), (0.8, "medium", True), (0.88, "medium", False), (0.92, "large", False), (0.99, None, False)],
)
def test_the_cheapest_model_that_reaches_the_score_wins(study, target_rate, min_score, winner, is_decided):
    choice = reported(study, min_score=min_score, target_rate=target_rate)[0]["models"]
    assert (choice["winner"] and choice["winner"]["family"], choice["decided"]) == (winner, is_decided)
    if winner and not is_decided:
        assert "200 rows are too few" in choice["reasons"][0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_score": 0.99}, "no server both passes the quality check and has 99% right replies"),
        ({"min_score": 0.8, "slo": parse_slo("tpot:p95<1ms")}, "for large, nothing meets it"),
        ({"min_score": 0.8, "slo": parse_slo("tpot:p95<1ms"), "target_rate": 5}, "for large, no number of hosts"),
    ],
)
def test_without_a_winner_the_answer_gives_the_true_cause(study, options, words):
    assert reported(study, **options)[0]["summary"].startswith(f"No recommendation: {words}")


def test_a_cheaper_model_without_a_score_leaves_it_undecided(study):
    save_series(study, 900, model="unscored", model_facts={"family": "unscored"})
    assert reported(study, min_score=0.8)[0]["models"]["reasons"] == ["unscored on a has no score"]


def test_a_model_whose_runs_all_failed_leaves_it_undecided(study):
    save_series(study, 900, model="dead", model_facts={"family": "dead"}, status="invalid", reasons=["It died."])
    assert reported(study, min_score=0.8)[0]["models"]["reasons"] == ["dead has only invalid runs"]


def test_noise_between_two_models_is_not_taken_for_a_lead(tmp_path):
    add_model(tmp_path, "one", 100, 0.9, noise=0.3)
    add_model(tmp_path, "other", 105, 0.9, noise=0.3)
    assert "noise is too large" in reported(tmp_path, min_score=0.5)[0]["models"]["reasons"][0]


def test_models_are_compared_by_requests_and_not_by_their_own_tokens(tmp_path):
    add_model(tmp_path, "terse", 100, 0.9)
    add_model(tmp_path, "wordy", 150, 0.9, result={"request_throughput": 1})
    assert reported(tmp_path, min_score=0.5)[0]["models"]["winner"]["family"] == "terse"
