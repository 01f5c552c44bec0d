"""A run's shares of the ceiling, on made-up runs whose right answers are plain."""

import pytest
from vllm_fleet.contract.invalid_run_reasons import describe
from vllm_fleet.host.evidence.hardware_utilization import add_shares, beyond_ceiling
from vllm_fleet.host.in_build.bandwidth_and_flops import cache_bytes
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ExpectedWork

# A step reads 1 GB in 100 ms, and a token's 2 GFLOP take 20 ms.
TOKEN = {"dense_bytes": 10**9, "expert_bytes": 0, "expert_share": 0, "state_bytes": 0, "flops": 2 * 10**9}
TOKEN |= {"output_flops": 0, "attention": [], "layers": 1, "hidden_size": 1, "is_quantized": False}
RATES = {"read_gb_s": 10, "matrix_gflop_s": 100, "matrix_dtype": "bfloat16", "cache_bytes": 0, "disturbed": False}


def record_of(concurrency=1, kind="serve", shape="concurrency", hits=0, rates=None, token=None, **server):
    defaults = {"token": TOKEN | (token or {}), "copies": 1, "most_batch": 128, "draft_tokens": 0}
    server = defaults | {"steps_a_chunk": 1} | server
    return {
        "workload": {"kind": kind, "input_tokens": 100, "output_tokens": 11},
        "load": {"shape": shape, "value": concurrency, "prompts": 2 * concurrency},
        "evidence": {"prefix_cache_hits": hits},
        "ceiling": {"server": server, "rates": RATES | (rates or {}), "why_unknown": None},
    }


def result_of(concurrency=1, first=4.0, step=0.2):
    """Two waves of requests, each of 100 tokens in and 11 out."""
    wave = first + 10 * step
    count = 2 * concurrency
    return {
        "completed": count,
        "duration": 2 * wave,
        "total_input_tokens": 100 * count,
        "total_output_tokens": 11 * count,
        "start_times": [7 + wave * (index // concurrency) for index in range(count)],
        "ttfts": [first] * count,
        "itls": [[step] * 10] * count,
        "median_itl_ms": step * 1000,
        "median_tpot_ms": step * 1000,
    }


def shares(record, result):
    figures = KINDS[record["workload"]["kind"]].read(result, ExpectedWork.of_record(record)).figures
    add_shares(record, result, figures)
    found = record["ceiling"]
    return {
        key: (found[key]["share"], found[key]["binds"]) for key in ("decoding", "prompts", "overall") if key in found
    }


def doubts(record, result):
    return list(beyond_ceiling(record, KINDS["serve"].read(result, ExpectedWork()).figures))


def test_one_request_waits_for_memory_and_its_prompt_for_arithmetic():
    assert shares(record_of(), result_of()) == {"decoding": (0.5, "memory"), "prompts": (0.5, "matrix")}


def test_a_large_batch_waits_for_arithmetic():
    found = shares(record_of(20), result_of(20, first=160, step=0.5))
    assert found == {"decoding": (0.8, "matrix"), "prompts": (0.25, "matrix")}


def test_each_busy_copy_reads_its_own_weights():
    assert shares(record_of(2, copies=2), result_of(2, step=0.4))["decoding"] == (0.5, "memory")
    assert shares(record_of(1, copies=2), result_of(1, step=0.4))["decoding"] == (0.25, "memory")


def test_a_chunk_of_several_steps_is_not_taken_for_one():
    assert shares(record_of(steps_a_chunk=5), result_of(step=1))["decoding"] == (0.5, "memory")


def test_a_rough_ceiling_must_be_far_more_exceeded():
    assert doubts(record_of(), result_of(step=0.05))
    assert not doubts(record_of(rates={"disturbed": True}), result_of(step=0.05))


def test_tokens_from_the_prefix_cache_are_no_work():
    assert shares(record_of(hits=100), result_of())["prompts"] == (0.25, "matrix")


def test_time_in_a_queue_is_not_taken_for_a_prompts():
    assert "prompts" not in shares(record_of(4, most_batch=2), result_of(4))


def test_an_embedding_run_is_all_prompts_unless_it_idles_between_arrivals():
    result = {"completed": 2, "duration": 10, "total_input_tokens": 200}
    assert shares(record_of(kind="embed"), result) == {"prompts": (0.4, "matrix")}
    assert shares(record_of(kind="embed", shape="rate"), result) == {}


def test_an_offline_batch_has_one_share():
    result = {"elapsed_time": 10, "num_requests": 2, "total_num_tokens": 222}
    result |= {"requests_per_second": 0.2, "tokens_per_second": 22.2}
    assert shares(record_of(kind="throughput", shape="burst"), result) == {"overall": (0.5, "matrix")}


def test_a_run_at_the_ceiling_is_not_suspect_and_one_far_above_it_is():
    assert doubts(record_of(), result_of(first=2, step=0.1)) == []
    assert "4.0 times as fast" in describe(doubts(record_of(), result_of(step=0.025))[0])
    assert doubts(record_of(rates={"read_gb_s": 1000}), result_of(first=0.1, step=0.02))


@pytest.mark.parametrize("explanation", [{"draft_tokens": 3}, {"rates": {"cache_bytes": 8 * 10**8}}])
def test_speculation_and_the_cpus_caches_explain_fast_decoding(explanation):
    assert doubts(record_of(**explanation), result_of(step=0.025)) == []


@pytest.mark.parametrize("explanation", [{"hits": 190}, {"token": {"is_quantized": True}}])
def test_the_prefix_cache_and_integer_kernels_explain_fast_prompts(explanation):
    assert doubts(record_of(rates={"read_gb_s": 1000}, **explanation), result_of(first=0.1, step=0.02)) == []


def test_integer_kernels_explain_nothing_if_the_ceiling_is_theirs():
    record = record_of(rates={"read_gb_s": 1000, "matrix_dtype": "int8"}, token={"is_quantized": True})
    assert doubts(record, result_of(first=0.1, step=0.02))


def test_a_cache_that_cores_share_counts_once(tmp_path):
    for cpu in (0, 1):
        for index, size, sharers in ((2, "1024K", str(cpu)), (3, "32768K", "0-1")):
            folder = tmp_path / f"cpu{cpu}/cache/index{index}"
            folder.mkdir(parents=True)
            (folder / "size").write_text(f"{size}\n")
            (folder / "shared_cpu_list").write_text(f"{sharers}\n")
    assert cache_bytes([0, 1], tmp_path) == 34 * 2**20
