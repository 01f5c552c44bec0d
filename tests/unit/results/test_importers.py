import json
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.results.json_documents import MAX_FILE_MIB
from vllm_fleet.results.load import load_results
from vllm_fleet.results.run_rows import run_row

from tests.fixtures.results import save, serve_result


def only_run(path):
    (run,) = load_results([path]).runs
    return run


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends_do_not_matter(tmp_path, encoding):
    document = serve_result(detailed=True, model_id="acme/modèle")
    clean = only_run(save(tmp_path / "r.json", document))
    clean.path.write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    saved = only_run(clean.path)
    assert (run_row(saved), vars(saved.requests)) == (run_row(clean), vars(clean.requests))


def test_appended_results_survive_a_line_that_was_cut_short(tmp_path):
    lines = [json.dumps(serve_result(speed, detailed=True)) for speed in (10.0, 20.0, 30.0)]
    (tmp_path / "r.json").write_text("\n".join([lines[0], lines[1][:900], lines[2]]))
    results = load_results([tmp_path])
    assert [(run.entry, run.metrics["output_throughput"]) for run in results.runs] == [(1, 10), (3, 30)]
    assert results.unread[0].cause.startswith("entry 2: it is not valid JSON")


def test_results_joined_with_no_line_break_do_not_mix(tmp_path):
    (tmp_path / "r.json").write_text("".join(json.dumps(serve_result(speed, detailed=True)) for speed in (10.0, 20.0)))
    figures = [
        (run.metrics["output_throughput"], run.metrics["median_ttft_ms"]) for run in load_results([tmp_path]).runs
    ]
    assert figures == [(10, 5000), (20, 2500)]


def test_old_keys_get_todays_names_and_unknown_stays_null(tmp_path):
    document = serve_result(detailed=True, mean_latency_ms=900.0, **{"request_goodput:": 2.0})
    for key in ("failed", "latencies", "max_concurrency"):
        del document[key]
    run = only_run(save(tmp_path / "r.json", document))
    row = run_row(run)
    assert (row["mean_e2el_ms"], row["request_goodput"], row["failed"], row["concurrency"]) == (900, 2, None, None)
    assert (run.status, str(run.load)) == ("valid", "burst 16")
    assert run.requests.latencies[0] == pytest.approx(0.5 + 63 * 0.04)


def test_a_file_of_zeros_is_invalid_and_has_no_latency(tmp_path):
    document = serve_result(completed=0, output_throughput=0.0, median_ttft_ms=0.0)
    del document["failed"]
    row = run_row(only_run(save(tmp_path / "r.json", document)))
    assert (row["status"], row["median_ttft_ms"]) == ("invalid", None)


def test_a_warm_up_is_excluded_only_beside_real_results(tmp_path):
    for name in ("a/warmup_c4", "a/result_c4", "a/no_warmup_c4", "b/warmup_c4"):
        save(tmp_path / f"{name}.json", serve_result())
    invalid = [run.path for run in load_results([tmp_path]).runs if run.status == "invalid"]
    assert invalid == [tmp_path / "a/warmup_c4.json"]


def test_folders_name_hosts(tmp_path):
    for folder in ("graviton/bench_out", "c7g/rep1", "c7g/rep2", "old/xeon", "new/xeon"):
        save(tmp_path / folder / "r.json", serve_result())
    hosts = [run.host.name for run in load_results([tmp_path]).runs]
    assert hosts == ["c7g", "c7g", "graviton", "new/xeon", "old/xeon"]


def test_a_sweeps_summary_counts_only_without_its_runs(tmp_path):
    runs = [serve_result(run_number=number) for number in range(2)]
    summary = save(tmp_path / "BENCH--x=1/summary.json", runs)
    assert len(load_results([tmp_path]).runs) == 2
    files = [save(summary.with_name(f"run={number}.json"), run) for number, run in enumerate(runs)]
    for paths in ([tmp_path], [summary, *files]):
        assert [run.path for run in load_results(paths).runs] == files


def test_the_ci_suites_commands_and_environment_are_attached(tmp_path):
    stem = "serving_llama_tp2_qps_inf_concurrency_4"
    save(tmp_path / f"{stem}.json", serve_result())
    server = "HF_TOKEN=hf_abc VLLM_CPU_KVCACHE_SPACE=40 vllm serve m --dtype bfloat16 --load-format dummy --api-key xyz"
    save(tmp_path / f"{stem}.commands", {"server_command": server, "client_command": "vllm --dataset-name sharegpt"})
    save(tmp_path / "serving_dry.commands", {})
    save(tmp_path / "benchmark_results.json", [{"Test name": stem, "Tput (req/s)": 1}])
    (tmp_path / "vllm_env.txt").write_text("Socket(s): 2\nCore(s) per socket:  16\nvLLM Version   : 0.31.0\n")
    results = load_results([tmp_path])
    (run,) = results.runs
    assert (run.dtype, run.build, run.host.physical_cores, run.workload.name) == ("bfloat16", "0.31.0", 32, "sharegpt")
    assert (run.status, run.facts["VLLM_CPU_KVCACHE_SPACE"]) == ("suspect", "40")
    assert not any(secret in repr(run) for secret in ("hf_abc", "xyz"))
    assert [each.path.name for each in results.unread] == ["benchmark_results.json", "serving_dry.commands"]


def test_the_ci_suites_summary_is_read_alone_with_a_doubt(tmp_path):
    serving = {"Test name": "serving_a", "# of req.": 8, "# of max concurrency.": 4, "Output Tput (tok/s)": 50}
    rows = [
        serving | {"Median": 12.0, "Median TTFT (ms)": 300, "P99": float("nan"), "Tput (tok/s)": float("nan")},
        {"Test name": "latency_a", "Mean latency (ms)": 2500},
    ]
    served, offline = load_results([save(tmp_path / "benchmark_results.json", rows)]).runs
    assert (served.status, served.metrics["median_tpot_ms"], served.load.concurrency) == ("suspect", 12, 4)
    assert (offline.kind.name, offline.metrics) == ("latency", {"avg_latency": 2.5})


def guidellm(version=2, errored=0, output_rate=100.0):
    def summary(mean, total=0):
        return {"successful": {"mean": mean, "median": mean, "total_sum": total, "percentiles": {"p95": mean * 2}}}

    metrics = {
        "request_totals": {"successful": 20, "errored": errored, "incomplete": 3},
        "requests_per_second": summary(2),
        "output_tokens_per_second": summary(output_rate) | {"total": {"mean": output_rate}},
        "prompt_token_count": summary(100, 2000),
        "output_token_count": summary(50, 1000),
        "request_latency": summary(1.5),
        "inter_token_latency_ms": summary(20),
        "time_per_output_token_ms": summary(30),
    }
    config = {"strategy": {"type_": "concurrent", "streams": 8}, "backend": {"model": "acme/tiny"}}
    return {"metadata": {"version": version}, "benchmarks": [{"config": config, "metrics": metrics, "duration": 10}]}


@pytest.mark.parametrize(("suffix", "dump"), [("json", json.dumps), ("yaml", yaml.safe_dump)])
def test_guidellm_gets_vllms_meanings(tmp_path, suffix, dump):
    (tmp_path / f"benchmarks.{suffix}").write_text(dump(guidellm()))
    row = run_row(only_run(tmp_path))
    assert (row["status"], row["model"], row["concurrency"], row["output_throughput"]) == ("valid", "acme/tiny", 8, 100)
    assert (row["median_tpot_ms"], row["p95_e2el_ms"], row["mean_itl_ms"], row["incomplete"]) == (20, 3000, None, 3)


def test_guidellm_faults(tmp_path):
    save(tmp_path / "errored.json", guidellm(errored=1))
    save(tmp_path / "future.json", guidellm(version=3))
    save(tmp_path / "per-request-rate.json", guidellm(output_rate=12.5))
    results = load_results([tmp_path])
    assert [(run.status, run.metrics["output_throughput"]) for run in results.runs] == [
        ("invalid", 100),
        ("suspect", 100),
    ]
    assert "schema version 3" in results.unread[0].cause


def test_each_bad_file_is_listed_and_the_rest_is_read(tmp_path):
    save(tmp_path / "good.json", serve_result())
    bad = {"binary": b"\xff\xfe\xfd\x00\x80", "deep": b"[" * 100_000, "other": b'{"a": 1}', "number": b"5"}
    for name, content in bad.items():
        (tmp_path / f"{name}.json").write_bytes(content)
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_FILE_MIB * 2**20 + 1)
    (tmp_path / "dangling.json").symlink_to("nowhere")
    results = load_results([tmp_path])
    causes = {each.path.stem: each.cause for each in results.unread if not each.harmless}
    assert len(results.runs) == 1
    assert causes.keys() == {*bad, "huge", "dangling"}
    assert f"limit of {MAX_FILE_MIB} MiB" in causes["huge"]


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from([*serve_result(detailed=True), "benchmarks", "Test name"]), ANY_JSON))
def test_any_value_under_any_key_gives_a_run_or_a_cause(changes):
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder, "good.json"), serve_result())
        save(Path(folder, "odd.json"), serve_result(prompts=2, tokens_out=3, detailed=True) | changes)
        results = load_results([Path(folder)])
    assert len(results.runs) + len(results.unread) == 2
    json.dumps([run_row(run) for run in results.runs], allow_nan=False)


def test_every_public_file_is_read_or_listed(shared_data):
    folder = shared_data / "results"
    results = load_results([folder])
    assert {each.path for each in (*results.runs, *results.unread)} == {p for p in folder.rglob("*") if p.is_file()}
    assert all(each.harmless for each in results.unread)
    assert {run.path.stem for run in results.runs if run.status == "invalid"} == {
        "3-of-6-failed",
        "999-of-2500-no-failed-key",
        "all-failed-zeros",
        "cpu-kvcache-offload-50qps",
        "partial-with-failed-key",
        "server-down",
        "warmup_c16",
    }
    assert sum("vllm-bench-sweep" in run.source for run in results.runs) == 9
    assert sum("llm-d" in run.source for run in results.runs) == 9
    for run in results.runs:
        if run.tool == "vllm bench serve" and run.entry is None and run.status == "valid":
            raw = json.loads(run.path.read_text())
            assert all(run.metrics[key] == raw[key] for key in ("output_throughput", "median_ttft_ms", "p99_tpot_ms"))
