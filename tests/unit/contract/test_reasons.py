import ast
import re
from string import Formatter

import pytest
from vllm_fleet.contract.invalid_run_reasons import Code, Effect, describe, effect_of

from tests.released.releases import CHECKOUT


def test_every_reason_is_given_the_details_that_its_sentence_names():
    """mypy cannot see into a template, and most of these calls are reached only by a fault."""
    made = set()
    for path in (CHECKOUT / "analysis/vllm_fleet").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            words = ast.unparse(node.func).split(".") if isinstance(node, ast.Call) else []
            if len(words) == 3 and (words[0], words[2]) == ("Code", "reason"):
                code = Code[words[1]]
                made.add(code)
                given = {keyword.arg for keyword in node.keywords}
                named = {name for _, name, _, _ in Formatter().parse(code.template) if name}
                assert given in (named, {None}), f"{path}: {code.name}"
    assert set(Code) - made == {Code.SIMILAR_TEMPLATE}


def test_the_docs_list_the_codes_that_do_not_count_against_the_server():
    lines = (CHECKOUT / "docs/internals/results-format.md").read_text().splitlines()
    for effect, words in ((Effect.SUSPECT, "| The run is suspect"), (Effect.OUTSIDE, "| The run is invalid, for")):
        (row,) = (line for line in lines if line.startswith(words))
        assert set(re.findall(r"`(\w+)`", row)) == {code.name.lower() for code in Code if code.effect is effect}


def test_a_reason_of_a_later_release_is_shown_and_counts_against_the_server():
    reason = {"code": "overheated", "details": {"degrees": 105}}
    assert effect_of(reason) is Effect.SERVER
    assert "overheated {'degrees': 105}" in describe(reason)


@pytest.mark.parametrize("details", [{}, {"cores": "many"}, {"cores": 10**400}])
def test_a_reason_with_damaged_details_is_still_named(details):
    assert "other_load" in describe({"code": "other_load", "details": details})


def test_braces_in_a_detail_are_text():
    assert describe(Code.AGENT_ERROR.reason(error="{0} {x}")) == "The agent met an error: {0} {x}"
