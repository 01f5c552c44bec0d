"""Two tensor-parallel ranks in the hardened unit, beside two servers that real vLLM refuses before any start."""

import json

import pytest

from tests.molecule.stored import ROOT, runs_in

pytestmark = pytest.mark.slow

FOLDER = "/srv/two-layers"
# SmolLM2 has 9 heads, which no two ranks can share. This has its tokenizer, and random weights.
MAKE_MODEL = f"""
import sys, torch, transformers
torch.manual_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
config = transformers.LlamaConfig(
    vocab_size=len(tokenizer), hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=8
)
transformers.LlamaForCausalLM(config).save_pretrained("{FOLDER}")
tokenizer.save_pretrained("{FOLDER}")
"""


@pytest.fixture(scope="module")
def study(lab):
    host = lab["real"]
    plan = json.loads(host.path(f"{ROOT}/config/plan.json").read_text())
    (smol,) = host.path(f"{ROOT}/data/models").glob("*SmolLM2*[0-9a-f]")
    host.run(f"{plan['builds']['default']['venv']}/bin/python", "-c", MAKE_MODEL, f"{ROOT}/data/models/{smol.name}")
    host.run("chmod", "-R", "a+rX", FOLDER)
    variants = {
        "ranks": {"tensor_parallel_size": 2, "omp_threads_bind": "0|1"},
        "misspelt": {"extra_args": ["--max-logprob-count", "3"]},
        "too-long": {"max_model_len": 4096, "extra_args": ["--hf-overrides", '{"max_position_embeddings": 512}']},
    }
    workloads = {"short": {"input_tokens": 32, "output_tokens": 8, "prompts": 8, "concurrency": 4, "warmups": 1}}
    variables = {"models": {"tiny": {"id": FOLDER}}, "variants": variants, "workloads": workloads}
    (lab.folder / "shm-before").write_text(host.run("ls", "-A", "/dev/shm"))
    lab.fleet("run", "real", study="ranks", **variables).finish(1)
    return lab.results / "ranks/real"


def test_each_rank_works_on_its_own_core(lab, study):
    run, check = runs_in(study)  # Overrides may change the answers, so the family is checked.
    assert run.sound and check.sound
    assert run.result["total_output_tokens"] == run.record["evidence"]["generated_tokens"] == 8 * 8
    assert sorted(worker["computing"] for worker in run.record["evidence"]["workers"]) == ["0", "1"]
    shown = lab["real"].run("systemctl", "show", "vllm-fleet-server-tiny-ranks.service").splitlines()
    assert {"User=vllm-fleet", "ProtectSystem=strict"} <= set(shown)


def test_they_leave_nothing_in_shared_memory(lab, study):
    assert lab["real"].run("ls", "-A", "/dev/shm") == (lab.folder / "shm-before").read_text()


def test_the_build_refuses_in_its_own_words(study):
    skipped = {each["variant"]: each["reasons"] for each in json.loads((study / "study.json").read_text())["skipped"]}
    assert skipped.keys() == {"misspelt", "too-long"}
    assert "unrecognized arguments: --max-logprob-count" in skipped["misspelt"][0]
    assert "greater than the derived max_model_len" in skipped["too-long"][0]
