"""Results of embedding models and rerankers: vLLM's own files, their verdicts and their quality checks."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.compare.quality.compare_checks import quality_gap
from vllm_fleet.results.load import load_results
from vllm_fleet.results.quality.retrieval import Embeddings, Relevance

from tests.fixtures.results import save, serve_result


def pooled(
    speed=1000.0, backend="openai-embeddings", requests=16, batch=4, failed=0, tokens=128, date="20260101-000000"
):
    """As vLLM saves random texts without --save-detailed."""
    completed = requests - failed
    duration = completed * batch * tokens / speed
    return {
        "date": date,
        "backend": backend,
        "model_id": "acme/encoder",
        "num_prompts": requests * batch,
        "request_rate": "inf",
        "max_concurrency": 2,
        "duration": duration,
        "completed": completed,
        "total_input_tokens": completed * batch * tokens,
        "total_input_sequences": completed * batch,
        "request_throughput": completed / duration,
        "total_token_throughput": speed,
        "latencies": [100 / speed] * completed + [0.0] * failed,
        "median_e2el_ms": 100_000 / speed,
    }


@given(
    st.integers(2, 40),
    st.integers(1, 9),
    st.booleans(),
    st.sampled_from(["openai-embeddings", "vllm-rerank"]),
    st.data(),
)
def test_a_run_is_valid_only_if_no_request_failed(tmp_path_factory, requests, batch, has_times, backend, data):
    failed = data.draw(st.integers(0, requests - 1))
    result = pooled(backend=backend, requests=requests, batch=batch, failed=failed)
    if not has_times:
        del result["latencies"]
    (run,) = load_results([save(tmp_path_factory.getbasetemp() / "pooled.json", result)]).runs
    assert (run.status, run.lost_requests, run.load.prompts) == ("invalid" if failed else "valid", failed, requests)
    assert (run.kind.backend, run.metrics["input_throughput"]) == (backend, 1000)


@pytest.mark.parametrize(
    ("changes", "exit_code"),
    [({}, 0), ({"speed": 800}, 1), ({"batch": 8}, 4), ({"tokens": 64}, 4), ({"backend": "vllm-rerank"}, 4)],
)
def test_compare_judges_only_like_work(tmp_path, changes, exit_code):
    for day, (side, keys) in enumerate((("old", {}), ("new", changes)), 1):
        for repeat in range(5):
            speed = keys.get("speed", 1000) * (1 + repeat / 1000)
            save(
                tmp_path / side / f"{repeat}.json",
                pooled(**keys | {"speed": speed}, date=f"2026010{day}-00000{repeat}"),
            )
    assert CliRunner().invoke(app, ["compare", str(tmp_path / "old"), str(tmp_path / "new")]).exit_code == exit_code


def test_an_slo_of_first_tokens_is_said_not_to_apply(tmp_path):
    save(tmp_path / "in/a.json", pooled())
    CliRunner().invoke(app, ["report", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--slo", "ttft:p95<1s"])
    assert (
        "limits no time that these requests have" in (tmp_path / "out/report.md").read_text().partition("## Terms")[0]
    )


def test_the_acceptance_rate_is_shown_with_a_warning_on_random_prompts(tmp_path):
    save(tmp_path / "in/a.json", serve_result(spec_decode_acceptance_rate=61.5, dataset_name="random"))
    CliRunner().invoke(app, ["report", str(tmp_path / "in"), "--out", str(tmp_path / "out")])
    text = (tmp_path / "out/report.md").read_text()
    assert "61.5%" in text
    assert "flatters" in text.partition("## Terms")[0]


def test_an_array_of_too_many_results_is_refused(tmp_path):
    save(tmp_path / "good.json", pooled())
    save(tmp_path / "many.json", [0] * 100_001)
    assert [each.cause for each in load_results([tmp_path]).unread] == [
        "it holds more than the limit of 100,000 results. Split it"
    ]


def test_embeddings_must_point_the_same_way_and_a_wrong_baseline_is_named():
    def embeddings(second):
        return Embeddings(questions=[[1, 0, 0], second], passages=[[1, 0.1, 0], [0, 1, 0.1]])

    right = embeddings([0, 1, 0])
    assert quality_gap(right, embeddings([0, 5, 0.1])).verdict == "pass"
    assert quality_gap(right, embeddings([0, 1, 0.5])).reasons == ("an embedding's cosine similarity is only 0.894",)
    assert quality_gap(embeddings([1, 0, 0]), right).verdict == "the baseline fails"
    assert quality_gap(right, Embeddings(questions=[[1]], passages=[[1]])) is None


def test_a_reranker_may_give_log_odds_or_chances_but_must_keep_its_scores_and_their_order():
    sound = [9, 4, 3, 2, 1, -9]

    def gap(scores):
        return quality_gap(
            Relevance(relevance=[sound], own={"a": sound}), Relevance(relevance=[scores], own={"a": scores})
        )

    assert gap([1 / (1 + math.exp(-score)) for score in sound]).verdict == "pass"
    assert gap([9, 4.1, 3, 2, 1, -9]).verdict == "pass"
    assert gap([9, 4.5, 3, 2, 1, -9]).verdict == "fail"
    assert "same order is 86.7%" in gap([9, 4, 1, 3, 2, -9]).reasons[1]
    assert gap([1, 1, 1, 1, 1, 1]).verdict == "fail"
    assert "1 of 1 questions find the wrong passage" in gap([4, 9, 3, 2, 1, -9]).reasons


def test_a_reranker_whose_chances_are_all_tiny_must_keep_their_order():
    def scored(own):
        return Relevance(relevance=[[1e-7, 1e-9]], own={"a": own, "b": own})

    sound = [1e-7, 1e-8, 1e-9, 1e-10]
    assert quality_gap(scored(sound), scored(sound)).verdict == "pass"
    assert quality_gap(scored(sound), scored(sound[::-1])).verdict != "pass"


@given(st.randoms(use_true_random=True), st.booleans())
def test_near_copies_of_a_document_may_swap_places(random, as_chances):
    """The noise is that of a real reranker in BF16, and then of one with 3-bit weights."""
    ours = [[8 if place == row else -11 for place in range(12)] for row in range(8)]
    own = [[random.gauss(6, 0.03) for _ in range(20)] for _ in range(16)]

    def scored(noise):
        searches = [[random.gauss(score, noise) for score in scores] for scores in ours + own]
        if as_chances:
            searches = [[1 / (1 + math.exp(-score)) for score in scores] for scores in searches]
        return Relevance(relevance=searches[:8], own={str(key): scores for key, scores in enumerate(searches[8:])})

    assert quality_gap(scored(0), scored(0.015)).verdict == "pass"
    assert quality_gap(scored(0), scored(0.3)).verdict == "fail"
