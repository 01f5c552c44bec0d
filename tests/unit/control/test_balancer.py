"""The files that `serve` writes for HAProxy and Prometheus, as those programs read them."""

import http.client
import os
import shutil
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import yaml
from vllm_fleet.common.files import write_json
from vllm_fleet.control.balancer.alerts import alert_rules
from vllm_fleet.control.balancer.files import drop_servers, enter_servers
from vllm_fleet.control.balancer.haproxy import PORT_OFFSET, haproxy_config
from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts import tree
from tests.hosts.host import wait_until
from tests.unit.in_process import remote_for
from tests.unit.ports import reserved_port

ODD_NAME = 'a "model" {{ 1 }}\\ #\nlisten é'
HAPROXY = "/usr/sbin/haproxy"
HARDWARE = {"cpu": "Neoverse-V2", "physical_cores": 64}


def backend(host="a", **changes):
    usual = {"server": "tiny", "model": "tiny", "address": "192.0.2.1:8000", "port": 8000, "is_public": True}
    return {"host": host, **usual, "slo": None, "routing": "least connections", "highest_rate": None} | changes


def need(program):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"it needs {program}")


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.inventory = ["a", "b"]
        self.variables = {}

    def remote(self, host):
        variables = {"fleet_results_dir": str(self.folder), "fleet_study": "s", "fleet_models": {"m": {"id": "x/y"}}}
        remote = remote_for(variables | self.variables, name=host)
        remote._play = SimpleNamespace(inventory_hosts=self.inventory)
        return remote

    def serve(self, host, names=("one",), keep=(), hardware=HARDWARE):
        servers = {name: {"model": "m", "variant": "default", "kind": "serve"} for name in names}
        listings = [
            {"name": name, "model": name, "url": f"http://{host}:8000", "port": 8000, "listen": "::", "needs_key": True}
            for name in names
        ]
        remote = self.remote(host)
        enter_servers(remote, {"servers": servers, "keep": keep, "host": hardware}, listings)
        return remote

    def text(self, name="haproxy.cfg"):
        return (self.folder / "_serving" / name).read_text()

    def addresses(self):
        return [line.split()[-1] for line in self.text().splitlines() if line.startswith("    server ")]

    def count(self, study, slo="ttft:p95<3s", **changes):
        fleet = {"host": "a", **HARDWARE, "model": "m", "variant": "default", "hosts": 4, "is_confirmed": False}
        fleet |= {"routing": "least connections", "peak_rate": 7.0, "highest_rate": 8.0, "margin": 0.1}
        fleet |= {"worst_window_ms": {}, "step_seconds": {}, "replays": [], "texts_a_request": 1, **changes}
        write_json(self.folder / study / "report.json", {"slo": slo, "groups": [{"capacity": [{"fleet": fleet}]}]})


def test_the_files_have_every_served_host_of_the_inventory_whichever_was_changed(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.serve("b", names=["one", "two"])
    fleet.serve("a")
    fleet.serve("b", keep=["two"])
    assert (fleet.addresses(), fleet.text().count("bind :808")) == (["a:8000", "b:8000", "b:8000"], 2)
    drop_servers(fleet.remote("b"), ["two"])
    assert fleet.addresses() == ["a:8000", "b:8000"]
    fleet.inventory = ["a"]
    fleet.serve("a")
    assert fleet.addresses() == ["a:8000"]
    drop_servers(fleet.remote("a"), None)
    assert not (tmp_path / "_serving/haproxy.cfg").exists()


def test_the_routing_and_the_limit_are_those_confirmed_for_that_type_of_host(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.count("s", highest_rate=4.0)
    fleet.count("s-capacity", routing="conversations", is_confirmed=True, texts_a_request=4)
    fleet.serve("a", hardware=HARDWARE | {"physical_cores": 8})
    assert ("stick on" in fleet.text(), "alert:" in fleet.text("alerts.yml")) == (False, False)
    fleet.serve("a")
    assert "stick on" in fleet.text()
    expressions = [rule["expr"] for rule in yaml.safe_load(fleet.text("alerts.yml"))["groups"][0]["rules"]]
    assert [expression.split()[-1] for expression in expressions] == ["3", "7.2"]


def warnings_of(remote):
    return " ".join(event.text for event in remote.events if event.kind == "warning")


@pytest.mark.parametrize(("content", "warning"), [(None, ""), ("{", "report.json cannot be read")])
def test_a_server_keeps_its_routing_and_its_limit_when_its_report_is_lost(tmp_path, content, warning):
    fleet = Fleet(tmp_path)
    fleet.count("s", routing="conversations")
    fleet.serve("a")
    before = fleet.text(), fleet.text("alerts.yml")
    report = tmp_path / "s/report.json"
    report.write_text(content) if content else report.unlink()
    said = warnings_of(fleet.serve("a"))
    assert (fleet.text(), fleet.text("alerts.yml")) == before
    assert (warning in said, bool(said)) == (True, bool(warning))


def test_a_count_of_another_type_of_host_is_a_warning_and_no_count_at_all_is_not(tmp_path):
    fleet = Fleet(tmp_path)
    remote = fleet.serve("a")
    assert (warnings_of(remote), "has no count of hosts for m" in remote.events[0].text) == ("", True)
    fleet.count("s", cpu="another")
    assert "has no count of hosts for m" in warnings_of(fleet.serve("a"))


def test_the_limit_on_load_is_that_for_the_served_slo_or_else_a_warning(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.variables = {"fleet_slo": "ttft:p95<3000ms"}
    fleet.count("s-capacity", slo="ttft:p95<30s", highest_rate=80.0, is_confirmed=True)
    assert "has the limit for ttft:p95<30s, which is not fleet_slo" in warnings_of(fleet.serve("a"))
    fleet.count("s")
    assert (warnings_of(fleet.serve("a")), "> 1.8" in fleet.text("alerts.yml")) == ("", True)


def test_the_limit_is_that_of_the_slowest_instance_even_if_a_faster_one_is_confirmed(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.count("s", host="slow", highest_rate=4.0)
    fleet.count("s-capacity", host="fast", is_confirmed=True)
    fleet.serve("a")
    assert "> 0.9" in fleet.text("alerts.yml")


def test_a_count_of_one_host_leaves_the_routing_as_it_is(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.count("s", routing="conversations")
    fleet.serve("a")
    fleet.count("s", hosts=1)
    fleet.serve("a")
    assert "stick on" in fleet.text()


def test_a_fault_on_the_controller_does_not_stop_a_rollout(tmp_path):
    (tmp_path / "_serving").touch()
    assert "are out of date" in Fleet(tmp_path).serve("a").events[0].text


def test_a_server_without_a_key_is_never_opened_to_the_network():
    assert "bind 127.0.0.1:8080" in haproxy_config([backend(), backend("b", is_public=False)])


class SaysItsPort(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Port", self.server.server_port)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.host
def test_haproxy_keeps_a_named_conversation_on_its_host_and_deals_out_the_rest(tmp_path):
    need(HAPROXY)
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), SaysItsPort) for _ in range(3)]
    port = reserved_port()
    keys = {"model": ODD_NAME, "port": port - PORT_OFFSET, "is_public": False, "routing": "conversations"}
    backends = [backend(ODD_NAME, address=f"127.0.0.1:{each.server_port}", **keys) for each in servers]
    (tmp_path / "haproxy.cfg").write_text(haproxy_config(backends))

    def answered_by(headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", "/", headers=headers)
            return connection.getresponse().getheader("Port")

    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    balancer = subprocess.Popen([HAPROXY, "-db", "-f", tmp_path / "haproxy.cfg"])
    try:
        wait_until(Endpoint(f"http://127.0.0.1:{port}").is_open, "HAProxy")
        names = [f"{'long, ' * 20}{number}" for number in range(7)]
        turns = [[answered_by({"X-Conversation-Id": name}) for name in names] for _ in range(3)]
        assert turns[0] == turns[1] == turns[2] and len(set(turns[0])) == 3
        assert len({answered_by({}) for _ in range(9)}) == 3
    finally:
        balancer.kill()
        balancer.wait()
        for server in servers:
            server.shutdown()


@pytest.mark.host
@pytest.mark.parametrize(
    ("slow_a_minute", "finished_a_minute", "firing"),
    [(2, 100, []), (20, 100, ["VllmMissesSlo"]), (2, 115, ["VllmNearItsLimit"])],
)
def test_promtool_takes_the_rules_and_each_fires_when_it_should(tmp_path, slow_a_minute, finished_a_minute, firing):
    need("apt-get")
    slo = "ttft:p95<2500ms,tpot:mean<100ms,e2el:p99<50ms"
    (tmp_path / "alerts.yml").write_text(alert_rules([backend(model=ODD_NAME, slo=slo, highest_rate=2)]))
    tree.run(tree.promtool(), "check", "rules", tmp_path / "alerts.yml")
    labels = 'instance="a",model_name="a \\"model\\" {{ 1 }}\\\\ #\\nlisten é"'
    gains = {
        f'vllm:time_to_first_token_seconds_bucket{{{labels},le="2.5"}}': 100 - slow_a_minute,
        f'vllm:time_to_first_token_seconds_bucket{{{labels},le="5.0"}}': 100,
        f'vllm:time_to_first_token_seconds_bucket{{{labels},le="+Inf"}}': 100,
        f'vllm:e2e_request_latency_seconds_bucket{{{labels},le="0.3"}}': 100,
        f'vllm:e2e_request_latency_seconds_bucket{{{labels},le="+Inf"}}': 100,
        f"vllm:request_time_per_output_token_seconds_sum{{{labels}}}": 9,
        f"vllm:request_time_per_output_token_seconds_count{{{labels}}}": 100,
        f'vllm:request_success_total{{{labels},finished_reason="stop"}}': finished_a_minute,
    }
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "15m"}
    check["exp_samples"] = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    series = [{"series": name, "values": f"0+{gain}x20"} for name, gain in gains.items()]
    test = {
        "rule_files": ["alerts.yml"],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump(test))
    assert "SUCCESS" in tree.run(tree.promtool(), "test", "rules", tmp_path / "test.yml")
