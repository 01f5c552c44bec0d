import pytest
from vllm_fleet.compare.pairs import pairs_along_axes
from vllm_fleet.compare.ranking import rank_by_speed
from vllm_fleet.compare.series import group_runs
from vllm_fleet.results.load import load_results
from vllm_fleet.results.selection import Term

from tests.fixtures.results import save, save_run, save_series, serve_result


def groups(folder):
    return group_runs(load_results([folder]).runs)


def pairs(folder, *baseline):
    found = [pair for group in groups(folder) for pair in pairs_along_axes(group, baseline)]
    return [(pair.axis, pair.baseline.name, pair.candidate.name) for pair in found]


def test_hosts_pair_although_their_sized_settings_differ(tmp_path):
    save_run(tmp_path, host="host10", settings={"kv_cache_gib": 64})
    save_run(tmp_path, host="host2")
    assert pairs(tmp_path) == [("host", "host2", "host10")]
    assert pairs(tmp_path, Term(None, "host10")) == [("host", "host10", "host2")]
    assert pairs_along_axes(groups(tmp_path)[0])[0].changes == ["kv_cache_gib: 4 → 64"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"model": "a-w8a8", "precision": "w8a8"}, ("precision", "bf16", "w8a8")),
        ({"variant": "a", "settings": {"dtype": "float32"}}, ("precision", "default", "a")),
        ({"variant": "a", "settings": {"enforce_eager": True}}, ("variant", "default", "a")),
        ({"build": "0.9.0"}, ("build", "0.9.0", "0.31.0")),
    ],
)
def test_each_axis_and_its_default_baseline(tmp_path, other, expected):
    save_run(tmp_path)
    save_run(tmp_path, **other)
    assert pairs(tmp_path) == [expected]


@pytest.mark.parametrize("change", [{"workload": {"subset_sha256": "abc"}}, {"model_facts": {"family": "other"}}])
def test_other_prompts_or_another_family_are_never_paired(tmp_path, change):
    save_run(tmp_path)
    save_run(tmp_path, host="b", **change)
    assert len({group.title for group in groups(tmp_path)}) == 2
    assert pairs(tmp_path) == []


@pytest.mark.parametrize("change", [{"settings": {"kv_cache_gib": 8}}, {"host_facts": {"cpu": "Neoverse-V1"}}])
def test_a_change_under_the_same_names_is_not_pooled(tmp_path, change):
    save_run(tmp_path, 100)
    save_run(tmp_path, 200, repeat=2, started="2026-02-02T00:00:00Z", **change)
    (group,) = groups(tmp_path)
    speeds = {each.labels.superseded: each.points[group.loads[0]].mean("output_throughput") for each in group.series}
    assert speeds == {True: 100, False: 200}


def test_metadata_tells_settings_apart_but_not_repeats_or_loads(tmp_path):
    for index, (threads, load) in enumerate([(7, 1), (7, 1), (7, 4), (14, 1), (14, 4)]):
        metadata = {"threads": str(threads), "seed": str(index), "users": str(load), "label": f"run-{index}"}
        save(tmp_path / f"{index}.json", serve_result(concurrency=load, tokens_in=128 + index / 10, **metadata))
    (group,) = groups(tmp_path)
    repeats = {series.name: [point.repeats for point in series.points.values()] for series in group.series}
    assert repeats == {"threads=7": [2, 1], "threads=14": [1, 1]}


def test_the_arm_recipes_precisions_pair_but_unlike_work_is_not_ranked(tmp_path):
    save(tmp_path / "q_bf16_sharegpt_mc4.json", serve_result(100, model_id="Qwen/Q", tokens_out=500))
    save(tmp_path / "q_w8a8_sharegpt_mc4.json", serve_result(140, model_id="RH/Q-quantized.w8a8", tokens_out=400))
    assert pairs(tmp_path) == [("precision", "bf16", "w8a8")]
    ranking = rank_by_speed(groups(tmp_path)[0])
    assert (ranking.leader.series.name, ranking.others, [each.name for each in ranking.unlike]) == (
        "bf16",
        [],
        ["w8a8"],
    )


def test_ranking_is_at_an_equal_load_and_names_ties(tmp_path):
    save_series(tmp_path, 100, host="a", noise=0.02)
    save_series(tmp_path, 100, host="b", noise=0.02)
    save_series(tmp_path, 60, host="c", loads=(1, 4, 64))
    ranking = rank_by_speed(groups(tmp_path)[0])
    assert ranking.leader.point.load.value == 4
    assert {entry.series.name for entry in (ranking.leader, *ranking.tied)} == {"a", "b"}
