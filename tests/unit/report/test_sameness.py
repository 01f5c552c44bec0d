"""Names are labels. What is ranked or judged as the same goes by the model's id, its revision and the settings."""

import json

import pytest
from typer.testing import CliRunner
from vllm_fleet.cli.app import app

from tests.fixtures.results import save_run, save_series

LARGE = {"id": "Qwen/Qwen3-8B", "revision": "a" * 40}
SMALL = {"id": "Qwen/Qwen3-1.7B", "revision": "b" * 40}
LATER = "2026-02-01T00:00:00Z"


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr("vllm_fleet.report.charts.selection.draw_charts", lambda *_: ([], {}))


def save(study, speed, checkpoint, model="qwen", **labels):
    return save_series(study, speed, model=model, model_facts={"family": "qwen", **checkpoint}, **labels)


def report(study):
    done = CliRunner().invoke(app, ["report", str(study), "--out", str(study), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def compare(*sides):
    done = CliRunner().invoke(app, ["compare", *map(str, sides), "--json"], catch_exceptions=False)
    return done.exit_code, " ".join(json.loads(done.stdout)["reasons"])


def hosts_by_group(found):
    return sorted([series["host"] for series in group["series"]] for group in found["groups"])


@pytest.mark.parametrize(
    "other",
    [SMALL, LARGE | {"revision": "c" * 40}, {"id": "acme/Qwen3-1.7B-quantized.w8a8", "precision": "w8a8"}],
)
def test_two_models_of_one_name_are_not_ranked_as_one(tmp_path, other):
    save(tmp_path, 100, LARGE, host="a")
    save(tmp_path, 400, other, host="b")
    found = report(tmp_path)
    assert hosts_by_group(found) == [["a"], ["b"]]
    first_screen = (tmp_path / "report.md").read_text().split("\n## ")[0]
    assert "Not one model" in first_screen
    assert "Qwen/Qwen3-8B@aaaaaaaa on a" in first_screen


@pytest.mark.parametrize(
    ("other", "name"),
    [
        (LARGE, "qwen"),
        (LARGE | {"id": "mirror/Qwen3-8B"}, "qwen"),
        (LARGE | {"revision": None}, "qwen"),
        ({"id": "acme/Qwen3-8B-quantized.w8a8", "revision": "c" * 40, "precision": "w8a8"}, "qwen"),
        (SMALL, "another-name-in-the-family"),
    ],
)
def test_one_model_or_a_declared_family_is_still_ranked(tmp_path, other, name):
    save(tmp_path, 100, LARGE, host="a")
    save(tmp_path, 400, other, host="b", model=name)
    (group,) = report(tmp_path)["groups"]
    assert sorted(series["host"] for series in group["series"]) == ["a", "b"]
    assert group["fastest"]["server"].startswith("b")


@pytest.mark.parametrize(
    ("revision", "of_copy", "groups"),
    [
        ("local-" + "a" * 16, "local-" + "a" * 16, [["a", "b"]]),
        ("a" * 40, "a" * 40, [["a", "b"]]),
        ("local-" + "a" * 16, "local-" + "b" * 16, [["a"], ["b"]]),
        ("local-" + "a" * 16, f"local-{'1' * 12}-{'a' * 16}", [["a", "b"]]),
        (f"local-{'2' * 12}-{'a' * 16}", f"local-{'1' * 12}-{'a' * 16}", [["a"], ["b"]]),
        ("v1", "v1", [["a"], ["b"]]),
    ],
)
def test_a_copy_under_another_id_is_ranked_if_its_hash_is_equal(tmp_path, revision, of_copy, groups):
    save(tmp_path, 100, {"id": "/models/tiny-llama", "revision": revision}, host="a")
    save(tmp_path, 400, {"id": "/models/copy", "revision": of_copy}, host="b")
    assert hosts_by_group(report(tmp_path)) == groups


def test_a_run_that_hashed_only_a_sample_stays_with_its_repeats_and_not_with_a_later_fine_tune(tmp_path):
    sample = "a" * 16
    for repeat, revision in enumerate([f"local-{sample}", f"local-{'1' * 12}-{sample}"], 1):
        save_run(tmp_path, repeat=repeat, model="qwen", model_facts={"family": "qwen", **LARGE, "revision": revision})
    save(tmp_path, 100, LARGE | {"revision": f"local-{'2' * 12}-{sample}"}, variant="tuned", loads=[4], started=LATER)
    repeats = [[each["points"][0]["repeats"] for each in group["series"]] for group in report(tmp_path)["groups"]]
    assert sorted(repeats) == [[2], [3]]


def test_a_folders_hash_alone_does_not_pass_an_upgrade(tmp_path):
    revision = "local-" + "a" * 16
    before = save(tmp_path / "before", 100, {"id": "/models/base", "revision": revision}, build="0.30.0")
    after = save(tmp_path / "after", 100, {"id": "/models/tuned", "revision": revision}, build="0.31.0")
    code, reasons = compare(before, after)
    assert (code, "/models/tuned" in reasons) == (4, True)


def test_a_quantised_copy_stays_with_its_own_model(tmp_path):
    save(tmp_path, 100, LARGE, host="a")
    save(tmp_path, 400, SMALL, host="b", started=LATER)
    save(tmp_path, 150, {"id": "acme/Qwen3-8B-w8a8", "precision": "w8a8"}, host="c", model="int8", started=LATER)
    assert hosts_by_group(report(tmp_path)) == [["a", "c"], ["b"]]


def test_a_model_that_was_replaced_is_no_speed_up_and_does_not_lead(tmp_path):
    save(tmp_path, 400, SMALL, settings={"kv_cache_gib": 1})
    save(tmp_path, 100, LARGE, started=LATER)
    found = report(tmp_path)
    assert "serving Qwen/Qwen3-8B@aaaaaaaa" in found["summary"]
    assert [group["history"] for group in found["groups"]] == [[], []]


@pytest.mark.parametrize(
    ("checkpoint", "labels", "named"),
    [
        (SMALL, {}, "Qwen3-1.7B"),
        (SMALL, {"model": "renamed"}, "Qwen3-1.7B"),
        (LARGE | {"revision": "c" * 40}, {}, "@cccccccc"),
        ({"id": "acme/Qwen3-8B-w8a8", "precision": "w8a8"}, {}, "Qwen3-8B-w8a8"),
        (LARGE, {"settings": {"extra_args": ["--quantization", "fp8"]}}, "fp8"),
        (LARGE, {"settings": {"enforce_eager": True}}, "enforce_eager"),
    ],
)
def test_an_upgrade_does_not_pass_if_the_model_or_the_settings_changed_with_it(tmp_path, checkpoint, labels, named):
    before = save(tmp_path / "all/before", 100, LARGE, build="0.30.0")
    after = save(tmp_path / "all/after", 200, checkpoint, build="0.31.0", **labels)
    code, reasons = compare(before, after)
    assert (code, named in reasons) == (4, True)
    assert "pass" not in [each["verdict"] for each in report(tmp_path / "all")["upgrades"]]


def test_an_upgrade_passes_if_only_sizing_chose_otherwise_or_the_user_names_the_change(tmp_path):
    before = save(tmp_path / "before", 100, LARGE, build="0.30.0", settings={"enforce_eager": False})
    sized = save(tmp_path / "sized", 100, LARGE, settings={"kv_cache_gib": 5})
    eager = save(tmp_path / "eager", 100, LARGE, settings={"enforce_eager": True})
    assert compare(before, sized)[0] == 0
    assert compare(before, f"{eager}:enforce_eager=true")[0] == 0


@pytest.mark.parametrize("args", [["--quantization", "fp8"], ["-q=fp8"]])
def test_weights_that_a_flag_quantised_are_not_called_bf16(tmp_path, args):
    save(tmp_path, 100, LARGE)
    save(tmp_path, 200, LARGE, variant="small", settings={"extra_args": args})
    found = report(tmp_path)
    assert "weights quantised by fp8" in found["summary"]
    assert "bf16 weights" not in found["summary"]
    assert {run["quantization"] for run in found["runs"]} == {None, "fp8"}
    assert [each["axis"] for each in found["groups"][0]["comparisons"]] == ["precision"]
    assert "quality was not checked" in (tmp_path / "report.md").read_text()


def test_only_settings_that_nobody_changed_are_called_the_default(tmp_path):
    settings = {"enforce_eager": True, "omp_threads_bind": "3"}
    save(tmp_path / "own", 100, LARGE, settings=settings, server={"reasons": {"omp_threads_bind": "set by you"}})
    assert "your own settings (eager mode, bound to 1 CPU)" in report(tmp_path / "own")["summary"]
    assert f"| Qwen/Qwen3-8B | {'a' * 40} |" in (tmp_path / "own/report.md").read_text()
    save(tmp_path / "sized", 100, LARGE, settings={"enforce_eager": False, "prefix_caching": True})
    assert "the default settings" in report(tmp_path / "sized")["summary"]
    save(tmp_path / "url", 100, LARGE, server={"settings": None, "argv": None})
    assert "settings" not in report(tmp_path / "url")["summary"]
