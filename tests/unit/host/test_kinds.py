"""The quality check, offline batches and random weights, from the agent through to the report."""

import json

import pytest
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.results.quality.generation import Reply
from vllm_fleet.study.slo import parse_slo


def report_of(host, **question):
    out = host.folder / "report"
    write_report([host.paths.studies / "default/runs"], out, Options(**question))
    return json.loads((out / "report.json").read_text()), (out / "report.md").read_text()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (" \n", "empty"),
        ("Blue, because " + "the sky " * 9 + "the sk", "looping"),
        ("!" * 64, "looping"),
        ("好的" * 32, "looping"),
        ("It is very, very, very, very blue.", None),
        ("Names\n--------", None),
    ],
)
def test_empty_and_looping_replies_are_flagged(text, fault):
    assert Reply(question="", text=text).fault == fault


def test_offline_batches_get_a_table_of_their_own(simulated_host):
    lengths = {"input_tokens": 16, "output_tokens": 40, "burst": 8}
    workloads = {"batch": {"kind": "throughput", **lengths}, "burst": {"warmups": 0, **lengths}}
    variants = {"a": {"extra_env": {"STANDIN_TOKEN_MS": 500}}, "dead": {"extra_env": {"STANDIN_CRASH": "Killed"}}}
    assert simulated_host.run(workloads=workloads, variants=variants, attempts=1)["sound"] == 2
    batch, dead = simulated_host.records()[:2]
    assert (batch["server"]["argv"][1:3], dead["status"]) == (["bench", "throughput"], "invalid")
    assert (batch["status"], bool(batch["evidence"]["workers"])) == ("valid", True)

    report, text = report_of(simulated_host, slo=parse_slo("ttft:p95<9s"))
    online, offline = report["groups"]
    result = json.loads((simulated_host.paths.studies / "default/runs" / batch["id"] / "result.json").read_text())
    assert (offline["title"], online["title"]) == ("tiny, batch, offline batch", "tiny, burst, burst")
    assert offline["series"][0]["points"][0]["output_throughput"] == pytest.approx(8 * 40 / result["elapsed_time"])
    assert (offline["capacity"], "Total tok/s" in text) == ([], True)


def test_a_run_on_random_weights_is_suspect(simulated_host):
    simulated_host.run(extra_args=["--load-format", "dummy"])
    (record,) = simulated_host.records()
    assert (record["status"], "The weights were random" in record["reasons"][-1]) == ("suspect", True)
