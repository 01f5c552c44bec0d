"""Each idea has one home in the package."""

import ast

import pytest
from vllm_fleet.contract import metrics
from vllm_fleet.kinds import KINDS
from vllm_fleet.upstream.flags import VALUED_SETTINGS

from tests.released.releases import CHECKOUT

PACKAGE = CHECKOUT / "analysis/vllm_fleet"
TREES = {str(path.relative_to(PACKAGE)): ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}
METRIC_KEYS = {value for value in vars(metrics).values() if isinstance(value, metrics.Metric)}


def nodes_of(kind):
    return [(name, node) for name, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def texts_in(node):
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def test_no_code_tests_a_kinds_name():
    for name, comparison in nodes_of(ast.Compare):
        if "kind" in ast.unparse(comparison):
            assert not set(texts_in(comparison)) & KINDS.keys(), f"{name}: {ast.unparse(comparison)}"


def test_no_code_spells_a_metrics_key():
    # Words that are also a metric's key, and the keys that `capacity --json` prints.
    allowed = {"failed", "incomplete", "latencies", "requests_per_second", "tokens_per_second", "duration"}
    prints_json = (
        "search/capacity.py",
        "search/capacity_answer.py",
        "search/confirm_hosts.py",
        "cli/commands/capacity.py",
    )
    for name, tree in TREES.items():
        if name != "contract/metrics.py" and name not in prints_json:
            spelt = [text for text in texts_in(tree) if text in METRIC_KEYS or metrics.latency_metric(text)]
            assert set(spelt) <= allowed, name


@pytest.mark.parametrize(
    ("texts", "home"),
    [
        ({*VALUED_SETTINGS.values(), "--trust-remote-code", "--load-format"} - {"--dtype"}, "upstream/flags.py"),
        ({"vllm-fleet-run", "vllm-fleet-study", "vllm-fleet-tuning", "vllm-fleet-report"}, "contract/formats.py"),
        ({"/etc/systemd/system", "build.json", "plan.json", "proven.json", ".vllm-fleet"}, "common/hostpaths.py"),
        ({"0.31.0"}, "upstream/versions.py"),
    ],
)
def test_a_spelling_stands_only_in_its_home(texts, home):
    spelling = [name for name, tree in TREES.items() if texts & set(texts_in(tree))]
    # Our own commands have flags too, such as `size --max-model-len`.
    assert [name for name in spelling if name != "cli/size/fits.py"] == [home]


def test_bytes_become_text_in_one_place():
    assert {name for name, node in nodes_of(ast.Attribute) if node.attr == "detect_encoding"} == {
        "common/text_decoding.py"
    }


def test_every_module_says_what_it_is():
    assert [name for name, tree in TREES.items() if not ast.get_docstring(tree)] == []
