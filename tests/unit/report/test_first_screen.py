"""The first screen asks what the study was set up to ask, and says so plainly when the runs show nothing."""

import json
import re

from vllm_fleet.report.write import write_report

from tests.fixtures.results import save, save_run, save_series, save_study


def first_screen(folder):
    write_report([folder], folder)
    return (folder / "report.md").read_text().partition("## Terms")[0]


def test_it_leads_with_the_studys_first_workload_and_not_the_alphabets(tmp_path):
    for name, tokens in (("zebra", 128), ("ant", 256)):
        save_series(tmp_path, workload={"name": name, "input_tokens": tokens})
    keys = [json.loads(path.read_text())["key"] for path in tmp_path.rglob("record.json")]
    path = save_study(tmp_path, planned=keys)
    save(path, json.loads(path.read_text()) | {"workloads": ["zebra", "ant"]})
    assert re.search(r"Also measured\W+tiny, ant", first_screen(tmp_path))


def test_hosts_that_share_no_work_are_said_to(tmp_path):
    save_series(tmp_path, host="arm")
    save_series(tmp_path, host="xeon", model="other", model_facts={"family": "other"})
    assert re.search("share no model and workload.*arm; xeon.*cross-host", first_screen(tmp_path))
    save_series(tmp_path, host="xeon")
    assert "share no model" not in first_screen(tmp_path)


def test_two_builds_of_one_version_are_rivals_and_zen_is_not_advised_once_tried(tmp_path):
    epyc = {"cpu": "AMD EPYC 9755", "features": ["avx512f"]}
    for build, speed, packages in (("plain", 100, {}), ("zen", 130, {"zentorch": "5.2"})):
        facts = {"version": "0.31.0", "packages": {"torch": "2.13.0"} | packages}
        save_series(tmp_path, speed, build=build, build_facts=facts, host_facts=epyc)
    screen = first_screen(tmp_path)
    assert re.search(r"Which build runs tiny fastest.*Recommendation.*the build zen", screen, re.DOTALL)
    assert "extras: " not in (tmp_path / "report.md").read_text()


def test_a_verdict_names_its_model_and_says_in_words_that_two_wild_runs_show_nothing(tmp_path):
    for build, speeds in (("0.30.0", (100, 300)), ("0.31.0", (290, 90))):
        for repeat, speed in enumerate(speeds, 1):
            save_run(tmp_path, speed, build=build, repeat=repeat)
    screen = first_screen(tmp_path)
    assert ("serving acme/tiny" in screen, "show nothing yet" in screen) == (True, True)
    assert not re.search(r"\d{4}%|to \d{3,}\.\d\d\)", (tmp_path / "report.md").read_text())
