"""Each repeat sends other requests, which all servers get alike, and a replay sends its own file."""

import json

import pytest
from vllm_fleet.counting.estimate import estimate_hosts
from vllm_fleet.counting.replay_files import write_replays
from vllm_fleet.kinds import KINDS
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.results.load import load_results
from vllm_fleet.study.slo import parse_slo

from tests.standin.files import write_encoder
from tests.unit.request_log.logs import workload_of

TRACE = [{"prompt_tokens": 10 + n, "completion_tokens": 2} for n in range(40)]


def sent_by_repeat(host, workloads):
    host.run(repeats=3, workloads=workloads, variants={"a": {}, "b": {"max_num_seqs": 9}})
    sent = {"a": {}, "b": {}}
    for record in host.records():
        assert record["status"] == "valid"
        argv = record["client"]["argv"]
        sent[record["server"]["variant"]][record["repeat"]] = (
            argv[argv.index("--seed") + 1],
            record["requests"]["input_lens"],
        )
    assert sent["a"] == sent["b"]
    return [sent["a"][repeat] for repeat in (1, 2, 3)]


def test_the_first_repeat_has_the_workloads_seed_and_the_others_their_own(simulated_host):
    workload = {"input_tokens": "10-200", "output_tokens": 2, "prompts": 4, "concurrency": 2, "seed": 7, "warmups": 0}
    seeds, lengths = zip(*sent_by_repeat(simulated_host, {"w": workload}), strict=True)
    assert (seeds[0], len(set(seeds)), len(set(map(tuple, lengths)))) == ("7", 3, 3)


@pytest.mark.parametrize(("rows", "distinct"), [(40, 12), (5, 5)])
def test_repeats_get_other_rows_of_a_log_as_far_as_it_has_them(simulated_host, rows, distinct):
    sent = sent_by_repeat(simulated_host, workload_of(simulated_host.folder, TRACE[:rows]))
    assert len({length for _, lengths in sent for length in lengths}) == distinct


@pytest.mark.parametrize("kind", ["serve", "embed", pytest.param("rerank", marks=pytest.mark.slow)])
def test_a_replay_is_a_valid_run_of_its_files_requests_and_confirms(simulated_host, controller, kind):
    workload = {"kind": kind, "input_tokens": 40, "prompts": 8, "concurrency": 2, "warmups": 0}
    if kind == "serve":
        workload |= {"output_tokens": 3, "shared_prefix_tokens": 130}
    else:
        workload["batch_size"] = 3
        write_encoder(simulated_host.folder / "encoder", is_reranker=kind == "rerank")
        simulated_host.variables["fleet_models"] = {"tiny": {"id": str(simulated_host.folder / "encoder")}}
    remote = controller.remote(workloads={"w": workload})
    controller.run(remote)
    runs = load_results([remote.study_folder]).runs
    slo = parse_slo("e2el:p50<9s")
    estimate = estimate_hosts(runs, [], slo, target_rate=2)
    files = write_replays(estimate, 1, KINDS[kind].task, simulated_host.folder / "replays", shares=2, least_seconds=5)
    workload["replays"] = [json.loads(file.model_dump_json()) for file in files]
    controller.run(controller.remote(workloads={"w": workload}))

    replays = [run for run in load_results([remote.study_folder]).runs if run.replay]
    assert [(run.status, run.fingerprint) for run in replays] == [("valid", runs[0].fingerprint)] * 2
    for run in replays:
        assert run.per_request("total_input_tokens") == pytest.approx(
            runs[0].per_request("total_input_tokens"), rel=0.1
        )
    assert estimate_hosts(runs, replays, slo, target_rate=2).enough == 1


@pytest.mark.parametrize("new_tokens", [0, 5])
def test_the_report_counts_the_latest_log_also_if_it_gave_the_same_sample(simulated_host, controller, new_tokens):
    for gap, more in ((2.5, 0), (0.5, new_tokens), (2.5, 0)):
        rows = [{"timestamp": n * gap, "prompt_tokens": 10 + more, "completion_tokens": 2} for n in range(40)]
        remote = controller.remote(workloads=workload_of(simulated_host.folder, rows))
        controller.run(remote)
        write_report([remote.study_folder], remote.study_folder, Options(slo=parse_slo("ttft:p95<9s")))
        report = json.loads((remote.study_folder / "report.json").read_text())
        (fleet,) = filter(None, (group["capacity"][0]["fleet"] for group in report["groups"]))
        assert (fleet["peak_rate"], "about 1 host" in report["summary"]) == (pytest.approx(1 / gap, rel=0.05), True)
