"""The public roles, from a repository of a team's own. The tests run in order, each on what the one before left."""

import re

import pexpect
from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts.tree import USER
from tests.molecule.stored import ROOT, assert_each_planned_run_is_sound_once
from tests.molecule.team.passwords import API_KEY, SUDO_PASSWORD, VAULT_PASSWORD

HOSTS = ["first", "second"]


def changes(command):
    return {host: int(count) for host, count in re.findall(r"(\w+) : ok=\d+ changed=(\d+)", command.output)}


def test_without_the_sudo_password_the_remedy_is_named(team):
    assert "Give the right one with -K" in team.start("vllm-fleet", "plan", sudo=False).finish(1).output


def test_the_roles_measure_under_the_free_strategy(team, lab):
    team.start("ansible-playbook", "measure.yml").finish()
    for name in HOSTS:
        assert_each_planned_run_is_sound_once(lab.results / "default" / name, count=1)
        assert (team.folder / f"{name}.report").read_text() == str(lab.results / "default/report.md")
    report = (lab.results / "default/report.md").read_text()
    assert all(name in report for name in HOSTS)
    assert "database" not in report


def test_our_playbook_finds_it_all_done_but_for_a_unit_that_somebody_changed(team, lab):
    unit = lab["first"].path("/etc/systemd/system/vllm-fleet-server-tiny.service")
    ours = unit.read_text()
    unit.write_text(ours.replace("NoNewPrivileges=", "#NoNewPrivileges="))
    foreseen = team.start("ansible-playbook", "vllm_fleet.cpu.provision", "--check", "--diff").finish()
    assert "-#NoNewPrivileges=" in foreseen.output
    assert unit.read_text() != ours
    done = team.start("ansible-playbook", "vllm_fleet.cpu.site").finish()
    assert changes(foreseen) == {"database": 0, "first": 1, "second": 0}
    # The report advises commands like the one that wrote it, so whichever host comes first writes it anew.
    assert changes(done) in ({"database": 0, "first": 2, "second": 0}, {"database": 0, "first": 1, "second": 1})
    assert unit.read_text() == ours


def test_our_command_asks_for_the_passwords(team):
    arguments = ["status", "--json", "-K", "--ask-vault-pass", *team.login]
    options = {"cwd": team.folder, "env": team.environment, "encoding": "utf-8", "timeout": 300}
    child = pexpect.spawn(str(team.bin / "vllm-fleet"), arguments, **options)
    for prompt, answer in (("BECOME password: ", SUDO_PASSWORD), ("Vault password: ", VAULT_PASSWORD)):
        child.expect(prompt)
        child.sendline(answer)
    output = child.read()
    assert child.wait() == 0, output
    assert output.count('"state": "done"') == len(HOSTS)
    assert SUDO_PASSWORD not in output


def test_serve_goes_between_their_own_tasks_one_host_at_a_time(team, lab):
    deployed = team.start("ansible-playbook", "deploy.yml", "-vvv", "--diff").finish()
    urls = {name: f"http://{lab[name].address}:{lab[name].first_port}" for name in HOSTS}
    expected = [line for name in HOSTS for line in (f"out {name}", f"in {name} {urls[name]}")]
    assert (team.folder / "balancer.log").read_text().splitlines() == expected
    for url in urls.values():
        assert [Endpoint(url, key).request("/v1/models", timeout=10)[0] for key in (API_KEY, None)] == [200, 401]
    assert not [secret for secret in (API_KEY, SUDO_PASSWORD) if secret in deployed.output]
    assert changes(team.start("ansible-playbook", "deploy.yml", "--check", "-l", "first").finish()) == {"first": 0}


def test_teardown_stops_a_served_model_only_when_asked_and_then_removes_ours(team, lab):
    assert "would stop the served model tiny" in team.start("ansible-playbook", "remove.yml").finish(2).output
    for name in HOSTS:
        assert Endpoint(f"http://{lab[name].address}:{lab[name].first_port}", API_KEY).version()
    team.start("ansible-playbook", "remove.yml", "-e", "fleet_stop_running=true").finish()
    for name in HOSTS:
        assert not list(lab[name].path("/etc/systemd/system").glob("vllm-fleet*"))
        assert not lab[name].path(f"{ROOT}/config").exists()


def test_the_unrelated_host_saw_no_login(lab):
    assert f"for {USER} from" in lab["first"].journal("--unit=ssh")
    assert USER not in lab["database"].journal("--unit=ssh")
