import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.cpulists import format_cpu_list, parse_cpu_list
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.quoting import environment_value, exec_line
from vllm_fleet.contract.progress import planned_run
from vllm_fleet.plan.distro import interpreter_for, os_packages
from vllm_fleet.plan.for_study import complete_study
from vllm_fleet.plan.load_points import chance_duplicates
from vllm_fleet.plan.run_order import Block, run_order
from vllm_fleet.study.variables import load_study

ONE_LINE = st.text(
    st.characters(min_codepoint=32, exclude_characters="\x7f", codec="utf-8") | st.sampled_from('%$"\\` ;')
)


def value_of(argv, flag):
    return argv[argv.index(flag) + 1]


def test_a_server_is_on_loopback_silent_and_finds_its_tools(local_host):
    server = local_host.plan(kv_cache_gib=2, omp_threads_bind="vllm", reserved_cpus=1)["servers"]["tiny"]
    assert value_of(server["argv"], "--host") == "127.0.0.1"
    assert server["env"]["PATH"].startswith(f"{local_host.folder}/venv/bin:")
    assert (
        server["env"].items()
        >= {
            "VLLM_NO_USAGE_STATS": "1",
            "HF_HUB_OFFLINE": "1",
            "VLLM_CPU_KVCACHE_SPACE": "2",
            "VLLM_CPU_OMP_THREADS_BIND": "auto",
            "VLLM_CPU_NUM_OF_RESERVED_CPU": "1",
        }.items()
    )


@pytest.mark.parametrize(("version", "lever"), [("0.31.0", "0"), ("0.29.0", None)])
def test_the_compile_cache_lever_is_pulled_only_where_it_is_known_to_hold(local_host, version, lever):
    plan = local_host.plan({"has_compiler": True}, enforce_eager=False, vllm_version=version)
    assert plan["servers"]["tiny"]["env"].get("VLLM_USE_AOT_COMPILE") == lever


def test_each_load_shape_becomes_its_flags_and_warmups_use_other_prompts(local_host):
    plan = local_host.plan(workloads={"w": {"prompts": 8, "concurrency": 2, "burst": 20, "rate": 0.5}})
    fixed, burst, rate = (point["argv"] for point in plan["points"])
    assert (value_of(fixed, "--max-concurrency"), value_of(fixed, "--num-prompts")) == ("2", "8")
    assert value_of(burst, "--num-prompts") == "20"
    assert not {"--max-concurrency", "--request-rate"} & set(burst)
    assert value_of(rate, "--request-rate") == "0.5"
    assert {"--ignore-eos", "--save-detailed"} <= set(fixed)
    assert value_of(fixed, "--num-warmups") == "0"
    assert value_of(plan["points"][0]["warmup_argv"], "--seed") != value_of(fixed, "--seed")


def test_precisions_of_a_family_share_a_subset_and_one_client_measures_every_build(local_host):
    model, build = {"id": str(local_host.folder / "model")}, {"venv": str(local_host.folder / "venv")}
    plan = local_host.plan(
        models={"a": model | {"family": "f"}, "b": model | {"family": "f"}},
        builds={"old": {"venv": "/elsewhere"}, "new": build},
        client_build="new",
        workloads={
            "w": {
                "dataset": "sharegpt",
                "source": str(local_host.folder / "sharegpt.json"),
                "burst": 2,
                "prompt_tokens": "9-99",
            }
        },
    )
    assert {point["subset"] for point in plan["points"] if point["argv"]} == {plan["subsets"][0]["path"]}
    assert {point["argv"][0] for point in plan["points"] if point["argv"]} == {f"{build['venv']}/bin/vllm"}
    assert [bool(point["argv"]) for point in plan["points"]] == [True] * 4 + [False] * 4


def test_gpt_oss_gets_its_vocabulary_staged_unless_the_build_embeds_it(local_host):
    config = local_host.folder / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "gpt_oss", "sliding_window": 128}))
    older = local_host.plan(vllm_version="0.30.0")
    path = f"{older['servers']['tiny']['env']['TIKTOKEN_ENCODINGS_BASE']}/o200k_base.tiktoken"
    assert older["downloads"][path]["sha256"].startswith("446a9538")

    newer = local_host.plan()
    assert (newer["downloads"], newer["servers"]["tiny"]["env"].get("TIKTOKEN_ENCODINGS_BASE")) == ({}, None)
    # Its finished runs were made with the variable.
    assert (
        "TIKTOKEN_ENCODINGS_BASE" in local_host.assess(installed={"present": [path]})["plan"]["servers"]["tiny"]["env"]
    )


@pytest.mark.parametrize(("url", "build"), [(None, "default"), ("http://127.0.0.1:9", None)])
def test_planned_runs_and_skipped_servers_name_their_build_and_variant(local_host, url, build):
    models = local_host.variables["fleet_models"] | {"gone": {"id": "/no/such/model"}}
    plan = local_host.plan(models=models, variants={"only": {}}, url=url)
    sides = [planned_run(plan, plan["points"][0], 1, None), *plan["skipped"]]
    assert [(side["build"], side["variant"]) for side in sides] == [(build, "only")] * 2


def test_a_model_that_cannot_run_is_skipped_and_the_rest_go_on(local_host):
    good = {"id": str(local_host.folder / "model")}
    found = local_host.assess(
        models={"gone": {"id": "/no/such"}, "big": good | {"settings": {"kv_cache_gib": 99999}}, "ok": good}
    )
    assert [server["server"] for server in found["skipped"]] == ["gone", "big"]
    assert list(found["plan"]["servers"]) == ["ok"]
    assert not found["problems"]


def test_all_problems_of_a_host_come_together(local_host):
    facts = {"systemd": False, "uid": 1000, "glibc": "2.35", "disk_free_bytes": 0, "shm_free_bytes": 0}
    facts["busy_ports"] = [local_host.variables["fleet_port"]]
    problems = "\n".join(local_host.assess(facts, supervisor="systemd", builds={})["problems"])
    for cause in ("systemd does not", "needs root", "glibc 2.39", "of disk", "/dev/shm", "is in use"):
        assert cause in problems


def test_filters_choose_by_model_and_precision(local_host):
    variants = {"half": {"dtype": "bfloat16"}, "full": {"dtype": "float32"}}
    assert list(local_host.plan(variants=variants, only_precisions="float32")["servers"]) == ["tiny-full"]
    assert not local_host.plan(only_models="other")["servers"]


def test_a_missing_preload_is_dropped_if_we_chose_it_and_refused_if_the_user_did(local_host):
    proofs = {
        "default": {
            "python": "3",
            "packages": {},
            "image": None,
            "libraries": {"tcmalloc": None, "iomp": "/v/libiomp5.so"},
        }
    }
    server = complete_study(local_host.plan(), proofs)["servers"]["tiny"]
    assert "tcmalloc" not in server["env"].get("LD_PRELOAD", "")
    assert "tcmalloc" not in server["settings"]["preload"]
    with pytest.raises(FleetError, match=r"fleet_preload: .*tcmalloc"):
        complete_study(local_host.plan(preload=["tcmalloc"]), proofs)


@pytest.mark.parametrize(
    ("release", "wanted", "interpreter"),
    [
        (
            {"ID": "ubuntu", "ID_LIKE": "debian", "VERSION_ID": "24.04"},
            {"g++", "python3.12-dev"},
            "/usr/bin/python3.12",
        ),
        (
            {"ID": "rocky", "ID_LIKE": "rhel fedora", "VERSION_ID": "9.5"},
            {"gcc-c++", "python3.12-devel"},
            "/usr/bin/python3.12",
        ),
        ({"ID": "debian", "VERSION_ID": "13"}, {"g++", "libnuma1"}, "/opt/python"),
    ],
)
def test_python_comes_from_the_distribution_else_from_the_user_else_from_uv(release, wanted, interpreter):
    facts, named, unnamed = (
        {"os_release": release, "cpu_flags": []},
        load_study({"fleet_interpreter": "/opt/python"}),
        load_study({}),
    )
    assert wanted <= set(os_packages(named, facts))
    assert interpreter_for(named.builds["default"], named, facts) == interpreter
    assert interpreter_for(unnamed.builds["default"], unnamed, facts) == (None if "opt" in interpreter else interpreter)


@pytest.mark.parametrize(
    ("restart", "slices", "together", "expected"),
    [
        ("run", 1, [], "a1 b1 a2 b2 b1 a1 b2 a2"),
        ("repeat", 1, [], "a1 a2 b1 b2 b1 b2 a1 a2"),
        ("repeat", 1, [["a", "b"]], "a1 b1 a2 b2 b1 a1 b2 a2"),
        ("repeat", 2, [["a", "b"]], "a1 b1 b1 a1 a2 b2 b2 a2 b1 a1 a1 b1 b2 a2 a2 b2"),
        ("repeat", 2, [], "a1 a1 a2 a2 b1 b1 b2 b2 b1 b1 b2 b2 a1 a1 a2 a2"),
        ("run", 2, [], "a1 a1 b1 b1 a2 a2 b2 b2 b1 b1 a1 a1 b2 b2 a2 a2"),
    ],
)
def test_repeats_are_interleaved(restart, slices, together, expected):
    points = [
        {"server": server, "workload": {"name": "w"}, "load": {"shape": "burst", "value": load}, "slice": {"number": n}}
        for load in "12"
        for server in "ab"
        for n in range(1, slices + 1)
    ]
    order = run_order(points, 2, restart, [Block(["a", "b"])], together)
    assert " ".join(points[index]["server"] + points[index]["load"]["value"] for index, _ in order) == expected
    assert [repeat for _, repeat in order] == [1] * len(points) + [2] * len(points)


def test_large_random_workloads_may_repeat_a_prompt_by_chance_and_small_ones_may_not():
    assert [chance_duplicates(prompts, 150_000) for prompts in (1, 8, 100, 1000)] == [0, 0, 1, 10]


@given(st.lists(ONE_LINE, max_size=4))
def test_arguments_survive_a_unit_file(argv):
    line = exec_line(argv)
    assert not re.search("[%$]", line.replace("%%", "").replace("$$", ""))
    assert [word.replace("%%", "%").replace("$$", "$") for word in shlex.split(line)] == argv


@given(ONE_LINE)
def test_values_survive_an_environment_file(value):
    inside = re.fullmatch(r'"((?:[^"\\$`]|\\["\\$`])*)"', environment_value(value))
    assert re.sub(r"\\(.)", r"\1", inside[1]) == value


@given(st.sets(st.integers(0, 400)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == sorted(cpus)
