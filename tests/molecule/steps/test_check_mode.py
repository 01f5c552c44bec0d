def test_check_mode_changes_no_host_and_writes_no_results(lab):
    assert lab.hosts
    assert {name: lab.changes_since_boot(name) for name in lab.hosts} == {name: [] for name in lab.hosts}
    assert not lab.results.exists()
