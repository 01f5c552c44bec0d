import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.common.errors import FleetError
from vllm_fleet.report.charts import selection as charts
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.study.slo import parse_slo

from tests.fixtures.results import save, save_run, save_series, save_study, serve_result

QUESTION = Options(None, parse_slo("ttft:p95<3s"), {"arm": 1.44, "xeon": 7.2}, 20, "€")


class Page(HTMLParser):
    """What a reader sees."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.rows, self.in_cell = set(), [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.in_cell = True
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.in_cell = False
            self.rows[-1][-1] = self.rows[-1][-1].strip()

    def handle_data(self, data):
        if self.in_cell:
            self.rows[-1][-1] += data


def pages(out):
    markdown = MarkdownIt().enable(["table", "strikethrough"]).render((out / "report.md").read_text("utf-8"))
    return Page(markdown), Page((out / "report.html").read_text("utf-8"))


@pytest.fixture
def no_charts(monkeypatch):
    """They take most of a report's time."""
    monkeypatch.setattr(charts, "MAX_CHARTS", 0)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    save_series(folder, 100, host="arm", noise=0, result={"detailed": True}, build_facts={"source": "community"})
    save_series(folder, 200, host="xeon", noise=0, result={"detailed": True})
    save_run(folder, 9999, host="arm", repeat=7, failure={"cause": "worker killed", "remedy": "Add memory."})
    return folder, write_report([folder], folder, QUESTION)


def test_the_answer_comes_first(study):
    _, summary = study
    lines = summary.headline.splitlines()
    assert "xeon, 678.1 output tokens/s at concurrency 4. Ahead of arm by 2.00x" in lines[1]
    assert "arm, €1.18 per million output tokens at concurrency 4. Ahead of xeon by 2.50x" in lines[2]
    assert "arm ran a community wheel" in summary.headline


@pytest.mark.parametrize("page", ["report.md", "report.html"])
def test_the_first_screen_has_all_that_an_order_needs_in_plain_words(study, page):
    first, *rest = re.split(r"^## |^<details>", (study[0] / page).read_text("utf-8"), flags=re.MULTILINE)
    text = re.sub(r"<style>.*</style>|src=\"[^\"]*|vllm-fleet capacity .*?--workload", "", first, flags=re.DOTALL)
    for words in (
        "Measured 1 January 2026. Which host carries 20 requests a second of tiny at the lowest cost",
        "the time to the first token under 3 s for 95% of requests",
        "random prompts of 128 tokens and replies of 64 tokens",
        "arm (Neoverse-V2, 8 cores, 32 GiB) with bf16 weights, bfloat16 arithmetic",
        "about 3 hosts, for €4.32 an hour and €3,154 a month",
        "xeon: about 2 hosts, for €14.40 an hour",
        "One spare host makes it 4, for €5.76 an hour",
        "At 95% confidence",
    ):
        assert words in text
    assert (len(re.findall(r"!\[|<img", text)), re.findall("TTFT|TPOT|p95|_tokens", text)) == (2, [])
    assert sum("the time to the first token." in section for section in rest) == 1


def test_the_limits_of_the_slo_are_drawn(study):
    (chart,) = (study[0] / "charts").glob("latency*")
    assert {"SLO limit: ttft:p95<3s", "TTFT p95 ms"} <= set(ElementTree.parse(chart).getroot().itertext())


def test_both_pages_hold_the_same_tables(study):
    markdown, html = pages(study[0])
    assert markdown.rows == html.rows
    assert ["xeon", "arm", "2.00x", "2.00x", "50.0%", "build source: community → official"] in html.rows
    assert any(row[:2] == ["arm", "at least concurrency 4"] and row[7] == "1.18" for row in html.rows)
    assert any(row[:4] == ["arm", "3", "4.32", "5.76"] for row in html.rows)
    assert any(row[3:5] == ["worker killed", "Add memory."] for row in html.rows)


def test_every_link_works_and_the_html_needs_no_other_file(study):
    folder, _ = study
    markdown, html = pages(folder)
    assert all((folder / unquote(address)).is_file() for address in markdown.addresses)
    assert sum(address.endswith(".svg") for address in markdown.addresses) == 6
    assert all(address.startswith("data:") or address.endswith("result.json") for address in html.addresses)


def test_the_csv_and_json_have_every_run_with_its_command(study):
    folder, _ = study
    rows = list(csv.DictReader((folder / "runs.csv").read_text().splitlines()))
    report = json.loads((folder / "report.json").read_text())
    assert [row["source"] for row in rows] == [run["source"] for run in report["runs"]]
    assert (len(rows), rows[0]["completed"], rows[0]["mean_itl_ms"]) == (13, "16", "")
    assert all(row["client_command"].startswith("vllm bench serve") for row in rows)
    assert report["groups"][0]["comparisons"][0]["token_speedup"] == pytest.approx([2, 2])


def test_the_same_input_gives_the_same_bytes_and_only_our_stale_charts_go(study, tmp_path):
    copy = shutil.copytree(study[0], tmp_path / "elsewhere")
    assert study[1].changed
    assert not write_report([copy / "xeon", copy], copy, QUESTION).changed
    (copy / "charts/mine.svg").touch()
    shutil.rmtree(copy / "xeon")
    assert write_report([copy / "arm"], copy).changed
    assert sorted(path.stem.split("-")[0] for path in (copy / "charts").iterdir()) == [
        *("choice", "latency", "mine", "throughput")
    ]


def test_a_study_without_any_run_still_says_what_happened(tmp_path):
    save_study(tmp_path, "dead", planned=[None, None], problems=["SSH timed out."])
    save_study(tmp_path, "small", skipped=[{"server": "big", "model": "big", "reasons": ["It needs 60 GiB."]}])
    summary = write_report([tmp_path], tmp_path, replace(QUESTION, baseline="dead"))
    assert "2 missing runs, 1 skipped server, 1 host problem" in summary.headline
    assert summary.headline.count("there is no usable serving run") == 1
    rows = pages(tmp_path)[0].rows
    assert ["dead", "SSH timed out."] in rows
    assert ["small", "big", "big", "It needs 60 GiB."] in rows


@pytest.mark.usefixtures("no_charts")
def test_precisions_show_the_difference_in_work_and_that_quality_is_unknown(tmp_path):
    natural = {"workload": {"natural_stop": True}}
    save_run(tmp_path, 100, result={"tokens_out": 50}, **natural)
    save_run(tmp_path, 140, model="q", precision="w8a8", result={"tokens_out": 49}, **natural)
    text = write_report([tmp_path], tmp_path).path.read_text()
    assert "### Precision against precision\n\nQuality was not measured" in text
    assert re.search(r"\| w8a8 \| bf16 \| concurrency 4 \| 1.40x \|.* -2.0% \| one run: no interval", text)


@pytest.mark.usefixtures("no_charts")
def test_suspect_runs_and_a_regressed_build_are_in_the_answer(tmp_path):
    save_series(tmp_path, 100, build="0.30.0")
    save_series(tmp_path, 80, build="0.31.0")
    save_run(tmp_path, 400, build="0.30.0", repeat=4, status="suspect", reasons=["a noisy neighbour"])
    headline = write_report([tmp_path], tmp_path).headline
    assert headline.startswith("Verdict: regressed")
    assert "0.30.0 (suspect)" in headline
    assert "Build 0.31.0 against 0.30.0, at 5% tolerance: regressed" in headline
    assert re.search("Not to be trusted: 1 suspect run.*a noisy neighbour", headline)


def test_names_stay_text_everywhere(tmp_path):
    names = ["=SUM(A1)", "a|b\\", "<img src=x onerror=f()>", "*b* _i_ `c` [l](u) $x^$ ~~s~~ &amp; 名"]
    for index, name in enumerate(names):
        save(tmp_path / f"{name} #1?.json", serve_result(100.0 + index, host=name, model_id="@<b>m\x1b[2J\n\ud800"))
    summary = write_report([tmp_path], tmp_path / "out")
    assert "\x1b" not in summary.headline
    for page in pages(tmp_path / "out"):
        assert {row[0] for row in page.rows} >= set(names)
        assert not page.tags & {"b", "em", "s"}
        assert "x" not in page.addresses
        assert all((tmp_path / "out" / unquote(to)).is_file() for to in page.addresses if to.endswith("json"))
    cells = [cell for row in csv.reader((tmp_path / "out/runs.csv").read_text("utf-8").splitlines()) for cell in row]
    assert "'=SUM(A1)" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    (chart,) = (tmp_path / "out/charts").glob("throughput*")
    assert set(ElementTree.parse(chart).getroot().itertext()) >= set(names)


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize(
    ("options", "cause"),
    [("--baseline=typo", "baseline: no run matches"), ("--target-rate=0", "above zero"), ("--slo=x", "SLO")],
)
def test_bad_options_write_nothing(tmp_path, options, cause):
    save_run(tmp_path)
    with pytest.raises(FleetError, match=cause):
        CliRunner().invoke(app, ["report", str(tmp_path), f"--out={tmp_path}/out", options], catch_exceptions=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("no_charts")
def test_the_commands_list_a_bad_file_and_go_on(tmp_path):
    save(tmp_path / "in/a/good.json", serve_result(360.0))
    save(tmp_path / "in/a/zeros.json", serve_result(completed=0, output_throughput=0, median_ttft_ms=0))
    save(tmp_path / "in/a/offline.json", {"elapsed_time": 2, "tokens_per_second": 7777.0})
    (tmp_path / "in/bad.json").write_text("{")
    (tmp_path / "prices.csv").write_text("a,1.296")
    listed = CliRunner().invoke(app, ["runs", str(tmp_path / "in"), "--json"])
    assert [run["status"] for run in json.loads(listed.stdout)] == ["valid", "valid", "invalid"]
    assert (listed.exit_code, "bad.json: it is not valid JSON" in listed.stderr) == (0, True)
    arguments = [str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--prices", str(tmp_path / "prices.csv")]
    reported = CliRunner().invoke(app, ["report", *arguments])
    assert (reported.exit_code, "So far a has 1.00 per million" in reported.stdout) == (0, True)
    assert "1 invalid run, 1 unreadable file" in reported.stdout
    assert re.search("## Offline throughput.*7777", (tmp_path / "out/report.md").read_text(), re.DOTALL)


@pytest.mark.usefixtures("no_charts")
def test_the_options_are_kept_with_the_study_until_others_are_given(study, tmp_path):
    def report(*arguments):
        done = CliRunner().invoke(app, ["report", "--json", *map(str, arguments)], catch_exceptions=False)
        return [json.loads(done.stdout)[key] for key in ("slo", "prices", "target_rate", "currency")]

    copy = shutil.copytree(study[0], tmp_path / "results/trial")
    kept = ["ttft:p95<3s", {"arm": 1.44, "xeon": 7.2}, 20, "€"]
    assert report(copy, "--out", copy) == kept
    assert report(copy, "--out", tmp_path / "other", "--slo", "ttft:p95<9s") == ["ttft:p95<9s", *kept[1:]]
    assert report(copy, "--out", tmp_path / "other") == kept
    second = shutil.copytree(copy, tmp_path / "results/second")
    assert report(second, "--out", second, "--slo", "ttft:p95<9s")[0] == "ttft:p95<9s"
    assert report(copy, second, "--out", tmp_path / "other") == [None, *kept[1:]]
    assert "Conflict" in (tmp_path / "other/report.md").read_text("utf-8")
    report(copy, second, "--out", tmp_path / "other", "--slo", "ttft:p95<5s")
    assert "Conflict" not in (tmp_path / "other/report.md").read_text("utf-8")
    assert report(copy, "--out", copy, "--forget") == [None, {}, None, None]


def test_studies_of_one_server_are_shown_in_date_order_with_each_proven_change(tmp_path):
    for folder, month, version, speed in (("c", 1, "0.30.0", 100), ("a", 2, "0.31.0", 100), ("b", 3, "0.32.0", 80)):
        facts = {"build_facts": {"version": version}, "started": f"2026-0{month}-01T00:00:00Z", "study": folder}
        save_series(tmp_path / folder, speed, build="default", **facts)
    summary = write_report([tmp_path], tmp_path / "out")
    (group,) = json.loads((tmp_path / "out/report.json").read_text())["groups"]
    stages = [(stage["build"], stage["change"]) for stage in group["history"][0]]
    assert stages == [("0.30.0", None), ("0.31.0", "within 5%"), ("0.32.0", "slower")]
    assert "became slower on 2026-03-01, with 0.32.0: 0.80x" in summary.headline
    (chart,) = (tmp_path / "out/charts").glob("history*")
    assert {"0.30.0", "2026-03-01", "proven slower"} <= set(ElementTree.parse(chart).getroot().itertext())


def test_two_commands_can_write_one_report_at_once(tmp_path, monkeypatch, no_charts):
    save_series(tmp_path, 100, host="arm")
    out = tmp_path / "out"
    put_in_place = Path.replace

    def after_another_command(path, target):
        monkeypatch.setattr(Path, "replace", put_in_place)
        subprocess.run([Path(sys.executable).with_name("vllm-fleet"), "report", tmp_path, "--out", out], check=True)
        return put_in_place(path, target)

    monkeypatch.setattr(Path, "replace", after_another_command)
    write_report([tmp_path], out)
    assert sorted(path.name for path in out.iterdir() if path.is_file()) == [
        "report.html",
        "report.json",
        "report.md",
        "runs.csv",
    ]
    assert not write_report([tmp_path], out).changed


def test_listing_and_comparing_do_not_load_the_heavy_libraries():
    modules = "vllm_fleet.cli.app, vllm_fleet.report.sections.verdict, vllm_fleet.report.saved_options"
    imports = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", imports], capture_output=True, text=True, check=True).stdout.split()
    assert not {"matplotlib", "pandas"} & set(loaded)
