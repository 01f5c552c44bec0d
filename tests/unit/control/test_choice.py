"""Which hosts our playbooks and roles take for theirs."""

import json
import re

import pytest

pytestmark = pytest.mark.host
SLOW = pytest.mark.slow

OURS = {"fleet_preset": "rag"}
DECIDED = {"fleet_decided": {"slo": "ttft:p95<3s"}}
MODELS = json.dumps({"fleet_models": {"tiny": {"id": "a/b"}}})


def reached(output):
    """The hosts that got as far as the report, which needs no login."""
    task = re.search(r"Write the report\] \*+\n(.*?)\n\n", output, re.DOTALL)
    return sorted(re.findall(r"^ok: \[(\w+)\]", task[1], re.MULTILINE)) if task else []


@pytest.mark.parametrize(
    ("hosts", "options", "chosen"),
    [
        pytest.param({"a": OURS, "db": {}}, [], ["a"], id="a host with no variable", marks=SLOW),
        pytest.param({"a": OURS, "db": {}}, ["-e", "fleet_repeats=2"], ["a"], id="-e draws none in"),
        pytest.param({"a": OURS, "db": {}}, ["-e", MODELS], ["a"], id="nor does one more model", marks=SLOW),
        pytest.param({"a": OURS, "db": {}}, ["-l", "db"], [], id="nor does a limit", marks=SLOW),
        pytest.param(
            {"a": OURS, "b": {}}, ["-l", "b", "-e", MODELS], ["b"], id="but a study for it alone does", marks=SLOW
        ),
        pytest.param({"a": {}, "b": {}}, ["-e", MODELS], ["a", "b"], id="no host has one", marks=SLOW),
        pytest.param(
            {"a": {"fleet_price_per_hour": 1}, "b": {}},
            ["-e", MODELS],
            ["a", "b"],
            id="a whole study in -e",
            marks=SLOW,
        ),
        pytest.param({"a": OURS | DECIDED, "db": DECIDED}, [], ["a"], id="nor does the inventory of a decision"),
        pytest.param({"a": OURS, "b": OURS}, ["-e", "fleet_hosts=b"], ["b"], id="the pattern", marks=SLOW),
        pytest.param({"a": OURS, "db": {}}, ["-e", "fleet_preset=rag"], ["a"], id="-e hides no variable of a host's"),
    ],
)
def test_a_playbook_takes_only_the_chosen_hosts(repository, hosts, options, chosen):
    repository.hosts = hosts
    output = repository.play("vllm_fleet.cpu.report", *options)
    assert reached(output) == chosen
    assert ("Not selected, because they have no fleet_ variable of their own: db." in output) == ("db" in hosts)


def test_the_hosts_keep_the_order_of_their_pattern(repository):
    repository.hosts = dict.fromkeys("abcd", OURS)
    shown = {"hosts": "{{ hostvars.localhost.vllm_fleet_group | default('none') }}", "gather_facts": False}
    shown["tasks"] = [{"assert": {"that": "ansible_play_hosts | join == 'cadb'"}}]
    output = repository.play([{"import_playbook": "vllm_fleet.cpu.report"}, shown], "-e", "fleet_hosts=c,a,d,b")
    assert output.count("All assertions passed") == 4


def test_a_pattern_in_the_inventory_holds_too(repository):
    repository.hosts = {"a": OURS, "b": OURS}
    repository.write("inventory/group_vars/all.yml", "fleet_hosts: b")
    assert reached(repository.play("vllm_fleet.cpu.report")) == ["b"]


def test_an_import_passes_its_variables_on_and_refuses_those_that_ansible_leaves_unread(repository):
    repository.hosts = {"a": OURS, "b": OURS, "db": {}}
    playbook = [{"import_playbook": "vllm_fleet.cpu.report", "vars": {"fleet_hosts": "b,db"}}]
    repository.write("group_vars/all.yml", "{other: 1}")
    assert reached(repository.play(playbook)) == ["b"]
    repository.write("group_vars/all.yml", "{fleet_repeats: 5, other: 1}")
    output = repository.play(playbook, code=2)
    assert reached(output) == []
    assert f"in {repository.folder}, so these would not apply: fleet_repeats." in output


def test_a_host_that_one_import_took_is_not_taken_by_the_next(repository):
    repository.hosts = {"a": OURS, "db": {}}
    first = {"import_playbook": "vllm_fleet.cpu.report", "vars": {"fleet_hosts": "db", **OURS}}
    second = {"import_playbook": "vllm_fleet.cpu.report", "vars": {"fleet_repeats": 2}}
    _, *imports = repository.play([first, second]).split("PLAY [Select the hosts and check their variables]")
    assert list(map(reached, imports)) == [["db"], ["a"]]


def test_a_role_logs_in_to_no_host_that_is_not_ours_and_still_returns(repository):
    repository.hosts["db"] = {"ansible_connection": "ssh", "ansible_ssh_executable": "/bin/false"}
    plays = []
    for role in ("provision", "bench", "collect", "serve", "teardown"):
        returned = {"assert": {"that": [f"{role}_result.problems | default([]) == []", f"{role}_result is mapping"]}}
        plays.append({"hosts": "db", "gather_facts": False, "roles": [f"vllm_fleet.cpu.{role}"], "tasks": [returned]})
    assert repository.play(plays).count("Not selected") == len(plays)
