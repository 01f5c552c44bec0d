import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.common.errors import FleetError
from vllm_fleet.prompts.first_turns import Exchange, opening_exchange
from vllm_fleet.prompts.row_files import read_rows
from vllm_fleet.prompts.row_tally import RowTally
from vllm_fleet.prompts.subset import build_subset
from vllm_fleet.prompts.tokenizer import open_tokenizer

from tests.molecule import hub

LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
ADDS_BOS = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "^", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {"^": {"id": "^", "ids": [1], "tokens": ["^"]}},
}


def letter_tokenizer(folder, named_class=None, **rules):
    """One token a character."""
    folder.mkdir(exist_ok=True)
    vocab = {letter: number for number, letter in enumerate("?^" + LETTERS)}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "unk_token": "?"}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model, **rules}))
    if named_class:
        (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named_class}))
    return str(folder)


def chat(prompt, reply="fine"):
    return {"conversations": [{"from": "human", "value": prompt}, {"from": "gpt", "value": reply}]}


def build(folder, rows, tokens=(4, 10), count=1, tokenizer=None, out="out.json", **options):
    (folder / "in.json").write_text(json.dumps(rows))
    tokenizer = tokenizer or letter_tokenizer(folder / "model")
    return build_subset(recipe_for(folder / "in.json", tokenizer, tokens, count) | options, folder / out)


def recipe_for(source, tokenizer, tokens, count):
    lengths = {"min_tokens": tokens[0], "max_tokens": tokens[1], "output_tokens": None}
    return {"source": str(source), "tokenizer": tokenizer, "count": count, "layout": "sharegpt", **lengths}


def read_exchanges(path):
    return RowTally().usable(read_rows(path), opening_exchange)


def written_prompts(folder):
    return [row["conversations"][0]["value"] for row in json.loads((folder / "out.json").read_text())]


def test_keeps_the_first_distinct_prompts_in_range_and_describes_them(tmp_path):
    prompts = ["abcd", "abcxyzq", "abcxyzq", "toolongbyfar", "zzzzz", "abcxy", "later"]
    subset = build(tmp_path, [chat(prompt) for prompt in prompts], tokens=(5, 7), count=3)
    assert written_prompts(tmp_path) == ["abcxyzq", "zzzzz", "abcxy"]
    assert (subset["count"], subset["prompt_tokens"], subset["shared_prefix_tokens"]) == (3, [7, 5, 5], [5, 0])
    assert subset["sha256"] == hashlib.sha256((tmp_path / "out.json").read_bytes()).hexdigest()


def test_writes_two_turns_and_no_media(tmp_path):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    build(tmp_path, [{"messages": turns, "image": "cat.png"}])
    assert json.loads((tmp_path / "out.json").read_text()) == [{"id": "0", **chat("user", "assistant")}]


@pytest.mark.parametrize(
    ("dropped", "kept", "output_tokens"),
    [
        (chat("abc"), chat("abcd"), None),
        (chat("a" * 1025), chat("a" * 1024), None),
        (chat("aaaa", "abc"), chat("bbbb", "abcd"), None),
        (chat("aaaa", "r" * 2045), chat("bbbb", "r" * 2044), None),
        (chat("a" * 49), chat("a" * 48, ""), 2000),
    ],
)
def test_honours_each_limit_of_the_sharegpt_sampler(tmp_path, dropped, kept, output_tokens):
    build(tmp_path, [dropped, kept], tokens=(1, 5000), output_tokens=output_tokens)
    assert written_prompts(tmp_path) == [kept["conversations"][0]["value"]]


def test_custom_layout_has_no_limits_and_needs_no_reply(tmp_path):
    build(tmp_path, ["a" * 3000, "é"], tokens=(1, 5000), count=2, layout="custom", out="out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == f'{{"prompt": "{"a" * 3000}"}}\n{{"prompt": "\\u00e9"}}\n'


def test_counts_special_tokens_and_ignores_saved_truncation(tmp_path):
    truncation = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    tokenizer = letter_tokenizer(tmp_path / "bos", post_processor=ADDS_BOS, truncation=truncation)
    assert build(tmp_path, [chat("abcdef"), chat("abcde")], tokens=(6, 6), tokenizer=tokenizer)["prompt_tokens"] == [6]
    assert written_prompts(tmp_path) == ["abcde"]


def test_a_short_prompt_that_grows_when_normalised_is_not_missed(tmp_path):
    tokenizer = letter_tokenizer(tmp_path / "nfkc", normalizer={"type": "NFKC"})
    assert build(tmp_path, [chat("\ufdfa")], tokens=(18, 18), tokenizer=tokenizer)["prompt_tokens"] == [18]


@given(st.lists(st.text("ab", min_size=4, max_size=30), min_size=1, max_size=12), st.integers(0, 40), st.data())
def test_the_suggested_range_works(tmp_path_factory, prompts, low, data):
    folder = tmp_path_factory.mktemp("range")
    rows = [chat(prompt) for prompt in prompts]
    count = data.draw(st.integers(1, len(set(prompts))))
    available = len({prompt for prompt in prompts if low <= len(prompt) <= low + 2})
    tokens = (low, low + 2)
    if available < count:
        with pytest.raises(FleetError, match=f"has {available} usable prompts") as error:
            build(folder, rows, tokens, count)
        tokens = tuple(map(int, re.search(r"range (\d+)-(\d+) would work", str(error.value)).groups()))
    assert build(folder, rows, tokens, count)["count"] == count


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([chat("abcd"), chat("abcd"), chat("a" * 20)], {"count": 3}, "only 2: .* of 4-20 tokens.* 1 repeats a prompt"),
        ([chat("a" * 1500)], {"tokens": (1400, 1600)}, "No range would work.*custom layout"),
        (["no reply"], {}, "set the output tokens"),
        ([{"id": 1, "frage": "abcd"}], {}, "keys of its rows are id, frage.*'messages'"),
        ([], {}, "has 0 usable prompts"),
        ([chat("abcd")], {"tokens": (9, 4)}, "9-4 is not a range"),
        ([chat("abcd")], {"count": 0}, "count: 0"),
        ([chat("abcd")], {"layout": "custom"}, "End the name with .jsonl"),
        (["1234"], {"layout": "custom", "out": "out.jsonl"}, "bare numbers"),
        ([chat("abcd")], {"out": "model"}, "not a regular file"),
        ([chat("abcd")], {"out": "in.json/out.json"}, "cannot be written"),
        ([chat("abcd")], {"tokenizer": "./absent"}, "is not a folder"),
    ],
)
def test_a_refusal_names_the_cause_and_keeps_the_earlier_subset(tmp_path, rows, options, message):
    (tmp_path / "out.json").write_text("earlier")
    with pytest.raises(FleetError, match=message):
        build(tmp_path, rows, **options)
    assert (tmp_path / "out.json").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("out", ["in.json", "link.json"])
def test_never_writes_over_its_source(tmp_path, out):
    (tmp_path / "link.json").symlink_to("in.json")
    with pytest.raises(FleetError, match="the dataset itself"):
        build(tmp_path, [chat("abcd")], out=out)
    assert json.loads((tmp_path / "in.json").read_text()) == [chat("abcd")]


def test_stops_reading_when_it_has_enough(tmp_path):
    source = tmp_path / "in.jsonl"
    source.write_text(json.dumps(chat("abcd")) + "\nnot JSON\n")
    tokenizer = letter_tokenizer(tmp_path / "model")
    assert build_subset(recipe_for(source, tokenizer, (4, 4), 1), tmp_path / "out.json")["count"] == 1


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"conversation": [{"role": "User", "content": "q"}, {"role": "assistant", "content": "a"}]}, ("q", "a")),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "q"}]}]}, ("q", "")),
        ({"messages": [{"role": "user", "content": [{"text": "q"}, {"image_url": "cat.png"}]}]}, None),
        ({"conversations": [{"from": "gpt", "value": "a"}, {"from": "human", "value": "q"}]}, None),
        ({"conversations": [{"from": "human", "value": "q"}, {"from": "human", "value": "again"}]}, ("q", "")),
        ({"conversations": [{"from": "system", "value": "s"}]}, None),
        ({"conversations": ["q", "a"]}, ("q", "a")),
        ({"conversations": None, "prompt": "q"}, ("q", "")),
        ({"prompt": "q", "context": "more"}, ("q", "")),
        ({"prompt": 7}, None),
        (" ", None),
    ],
)
def test_spellings(tmp_path, row, expected):
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    assert list(read_exchanges(tmp_path / "in.jsonl")) == ([Exchange(*expected)] if expected else [])


@given(
    st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["array.json", "lines.jsonl", "lines.txt"]),
)
def test_reads_the_same_however_it_was_saved(tmp_path_factory, prompts, encoding, newline, name):
    rows = [json.dumps(chat(prompt), ensure_ascii=False) for prompt in prompts]
    text = "[\n" + ",\n".join(rows) + "]" if name == "array.json" else "\n\n".join(rows)
    path = tmp_path_factory.mktemp("saved") / name
    path.write_text(text, encoding=encoding, newline=newline)
    assert list(read_exchanges(path)) == [Exchange(prompt, "fine") for prompt in prompts]


@pytest.mark.parametrize("frame", ["[{}]", "{}"])
def test_half_an_emoji_becomes_a_replacement_character_wherever_it_falls(tmp_path, frame):
    text = "\ud83d, \ude00, \U0001f600, \\ud83d and twenty plain letters "
    (tmp_path / "in.json").write_text(frame.format(json.dumps(text * 70_000)))
    (exchange,) = read_exchanges(tmp_path / "in.json")
    assert set(exchange.prompt.split(" and twenty plain letters ")) == {"\ufffd, \ufffd, \U0001f600, \\ud83d", ""}


def test_a_text_file_has_one_prompt_a_line(tmp_path):
    (tmp_path / "mine.TXT").write_text('[draft] café\r\n\r\n"quoted"\r\n', encoding="utf-16")
    assert [exchange.prompt for exchange in read_exchanges(tmp_path / "mine.TXT")] == ["[draft] café", '"quoted"']


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'"one"\n{"prompt": \n', "line 2"), (b'["one", {"pro', "after row 1"), (b'["caf\xe9"]', "Unpack it, or save")],
)
def test_a_damaged_file_is_named_with_the_place(tmp_path, content, message):
    (tmp_path / "in.json").write_bytes(content)
    with pytest.raises(FleetError, match=f"in.json: .*{message}"):
        list(read_exchanges(tmp_path / "in.json"))


@pytest.fixture
def install_transformers(tmp_path, monkeypatch):
    def install(statement):
        module = f"import types\nclass AutoTokenizer:\n def from_pretrained(name, **options):\n  {statement}"
        (tmp_path / "transformers.py").write_text(module)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.mark.parametrize(("named_class", "ids"), [("GPT2Tokenizer", [99]), ("PreTrainedTokenizerFast", [2, 3])])
def test_transformers_is_asked_only_where_it_may_rebuild_the_tokenizer(
    tmp_path, install_transformers, named_class, ids
):
    install_transformers("print('chatter'); return lambda text: types.SimpleNamespace(input_ids=[99])")
    digits = {"type": "Digits", "individual_digits": True}
    with open_tokenizer(letter_tokenizer(tmp_path / "model", named_class, pre_tokenizer=digits)) as encode:
        assert encode("ab") == ids


def test_a_failure_in_transformers_is_bad_input(tmp_path, install_transformers):
    install_transformers("raise ValueError('no vocabulary')")
    with pytest.raises(FleetError, match=r"\(ValueError: no vocabulary\)"), open_tokenizer(str(tmp_path)) as encode:
        encode("a" * 200_000)


def test_without_transformers_a_possible_difference_is_announced(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with open_tokenizer(letter_tokenizer(tmp_path, "LlamaTokenizer")) as encode:
        assert encode("ab") == [2, 3]
    assert "may count some prompts differently" in caplog.text


def test_command_prints_json(tmp_path):
    demo = Path(__file__).parents[3] / "inventory/demo/prompts.json"
    options = ["--tokenizer", letter_tokenizer(tmp_path), "--tokens", "100-400", "--count", "40", "--json"]
    result = CliRunner().invoke(app, ["subset", str(demo), "--out", str(tmp_path / "out.json"), *options])
    assert json.loads(result.stdout)["prompt_tokens"] == [len(prompt) for prompt in written_prompts(tmp_path)]
    assert len(written_prompts(tmp_path)) == 40


def subset_by_id(tmp_path, token):
    """Runs the command against a hub that has the folder `model`. Returns its result and the files that it fetched."""
    (tmp_path / "in.json").write_text(json.dumps([chat("ab"), chat("abcde")]))
    options = ["--tokenizer", hub.MODEL, "--tokens", "5-5", "--count", "1", "--out", str(tmp_path / "out.json")]
    asked = []
    with hub.gated_hub(tmp_path / "model", requests=asked) as url:
        environment = {"HF_ENDPOINT": url, "HF_TOKEN": token, "no_proxy": "127.0.0.1"}
        result = CliRunner().invoke(app, ["subset", str(tmp_path / "in.json"), *options], env=environment)
    return result, [Path(path).name for path in asked if "/resolve/" in path]


def test_a_tokenizer_is_fetched_by_its_id_without_the_weights(tmp_path):
    letter_tokenizer(tmp_path / "model")
    (tmp_path / "model/model.safetensors").write_text("weights")
    _, fetched = subset_by_id(tmp_path, hub.TOKEN)
    assert (written_prompts(tmp_path), fetched) == (["abcde"], ["tokenizer.json"])


@pytest.mark.parametrize(
    ("token", "words"),
    [("hf_wrong", r"--tokenizer lab/gated: .*HTTP 401.*HF_TOKEN"), (hub.TOKEN, "^lab/gated/tokenizer.json: is not a")],
)
def test_a_tokenizer_that_cannot_be_had_is_named_by_its_id(tmp_path, token, words):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/tokenizer.json").write_text("{}")
    result, _ = subset_by_id(tmp_path, token)
    assert isinstance(result.exception, FleetError)
    assert re.search(words, str(result.exception))


@pytest.mark.parametrize(
    ("tokenizer", "variables", "words"),
    [
        ("a" * 300, {}, "File name too long. Check that path."),
        (hub.MODEL, {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": "http://127.0.0.1:9"}, "(HF_HUB_OFFLINE is set)"),
        (hub.MODEL, {"HF_ENDPOINT": "127.0.0.1:9"}, "(HF_ENDPOINT: the address does not start with https://)"),
    ],
    ids=["a long name", "offline", "a mirror without a scheme"],
)
def test_a_slip_with_the_tokenizer_is_bad_input(tmp_path, tokenizer, variables, words):
    argv = [Path(sys.executable).with_name("vllm-fleet"), "subset", "in.json", "--out", "o", "--tokenizer", tokenizer]
    done = subprocess.run(argv, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
