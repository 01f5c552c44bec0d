"""`serve` does no more than it was asked: preflight, the host's module and the agent's record, without systemd."""

import json
from pathlib import Path

import pytest
from vllm_fleet.common.errors import DamagedFile, FleetError
from vllm_fleet.common.files import write_json
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.serving_hashes import serving_fingerprint
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED
from vllm_fleet.control.preflight.plan_host import assess
from vllm_fleet.control.provision.secrets import secrets_for_plan
from vllm_fleet.control.serve.current_servers import CurrentSet, servers_to_remove
from vllm_fleet.control.serve.rollout import swap_servers
from vllm_fleet.control.serve.unit_changes import UnitFiles, changes_between
from vllm_fleet.host.inspect import current_servers as current_servers_info
from vllm_fleet.host.inspect import installed as installed_info
from vllm_fleet.host.inspect.live_units import InstalledServer
from vllm_fleet.host.main import run_command
from vllm_fleet.host.serve.staged_and_last_good import proven_servers, remaining_servers, staged_servers, store_proven
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.plan.for_serving import complete_serving
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.study.servers import require_something_to_serve
from vllm_fleet.study.variables import load_study

from tests.released import plans
from tests.released.releases import RELEASES, read_json
from tests.unit.request_log.logs import support_rows, workload_of

FIRST, SECOND, THIRD = (f'the-{which}-key-$HOME-%i-"\\' for which in ("first", "second", "third"))
MODELS = {"full": {"id": "acme/full"}, "small": {"id": "acme/small"}}
BOTH = {"full": None, "small": {"port": 8001}}
ALONE = {"models": {"full": MODELS["full"]}}


class Refused(Exception):
    pass


class ServingHost:
    """Stands for the controller's view of a host, whose root is a temporary folder."""

    name = "host"
    check_mode = False

    def __init__(self, folder):
        self.paths = HostPaths(folder)
        self.paths.units = folder / "units"
        for path in (self.paths.staged, self.paths.serving):
            path.mkdir(parents=True)
        self.facts = plans.FACTS

    def call(self, call):
        answer = run_command(Machine(self.paths), call.command, call.request)["answer"]
        assert "-key-" not in json.dumps(answer)
        return answer

    def aim(self, **variables):
        variables = {"models": MODELS, "workloads": {"w": {"prompts": 4, "concurrency": 2}}} | variables
        self.variables = {f"fleet_{name}": value for name, value in variables.items()}
        self.study = load_study(self.variables)

    def check(self, **variables):
        self.aim(**variables)
        require_something_to_serve(self.study)
        on_host = {
            "private_variables": installed_info.private_variables(self.paths),
            "serving_ports": [server.port for server in self.served.values()],
        }
        assessment = assess(self, "serve", self.facts, NOTHING_INSTALLED | on_host)
        if assessment["problems"]:
            raise Refused("\n".join(assessment["problems"]))
        return assessment["plan"]

    def serve(self, **variables):
        sized = self.check(**variables)
        plan = complete_serving(sized, expected_proofs(sized["builds"]))
        secrets = secrets_for_plan(self.study, plan)
        write_json(self.paths.serving_plan, plan)
        write_json(self.paths.secrets, secrets)
        for unit in plan["units"].values():
            Path(unit["unit_file"]).write_text(plans.render("served.service.j2", plan, unit))
            Path(unit["env_file"]).write_text(plans.render("server.env.j2", plan, unit))
        for name, model in plan["models"].items():
            Path(model["path"]).mkdir(parents=True, exist_ok=True)
            Path(model["path"], "config.json").write_text(json.dumps(plans.FACTS["models"][name]["config"]))
            Path(model["path"], "model.safetensors").write_bytes(b"weights")
        proven = proven_servers(self.paths)
        store_proven(self.paths, staged_servers(self.paths, serving_fingerprint(plan, secrets), proven), proven)
        return self.served

    def remove(self, **variables):
        self.aim(**variables)
        return [server.name for server in remaining_servers(proven_servers(self.paths), servers_to_remove(self))]

    @property
    def served(self):
        return {server.name: server for server in proven_servers(self.paths)}


@pytest.fixture
def host(tmp_path, monkeypatch):
    for variable in ("FLEET_API_KEY", "FLEET_OLD_API_KEY", "FLEET_METRICS_KEY"):
        monkeypatch.delenv(variable, raising=False)
    # A real unit could not see a root in the temporary folder.
    monkeypatch.setattr("vllm_fleet.plan.for_serving.setup_problems", lambda *_: [])
    return ServingHost(tmp_path)


@pytest.mark.parametrize("only", [{"only_models": "small"}, {"only_models": "acme/small"}, {"only_precisions": "w8a8"}])
def test_a_filter_changes_or_removes_only_what_it_names(host, only):
    before = host.serve(serve=BOTH, api_key=FIRST)
    assert host.serve(serve=BOTH, **only) == before
    after = host.serve(serve=BOTH, max_num_seqs=7, **only)
    assert after["full"] == before["full"]
    assert "--max-num-seqs 7" in after["small"].unit_text
    assert host.remove(**only) == ["full"]


def test_servers_started_one_by_one_are_those_of_the_whole_list(host):
    assert list(host.serve(serve=BOTH, only_models="small")) == ["small"]
    both = host.serve(serve=BOTH, only_models="full")
    assert host.serve(serve=BOTH) == both


def test_a_removal_takes_all_or_a_model_that_the_inventory_has_lost(host):
    host.serve(serve=BOTH)
    assert host.remove() == []
    assert host.remove(only_models=["full", "small"]) == []
    assert host.remove(only_models="small", **ALONE) == ["full"]


@pytest.mark.parametrize(
    "only", [{"only_models": "smal"}, {"only_models": ["small", "gone"]}, {"only_models": ""}, {"only_precisions": "q"}]
)
def test_removing_what_neither_the_host_nor_the_inventory_knows_is_an_error(host, only):
    host.serve(serve=BOTH)
    with pytest.raises(FleetError, match="matches nothing on this host, which serves full, small"):
        host.remove(**only)


@pytest.mark.parametrize("only", [{"only_models": "small"}, {"only_models": "acme/small"}, {"only_precisions": "w8a8"}])
def test_a_removal_that_is_repeated_changes_nothing(host, only):
    host.aim(serve_state="removed", **only)
    assert swap_servers(host, None) == {"changed": False, "servers": []}
    host.serve(**ALONE)
    host.aim(serve_state="removed", **only)
    assert swap_servers(host, None) == {"changed": False, "servers": []}
    assert host.remove(only_models=["small", "full"]) == []


def test_a_tuning_is_dropped_only_if_that_is_asked_for(host):
    own = ALONE | {"max_num_seqs": 64}
    host.serve(**own, tuned={"full": {"max_num_seqs": 7, "enforce_eager": False}})
    with pytest.raises(Refused, match=r"full would lose its tuned max_num_seqs\. .*-i, or give `--allow tuning`"):
        host.check(**own)
    host.check(**own, tuned={"full": {"max_num_seqs": 9}})
    host.check(**ALONE, max_num_seqs=7)
    host.check(**own, variants={"default": {"max_num_seqs": 9}})
    host.serve(**own, allow="tuning")
    host.check(**ALONE)


def test_a_revoked_key_that_is_left_in_the_shell_does_not_come_back(host, monkeypatch):
    host.serve(**ALONE, api_key=SECOND)
    monkeypatch.setenv("FLEET_OLD_API_KEY", FIRST)
    with pytest.raises(Refused, match=r"FLEET_OLD_API_KEY in this shell.*would open the host.*`--allow key`"):
        host.check(**ALONE)
    host.check(**ALONE, allow="key")
    host.serve(**ALONE, old_api_key=FIRST)
    host.check(**ALONE)


@pytest.mark.parametrize(("changes", "needed"), [({}, "port 8000"), ({"port": 8001}, "the cores of CPUs 0-")])
def test_a_model_that_cannot_run_beside_another_replaces_it_only_if_allowed(host, changes, needed):
    host.serve(only_models="full")
    with pytest.raises(Refused, match=f"small needs {needed}.*--allow stop"):
        host.check(only_models="small", **changes)
    assert list(host.serve(only_models="small", allow="stop", **changes)) == ["small"]


def test_a_model_runs_beside_another_if_there_is_memory_for_both(host):
    kv = int(plans.FACTS["topology"]["nodes"][0]["total_bytes"] / 2**30 * 0.6)
    first = host.serve(only_models="full", omp_threads_bind="0-3", kv_cache_gib=kv)["full"]
    beside = {"only_models": "small", "port": 8001, "omp_threads_bind": "4-7"}
    with pytest.raises(Refused, match="Together the servers need"):
        host.check(kv_cache_gib=kv, **beside)
    assert host.serve(kv_cache_gib=1, allow="stop", **beside)["full"] == first


@pytest.mark.parametrize("shared", [{"api_key": SECOND}, {"metrics_key": SECOND}, {"listen": "0.0.0.0"}])
def test_a_filter_cannot_change_what_the_servers_share(host, shared):
    host.serve(serve=BOTH, api_key=FIRST)
    with pytest.raises(Refused, match="would also change full, which the filter leaves out"):
        host.check(serve=BOTH, only_models="small", allow=["key", "address"], **shared)


@pytest.mark.parametrize(
    ("before", "unasked", "kind", "asked"),
    [
        ({"models": MODELS, "serve": BOTH}, {}, "stop", {"serve": {"full": None}}),
        (
            {},
            {"models": {"full": {"id": "acme/newer"}}},
            "address",
            {"models": {"full": {"id": "acme/newer", "served_name": "newer"}}},
        ),
        ({"port": 9000}, {"variants": {"new": {}}}, "address", {"variants": {"new": {}}, "port": "8000"}),
        ({"max_model_len": 2048}, {"tuned": {"full": {"max_model_len": 1024}}}, "context", {"max_model_len": "1024"}),
    ],
)
def test_what_locks_clients_out_needs_a_variable_or_its_own_flag(host, before, unasked, kind, asked):
    host.serve(**ALONE | before)
    others = sorted({"stop", "address", "key", "context"} - {kind})
    with pytest.raises(Refused, match=f"would .*`--allow {kind}`"):
        host.check(**ALONE | unasked, allow=others)
    host.check(**ALONE | unasked, allow=kind)
    host.check(**ALONE | asked)


def test_a_context_that_sizing_narrows_is_refused(host):
    host.serve(**ALONE)
    (stored,) = read_json(host.paths.proven)
    stored["unit_text"] = stored["unit_text"].replace("--max-model-len ", "--max-model-len 1")
    write_json(host.paths.proven, [stored])
    with pytest.raises(Refused, match=r"would refuse those over.*Set fleet_max_model_len, or give `--allow context`"):
        host.check(**ALONE)


@pytest.mark.parametrize("text", ["{", "7", "[7]", '[{"unit": "x"}]'])
def test_a_damaged_record_of_what_is_served_is_known_as_such(host, text):
    host.paths.proven.write_text(text)
    with pytest.raises(DamagedFile):
        proven_servers(host.paths)
    assert CurrentSet(host).servers == installed_info.private_variables(host.paths) == []


def test_a_later_releases_record_of_what_is_served_is_refused(host):
    write_json(host.paths.proven, [{"format_version": 99}])
    with pytest.raises(FleetError, match="Upgrade vllm-fleet"):
        current_servers_info.read_current_servers(Machine(host.paths), "salt")


def test_a_new_variant_of_the_same_model_stops_nothing_for_its_clients(host):
    host.serve(**ALONE)
    assert list(host.serve(**ALONE, variants={"new": {"max_num_seqs": 7}})) == ["full-new"]


def test_the_documented_rotation_keeps_the_address(host, monkeypatch):
    with pytest.raises(Refused, match="needs an API key"):
        host.check(**ALONE, listen="0.0.0.0")
    host.serve(**ALONE)
    monkeypatch.setenv("FLEET_API_KEY", FIRST)
    unit = host.serve(**ALONE, listen="0.0.0.0", port=9000)["full"].unit_text
    monkeypatch.setenv("FLEET_API_KEY", SECOND)
    monkeypatch.setenv("FLEET_OLD_API_KEY", FIRST)
    host.serve(**ALONE)
    monkeypatch.delenv("FLEET_OLD_API_KEY")
    monkeypatch.setenv("FLEET_API_KEY", FIRST)
    with pytest.raises(Refused, match="is this host's old key"):
        host.check(**ALONE, remove_keys="old")
    monkeypatch.setenv("FLEET_API_KEY", SECOND)
    server = host.serve(**ALONE, remove_keys="old")["full"]
    assert (server.unit_text, server.key, server.other_keys) == (unit, SECOND, {})
    assert "--host 0.0.0.0 --port 9000" in unit


def test_the_hosts_own_key_is_enough_for_the_network(host):
    host.serve(**ALONE, api_key=FIRST)
    server = host.serve(**ALONE, listen="0.0.0.0")["full"]
    assert (server.key, server.on_network) == (FIRST, True)
    with pytest.raises(Refused, match="needs an API key"):
        host.check(**ALONE, remove_keys="api")
    assert host.serve(**ALONE, remove_keys="api", listen="127.0.0.1")["full"].key is None


@pytest.mark.parametrize(
    ("keys", "variable"),
    [
        ({}, "api_key"),
        ({"api_key": FIRST}, "api_key"),
        ({"api_key": FIRST, "old_api_key": SECOND}, "old_api_key"),
        ({"api_key": FIRST, "metrics_key": SECOND}, "metrics_key"),
    ],
)
def test_a_stray_key_in_the_shell_locks_nobody_out(host, monkeypatch, keys, variable):
    host.serve(**ALONE, **keys)
    monkeypatch.setenv(f"FLEET_{variable.upper()}", THIRD)
    with pytest.raises(Refused, match=f"FLEET_{variable.upper()} in this shell.*`--allow key`"):
        host.check(**ALONE)
    host.check(**ALONE, allow="key")
    host.check(**ALONE, **{variable: THIRD})


def test_a_server_that_another_controller_started_since_preflight_is_not_stopped(host):
    plan = host.check(**ALONE)
    host.serve(only_models="small")
    host.aim(**ALONE)
    assert "small would stop" in CurrentSet(host).refusals(plan)[0]


def test_a_host_that_lost_its_record_is_known_by_its_units(host):
    host.paths.units.mkdir()
    for server in host.serve(serve=BOTH, listen="0.0.0.0", api_key=FIRST).values():
        Path(host.paths.units, server.unit).write_text(server.unit_text)
        Path(server.env_file).write_text(server.env_text)
    host.paths.proven.unlink()
    with pytest.raises(Refused, match="small would stop"):
        host.check(**ALONE)
    with pytest.raises(FleetError, match="no record that small works"):
        host.remove(only_models="small")


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_the_units_of_every_release_are_read(release):
    for files in read_json(release / "plans.json")["served"].values():
        texts = list(files.items())
        for unit, text in [each for each in texts if each[0].endswith(".service")]:
            (env_text,) = (env for path, env in texts if f"EnvironmentFile={path}\n" in text)
            stored = InstalledServer(unit, text, env_text)
            server = current_servers_info.current_server(Machine(plans.PATHS), stored, "salt")
            assert f"--host {server['listen']} --port {server['port']} " in text
            assert f"--max-model-len {server['max_model_len']} " in text
            assert {"kv_cache_gib", "omp_threads_bind", "dtype"} <= server["settings"].keys()


def test_the_preview_shows_a_change_of_account():
    changes = changes_between(UnitFiles("User=llm\n", "", {}), UnitFiles("User=vllm-fleet\n", "", {}))
    assert changes == ["account: llm -> vllm-fleet"]


def test_a_new_log_takes_no_name_and_no_tools_from_clients_unasked(host, tmp_path):
    def serving(rows, **more):
        return ALONE | {"workloads": workload_of(tmp_path, rows), "cache_dir": str(tmp_path / "cache"), **more}

    host.facts = plans.FACTS | {
        "models": {"full": plans.FACTS["models"]["full"] | {"chat_template": "{{ tools }}<tool_call>"}}
    }
    assert "acme/full support-bot" in host.serve(**serving(support_rows()))["full"].unit_text
    with pytest.raises(Refused, match=r"(?s)clients ask for support-bot.*--allow address.*refuse them.*--allow tools"):
        host.serve(**serving(["a plain prompt"]))
    after = host.serve(**serving(["a plain prompt"], allow=["address"], tool_parser="hermes"))
    assert "support-bot" not in after["full"].unit_text
