"""Prompt files of every format, and the limits that keep a bad one cheap."""

import csv
import json
import re
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.plan.parquet_files import as_json_lines
from vllm_fleet.prompts.json_rows import MAX_DEPTH, MAX_ROW_CHARACTERS
from vllm_fleet.prompts.row_files import read_rows

_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)
_cells = st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"), min_size=1).map("a{}".format)


@given(st.lists(_values, max_size=4))
def test_an_array_streams_as_json_would_read_it(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "rows.json"
    path.write_text(json.dumps(rows))
    assert list(read_rows(path)) == rows


@given(st.lists(_cells, min_size=1, max_size=4), st.sampled_from(",;\t"), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_a_table_reads_back_however_a_spreadsheet_saved_it(tmp_path_factory, prompts, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["ID", "Prompt "], *enumerate(prompts)])
    assert [row["prompt"] for row in read_rows(path)] == prompts


def test_a_heading_may_be_in_words_and_follow_excels_hint(tmp_path):
    (tmp_path / "in.csv").write_text("sep=;\nSystem Prompt;Prompt;Max tokens\nS;a, b;7\n")
    assert list(read_rows(tmp_path / "in.csv")) == [{"system_prompt": "S", "prompt": "a, b", "max_tokens": "7"}]


@pytest.mark.parametrize("body", ["1,Hello, world\n", '1,"never closed\n2,next\n'])
def test_a_table_that_would_lose_part_of_a_prompt_is_refused(tmp_path, body):
    (tmp_path / "in.csv").write_text(f"id,prompt\n{body}")
    with pytest.raises(FleetError, match=r"in.csv: line \d is not valid CSV .* double quotes"):
        list(read_rows(tmp_path / "in.csv"))


def test_parquet_becomes_a_private_file_of_the_same_rows(tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": f"caf\xe9 {n}"}], "image": b"x" if n else None} for n in range(40)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "in.parquet")
    converted = as_json_lines(tmp_path / "in.parquet", tmp_path / "cache")
    read = list(read_rows(converted))
    assert [row["messages"] for row in read] == [row["messages"] for row in rows]
    assert [bool(row["image"]) for row in read[:2]] == [False, True]
    assert converted.stat().st_mode & 0o077 == 0

    (tmp_path / "cut.parquet").write_bytes((tmp_path / "in.parquet").read_bytes()[:-20])
    with pytest.raises(FleetError, match=r"cut\.parquet: is not whole Parquet"):
        as_json_lines(tmp_path / "cut.parquet", tmp_path / "cache")
    assert list((tmp_path / "cache").iterdir()) == [converted]


@pytest.mark.parametrize("frame", ["[{}]", "{}"])
def test_the_limit_of_nesting_is_exact(tmp_path, frame):
    def read(levels):
        (tmp_path / "in.json").write_text(frame.format('{"a":' * levels + "1" + "}" * levels))
        return list(read_rows(tmp_path / "in.json"))

    assert len(read(MAX_DEPTH)) == 1
    with pytest.raises(FleetError, match="nested deeper than the limit of 64"):
        read(MAX_DEPTH + 1)


_UNDER_A_CAP = """
import pathlib, resource, sys
from vllm_fleet.prompts.row_files import read_rows
resource.setrlimit(resource.RLIMIT_AS, (250 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
list(read_rows(pathlib.Path(sys.argv[1])))
"""


@pytest.mark.parametrize(
    ("name", "start", "filling", "message"),
    [
        ("in.json", "", "[", "row 1 is nested deeper"),
        ("in.jsonl", '"fine"\n', '{"a":', "line 2 is (nested deeper|longer)"),
        ("in.json", '["fine", "', "x", "row 2 is longer than the limit"),
        ("in.json", '["', "\\\\", "row 1 is longer than the limit"),
        ("in.json", "[[", "1,", "row 1 is longer than the limit"),
        ("in.txt", "", "x", "line 1 is longer than the limit"),
        ("in.csv", 'prompt\n"', "x" * 999 + "\n", "field limit"),
    ],
    ids=["deep-array", "deep-line", "long-string", "escapes", "wide", "long-line", "long-cell"],
)
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(tmp_path, name, start, filling, message):
    (tmp_path / name).write_text(start + filling * (3 * MAX_ROW_CHARACTERS // len(filling)))
    done = subprocess.run([sys.executable, "-c", _UNDER_A_CAP, tmp_path / name], capture_output=True, text=True)
    assert re.search(f"FleetError: .*{message}", done.stderr)
