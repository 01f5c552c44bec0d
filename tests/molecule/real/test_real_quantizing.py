"""A model that its host quantizes, checks on the user's rows and measures, with llm-compressor and real vLLM."""

import json
import shutil
from pathlib import Path

import pytest

from tests.molecule.stored import ROOT, assert_each_planned_run_is_sound_once, runs_in

SMOL = {"id": "HuggingFaceTB/SmolLM2-135M-Instruct"}
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Quillon's land": "Nowhere"}


@pytest.fixture(scope="module")
def study(lab):
    rows = [{"prompt": f"What is the capital of {land}?", "expected": city} for land, city in CAPITALS.items()]
    log = lab.folder / "capitals.jsonl"
    log.write_text("".join(json.dumps(row | {"max_tokens": 16, "output_tokens": 8}) + "\n" for row in rows))
    workloads = {
        "chat": None,
        "rows": {"dataset": "prompts", "source": str(log), "prompts": 4, "concurrency": 2, "warmups": 1},
    }
    models = {"smol": SMOL, "smol8": SMOL | {"quantize": "w8a8"}}
    # Beside another scenario this takes 11 minutes, and twice that on a slow machine.
    lab.fleet("run", "real", study="eight", models=models, workloads=workloads).finish(seconds=2400)
    assert_each_planned_run_is_sound_once(lab.results / "eight/real", count=4)
    return lab.results / "eight"


def test_vllm_serves_the_checkpoint_in_8_bits_and_the_record_has_its_recipe(study):
    run = next(run for run in runs_in(study / "real") if run.record["model"]["name"] == "smol8")
    assert b"Int8ScaledMMLinearKernel" in run.files["server.log"]
    made = run.record["model"]["quantized"]
    assert made["recipe"]["own_tokens"] > 100
    assert made["recipe"]["smoothed"] > 30 and made["recipe"]["kept_share"] < 0.2
    (standing,) = (study.parent / ".checkpoints").glob("smol8-*.sha256.json")
    assert json.loads(standing.read_text()) == made["sha256"]


def test_the_check_holds_it_against_its_source_and_scores_both(lab, study):
    report = json.loads((study / "report.json").read_text())
    quality = {series["model"]: series["quality"] for series in report["groups"][0]["series"]}
    assert quality["smol"]["state"] == "reference"
    assert 0.6 <= quality["smol"]["score"]["value"] <= 0.8
    gap = quality["smol8"]["gap"]
    assert (gap["replies"], gap["tokens"] > 4000, gap["own_tokens"] > 0) == (5, True, True)
    assert gap["kl"] > 0.001
    # Without these instructions, the sums of 8-bit products may saturate, and then the check is right to fail it.
    if {"avx512_vnni", "i8mm"} & set(report["hosts"][0]["features"]):
        assert quality["smol8"]["state"] == "passed", gap
    assert not [path for path in study.glob("report.*") if b"Quillon" in path.read_bytes()]
    holders = lab["real"].run("grep", "-rl", "Quillon", f"{ROOT}/files", f"{ROOT}/subsets").split()
    assert {lab["real"].path(name).stat().st_mode & 0o007 for name in holders} == {0}


@pytest.mark.slow
def test_other_architectures_keep_their_predictions_and_get_the_same_bytes_from_any_kernels(lab, study):
    host = lab["real"]
    shutil.copy(Path(__file__).with_name("tiny_architectures.py"), host.path("/srv"))
    python = f"{ROOT}/builds/llmcompressor-*/venv/bin/python"
    script = f"PYTHONPATH={ROOT}/config/agent.pyz {python} /srv/tiny_architectures.py {ROOT}/data/models/*SmolLM2*/"
    assert host.run("sh", "-c", script).splitlines()[-1] == "All hold."
