"""Commands that need no host give the released answers to the released files. Only sentences may differ."""

import shlex

import pytest

from tests.released import observe
from tests.released.keys import broken_keys, key_types
from tests.released.releases import RELEASES, differences, read_json

CASES = [
    pytest.param(release, name, id=f"{release.name}-{name}")
    for release in RELEASES
    for name in read_json(release / "answers.json")
]
# Those releases divided a rate by a closed loop's throughput, and judged its opening volley.
FROM_CLOSED_LOOPS = (
    *(f".groups[{group}].order.{key} " for group in (0, 2) for key in ("hosts", "cost_per_hour")),
    *(f".groups[{group}].capacity[{server}].hosts_" for group, server in ((0, 0), (0, 1), (2, 0))),
    *(f".groups[2].capacity[0].points[1].{key}" for key in ("observed_ms", "requests ", "good_share ", "goodput ")),
)
# Their quality check passed servers whose decoding was broken, so it can fail one but no longer pass it.
FROM_THE_OLD_CHECK = tuple(f".groups[{group}].comparisons[0].quality.verdict " for group in (0, 1))
# A corrected wrong result is no break. That release called a server fastest at a load at which it missed the SLO.
CORRECTED = {
    ("6f42509", "report"): (
        ".groups[0].fastest.ahead_of ",
        ".groups[0].fastest.not_ranked ",
        ".groups[2].fastest.load.value ",
        *FROM_CLOSED_LOOPS,
        *FROM_THE_OLD_CHECK,
    ),
    # Its two builds are of one version, so their verdict no longer takes the first screen.
    ("7c41194", "report"): (".summary ", *FROM_CLOSED_LOOPS, *FROM_THE_OLD_CHECK),
}


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_released_command_line_gives_the_released_answer(release, name, tmp_path):
    released = read_json(release / "answers.json")[name]
    observe.copy_inputs(release, tmp_path)
    today = observe.answer_to(shlex.split(read_json(release / "inputs/commands.json")[name]), tmp_path)

    assert today["exit_code"] == released["exit_code"]
    assert broken_keys(read_json(release / "keys.json")[name], key_types(today["json"])) == []
    for part in ("files", "columns"):
        assert set(released.get(part, [])) <= set(today.get(part, []))
    if name.startswith("size"):
        # Sizing may learn to choose better, but stored runs are found by how it describes the host.
        assert differences(released["json"]["host"], today["json"]["host"]) == []
    else:
        corrected = CORRECTED.get((release.name, name), ())
        corrected += (".format_version ", ".tuning[0].format_version ")  # It names today's format.
        assert [each for each in differences(released["json"], today["json"]) if not each.startswith(corrected)] == []
