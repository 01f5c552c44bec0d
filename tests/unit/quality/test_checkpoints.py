"""Planning and sharing the checkpoints of `quantize`. The `real` scenario tests the quantizer itself."""

import json
import sys
from pathlib import Path

import pytest
from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.cleanup.prune import prune_host
from vllm_fleet.control.preflight.time_and_cost import assess_with_budget
from vllm_fleet.control.progress_text import skipped_lines
from vllm_fleet.quantizer.blocks import block_of

from tests.standin.files import write_encoder
from tests.unit.local_host import LocalHost
from tests.unit.provisioning import provision

# It calibrates differently on each host, and makes a checkpoint whose hash follows the calibration alone.
QUANTIZER = """#!{python}
import hashlib, json, pathlib, shutil, sys
from vllm_fleet.contract.checkpoints import W8A8_CONFIG
job = json.load(sys.stdin)
folder, calibration = pathlib.Path(job["order"]["path"]), job["calibration"]
with open("{log}", "a") as log:
    print("write" if calibration else f"calibrate {{len(job['conversations'])}}", file=log)
if pathlib.Path("{log}.fail").exists() and calibration:
    sys.exit("No space left on device")
shutil.copytree(job["order"]["source"], folder, dirs_exist_ok=True)
recipe = dict(scheme="w8a8", tool=str(folder), tokens=1, own_tokens=0, smoothed=0, kept=[], kept_share=0.0, kl=0.0)
text = json.dumps(calibration or dict(recipe=recipe, blocks=[], smoothings=[]), sort_keys=True)
(folder / ".fleet-calibration.json").write_text(text)
if calibration:
    marker = dict(recipe=calibration["recipe"], sha256=hashlib.sha256(text.encode()).hexdigest())
    marker.update(quantization_config=W8A8_CONFIG, weights_bytes=(folder / "model.safetensors").stat().st_size)
    (folder / ".fleet-model.json").write_text(json.dumps(marker))
"""
X86 = {"architecture": "x86_64", "cpu_name": "AMD EPYC", "cpu_flags": ["avx2", "avx512f", "avx512_vnni", "avx512_bf16"]}
X86 |= {"disk_free_bytes": 2**40, "glibc": "2.39"}
EXPERTS = {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_experts": 4,
    "num_experts_per_tok": 2,
}


def with_both(host):
    model = {"id": str(host.folder / "model")}
    host.variables["fleet_models"] = {"tiny": model, "tiny8": model | {"quantize": "w8a8"}}
    return host


def with_quantizer(host):
    """Gives the host a stand-in for the quantizer's venv, and returns the file in which that notes its work."""
    host.provision(only_models="tiny")
    quantizer = host.assess()["missing"]["quantizer"]
    python = Path(quantizer["venv"], "bin/python")
    python.parent.mkdir(parents=True)
    python.write_text(QUANTIZER.format(python=sys.executable, log=host.folder / "work"))
    python.chmod(0o755)
    Path(quantizer["folder"], "build.json").write_text('{"packages": {}}')
    return host.folder / "work"


def change_config(host, **keys):
    path = host.folder / "model/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def made_on(host):
    answer = provision(host.remote(), without=["questions"])
    return answer["assessment"]["plan"]["models"].get("tiny8", {}).get("quantized"), answer["problems"]


@pytest.fixture
def hosts(tmp_path, no_version_manager):
    """Two hosts of one controller."""
    both = [with_both(LocalHost(tmp_path / name)) for name in ("first", "second")]
    both[1].variables["fleet_results_dir"] = both[0].variables["fleet_results_dir"]
    return both


def test_it_joins_its_sources_family_and_is_sized_and_timed_before_it_exists(local_host):
    with (local_host.folder / "model/model.safetensors").open("ab") as weights:
        weights.truncate(10**6)  # As large as its config implies.
    assessment = with_both(local_host).assess(X86, assess=assess_with_budget)
    model = assessment["plan"]["models"]["tiny8"]
    assert (model["family"], model["precision"], model["quantized"]) == ("tiny", "w8a8", None)
    assert assessment["plan"]["servers"]["tiny8"]["argv"][2] == model["path"] != model["source"]
    assert (assessment["skipped"], assessment["warnings"]) == ([], [])
    assert assessment["missing"]["disk_bytes"] > 2 * 2**30
    assert "min to quantize tiny8" in " ".join(assessment["budget"]["estimate_notes"])


def test_its_ceiling_is_measured_in_integers_where_torch_can(local_host):
    def dtypes(facts):
        shapes = with_both(local_host).assess(facts, dtype="float32")["plan"]["shapes"]
        return [shapes[name]["asked"]["dtypes"] for name in ("tiny", "tiny8")]

    assert dtypes(X86) == [["float32"], ["float32", "int8"]]
    assert dtypes(X86 | {"cpu_flags": ["avx2", "avx_vnni"]}) == [["float32"], ["float32"]]


@pytest.mark.parametrize(
    ("config", "facts", "words"),
    [
        ({}, {"architecture": "aarch64", "cpu_flags": ["asimd"]}, "needs the i8mm instructions"),
        (EXPERTS, X86 | {"cpu_name": "Xeon", "cpu_flags": ["avx2", "avx512f", "avx512_vnni"]}, "need AMX"),
        ({"quantization_config": {"quant_method": "fp8"}}, X86, "it is fp8 already"),
        ({"vision_config": {"hidden_size": 8}}, X86, "also reads images"),
        ({"model_type": "novel", "architectures": []}, X86, "do not know the layers of a novel model"),
        ({}, X86 | {"memory_available_bytes": 2**29}, "Quantizing it takes 1.5 GiB of memory, and 0.5 GiB are free"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(local_host, config, facts, words):
    change_config(with_both(local_host), **config)
    assessment = local_host.assess(facts, only_models="tiny8")
    assert words in " ".join(skipped_lines(assessment["skipped"]))
    assert (assessment["missing"]["checkpoints"], assessment["missing"]["quantizer"]) == ([], None)


def test_an_embedding_model_and_a_server_behind_a_url_cannot_be_quantized(local_host):
    models = {"e": {"id": str(write_encoder(local_host.folder / "e")), "quantize": "w8a8"}}
    skipped = local_host.assess(X86, models=models, workloads={"w": {"kind": "embed", "concurrency": 1}})["skipped"]
    assert "only text generators" in skipped[0]["reasons"][0]
    with pytest.raises(FleetError, match="Remove `quantize`"):
        local_host.study(models=models, url="http://127.0.0.1:1")


def test_an_adapter_is_to_be_merged_first(local_host):
    (local_host.folder / "model/config.json").rename(local_host.folder / "model/adapter_config.json")
    assert "merged into its base model" in " ".join(skipped_lines(with_both(local_host).assess()["skipped"]))


def test_plan_names_the_likely_gains_that_the_study_does_not_try(local_host):
    def gains(facts, **changes):
        assessment = local_host.assess(facts, assess=assess_with_budget, kv_cache_gib=1, max_model_len=2048, **changes)
        assert assessment["problems"] == []
        return " ".join(assessment["likely_gains"])

    assert gains(X86) == ""
    with (local_host.folder / "model/model.safetensors").open("ab") as weights:
        weights.truncate(10**9)
    installed = {"builds": {"default": {"source": "community"}}}
    assert "quantize: w8a8" in gains(X86, **installed) and "extras: [zen]" in gains(X86, **installed)
    assert gains(X86 | {"cpu_flags": ["avx2"]}, **installed) == ""
    with_both(local_host)
    assert gains(X86, builds={"default": {"source": "community", "extras": ["zen"]}}) == ""


def test_one_host_calibrates_on_the_users_requests_and_all_have_the_same_bytes(hosts):
    first = hosts[0]
    log = first.folder / "log.txt"
    log.write_text("".join(f"w{number} w1\n" for number in range(8)))
    first.variables["fleet_workloads"] = {
        "w": {"dataset": "prompts", "source": str(log), "prompts": 4, "concurrency": 1}
    }
    work = [with_quantizer(host) for host in hosts]
    made = [made_on(host) for host in hosts]
    assert made[0] == made[1] and made[0][0]["sha256"]
    assert [path.read_text() for path in work] == ["calibrate 8\nwrite\n", "write\n"]

    log.write_text("".join(f"w{number} w2\n" for number in range(8)))
    assert made_on(first) == made[0]
    assert work[0].read_text().count("write") == 1


def test_a_host_with_other_bytes_is_refused(hosts):
    second = hosts[1]
    shared = second.variables["fleet_results_dir"]
    second.variables["fleet_results_dir"] = str(second.folder / "results")
    for host in hosts:
        with_quantizer(host)
        made_on(host)
    second.variables["fleet_results_dir"] = shared
    made, (problem,) = made_on(second)
    assert made is None and "give the model another name" in problem


def test_a_failure_costs_only_its_own_runs_and_the_next_try_resumes(simulated_host):
    host = with_both(simulated_host)
    work = with_quantizer(host)
    work.with_suffix(".fail").touch()
    assert host.provision() == ["fleet_models.tiny8: quantizing tiny8 failed: No space left on device"]
    host.agent("launch")
    host.wait()
    assert {record["model"]["name"] for record in host.records()} == {"tiny"}
    work.with_suffix(".fail").unlink()
    assert host.run()["state"] == "done"
    assert work.read_text() == "calibrate 0\nwrite\nwrite\n"
    made = [record["model"]["quantized"] for record in host.records() if record["model"]["name"] == "tiny8"]
    assert [(each["recipe"]["scheme"], len(each["sha256"])) for each in made] == [("w8a8", 64)] * 2


def test_prune_keeps_a_checkpoint_while_it_is_needed_and_removes_the_quantizer(hosts):
    host = hosts[0]
    with_quantizer(host)
    made_on(host)

    def pruned():
        return sorted(Path(each["path"]).name.partition("-")[0] for each in prune_host(host.remote())["unneeded"])

    assert pruned() == ["llmcompressor"]
    host.provision(only_models="tiny")
    assert pruned() == ["tiny8"]


@pytest.mark.parametrize(
    "module",
    [
        *("lm_head", "model.embed_tokens", "model.layers.0.mlp.gate", "model.layers.0.mlp.shared_expert_gate"),
        *("model.layers.0.block_sparse_moe.router.layer", "model.layers.0.linear_attn.out_proj"),
        "model.vision_tower.encoder.layers.0.self_attn.q_proj",
    ],
)
def test_routers_embeddings_and_the_head_are_no_blocks(module):
    assert block_of(module) is None
