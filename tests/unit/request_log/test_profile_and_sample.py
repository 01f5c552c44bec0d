"""A log's profile is of all its rows, and its sample is like them."""

import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.prompts.rows import Row
from vllm_fleet.report.text.traffic import traffic_lines
from vllm_fleet.request_log import reader, sampling
from vllm_fleet.request_log.times import time_of

from tests.unit.request_log.logs import FORMAT, TOOL, logged, read, support_rows, user

NOON = 1_796_126_400  # 2026-12-01T12:00:00Z


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({"timestamp": "2026-12-01T12:00:00Z"}, NOON),
        ({"@timestamp": "2026-12-01T13:00:00.5+01:00"}, NOON + 0.5),
        ({"TIMESTAMP": "2026-12-01 12:00:00.2500000"}, NOON + 0.25),
        ({"startTime": "2026/12/01 12:00:00 UTC"}, NOON),
        ({"time": "01/Dec/2026:07:00:00 -0500"}, NOON),
        ({"date": "Tue, 01 Dec 2026 12:00:00 GMT"}, NOON),
        ({"created_at": NOON}, NOON),
        ({"ts": str(NOON * 10**3)}, NOON),
        ({"start_time": NOON * 10**9}, NOON),
        ({"response": {"created": NOON}}, NOON),
        ({"metadata": {"timestamp": NOON}}, NOON),
        ({"timestamp": 2.5}, 2.5),
        ({"timestamp_ms": 2500}, 2.5),
        ({"timestamp": 2500, "input_length": 9}, 2.5),
        ({"timestamp": 2.5, "input_length": 9, "chat_id": 1}, 2.5),
        ({"date": "2026-12-01", "time": "12:00:01"}, NOON + 1),
        ({"timestamp": 20261201120001}, NOON + 1),
        ({"time": 0.53}, None),
        ({"timestamp": "01/12/2026 12:00"}, None),
    ],
)
def test_times_are_read_in_their_usual_spellings(keys, seconds):
    assert time_of(Row(keys)) == seconds


@given(st.lists(st.integers(0, 400), min_size=2, max_size=60))
def test_a_peak_is_the_most_in_any_window_whatever_the_order(offsets):
    arrivals = read([{"prompt": "q", "timestamp": NOON + 0.5 + each} for each in offsets]).summary.profile["arrivals"]
    span = max(offsets) - min(offsets)
    if not span:
        assert arrivals is None
        return
    assert arrivals["mean_rate"] == len(offsets) / span
    expected = {}
    for window in (10, 60):
        if window <= span / 2:
            expected[window] = (
                max(sum(start <= each < start + window for each in offsets) for start in offsets) / window
            )
    assert {peak["window_seconds"]: peak["rate"] for peak in arrivals["peaks"]} == expected


def test_times_that_are_coarse_missing_or_ambiguous_give_no_false_rate():
    def summary(times):
        return read([{"prompt": "q", "timestamp": each} for each in times]).summary

    by_minute = summary([NOON + 60 * (number // 30) for number in range(300)]).profile["arrivals"]
    assert by_minute["peaks"] == [{"window_seconds": 60, "rate": 0.5}]
    assert summary([0, *range(NOON, NOON + 40)]).profile["arrivals"]["seconds"] == 39
    assert summary([None] * 10 + [NOON, NOON + 1]).profile["arrivals"] is None
    assert "have a time that is not ISO 8601" in next(iter(summary(["01/12/2026 12:00"]).rows["altered"]))
    from_a_spreadsheet = summary([46357.41, 46357.42])
    assert from_a_spreadsheet.profile["arrivals"] is None
    assert "spreadsheet" in next(iter(from_a_spreadsheet.rows["altered"]))


def test_the_profile_says_what_the_traffic_is_and_none_of_its_text():
    rows = [*support_rows(), {"status_code": 404, **logged([user("q")], model="tpyo")}]
    said = dict(traffic_lines(read(rows).summary.profile))
    assert said["Requests"] == (
        "16 over 15.0 minutes, which is 0.0178 a second. "
        "That rises to 0.1 in the busiest 10 seconds and 0.0167 in the busiest minute."
    )
    assert said["Shapes"] == "50% have tools, 25% ask for a schema or another format and 0% repeat an earlier request."
    assert said["Names"] == "Clients ask for support-bot (100%)."
    assert "Zebedee" not in str(said)


def test_any_stretch_of_a_sample_has_the_mix_of_a_log_that_is_in_order(monkeypatch):
    monkeypatch.setattr(reader, "RESERVOIR", 1024)
    rows = []
    for number in range(2000):
        tools = {"tools": [TOOL]} if number >= 1600 else {}
        rows.append({"messages": [user(f"q{number}")], "output_tokens": 1 + number // 4, **tools})
    for seed in range(3):
        sample = read(rows, requests=64, seed=seed).sample.requests
        for stretch in (sample[:32], sample[40:72]):
            assert statistics.fmean(each.reply_tokens for each in stretch) == pytest.approx(250, rel=0.1)
            assert sum(bool(each.tools) for each in stretch) in range(5, 9)
    assert read(rows, requests=64, seed=2).sample.requests == sample != read(rows, requests=64).sample.requests


@pytest.mark.parametrize("key", ["conversation_id", "sessionId", "thread_id", None])
def test_a_conversation_is_drawn_whole_and_in_order_with_or_without_an_id(key):
    rows = []
    for turn in range(3):
        for talk in range(100):
            messages = [user(f"{talk}"), *[{"role": "assistant", "content": "a"}, user("more")] * turn]
            if key:  # With an id, a client may drop the first turns.
                messages[0] = user(f"{talk} {turn}")
            rows.append({"messages": messages, "output_tokens": 1 + talk, key or "other": talk + 1})
    sample = read(rows, requests=12).sample.requests[:12]
    assert [len(each.messages) for each in sample] == [1, 3, 5] * 4
    assert [len({each.reply_tokens for each in sample[start : start + 3]}) for start in (0, 3, 6, 9)] == [1] * 4


def test_one_endless_session_does_not_fill_a_sample():
    rows = [{"prompt": f"q{n}", "output_tokens": 1 + n // 1000, "session_id": "default"} for n in range(2000)]
    assert statistics.fmean(each.reply_tokens for each in read(rows, 64).sample.requests) == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("share", [0, 0.1, 0.4])
def test_a_small_sample_of_a_large_log_has_its_share_of_repeats(share):
    chance = random.Random(0)
    prompts = [f"q{number}" for number in range(round(3000 * (1 - share)))]
    prompts += chance.choices(prompts, k=3000 - len(prompts))
    reading = read(prompts, requests=100)
    assert reading.summary.profile["repeats"] == 3000 * share
    distinct = len({each.last_text for each in reading.sample.requests[:100]})
    assert 100 - distinct == pytest.approx(100 * share, abs=2)


@pytest.mark.parametrize("seed", range(4))
def test_repeats_leave_a_sample_its_shapes_and_lengths(seed):
    chance = random.Random(seed)
    distinct = []
    for number in range(200):
        text = f"q{number} " + "word " * round(chance.lognormvariate(4, 1))
        distinct.append({"messages": [user(text)], **({"tools": [TOOL]} if number % 2 else {})})
    rows = chance.choices(distinct, k=1500)
    sample = read(rows, requests=64, seed=seed).sample.requests[:64]
    assert len({each.last_text for each in sample}) < 45
    assert statistics.fmean(bool(each.tools) for each in sample) == pytest.approx(0.5, abs=0.08)
    in_the_log = statistics.fmean(len(row["messages"][0]["content"]) for row in rows)
    assert statistics.fmean(len(each.last_text) for each in sample) == pytest.approx(in_the_log, rel=0.2)


def test_a_log_with_the_newest_first_is_sent_in_order_of_time():
    rows = [{"prompt": f"q{turn}", "timestamp": NOON + turn, "session_id": 1} for turn in (2, 1, 0)]
    assert [each.last_text for each in read(rows).sample.requests] == ["q0", "q1", "q2"]


def test_long_rows_are_held_in_bounded_memory_and_too_many_are_refused(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_BYTES", 10**5)
    assert 8 <= len(read((f"q{number} " * 2000 for number in range(200)), requests=8).sample.requests) < 24
    monkeypatch.setattr(reader, "MAX_ROWS", 50)
    with pytest.raises(FleetError, match="more than the limit of 50 rows"):
        read(iter(lambda: "endless", None))


def test_examples_cover_each_shape_and_name_but_no_row_that_failed_or_was_cut_off():
    rare = logged([user("q")], model="other-name")
    failed = {"status_code": 500, **logged([user("q")], logprobs=True)}
    cut_off = logged([user("q")], max_tokens=3, top_p=0.5, response_format=FORMAT)
    examples = read([*support_rows(30), rare, failed, cut_off]).examples
    shapes = [example["shape"] for example in examples]
    assert {shape: shapes.count(shape) for shape in shapes} == {
        "with one question": 3,
        "that should call a tool": 3,
        "with a tool's result": 2,
        "for a set format": 2,
    }
    assert rare["request"] in [example["body"] for example in examples]
    assert len(read([logged([user("Yes or no?")], max_tokens=3)]).examples) == 1
    assert read(["plain", "prompts"]).examples == []
