"""What makes a reply right, and how often the intervals and the verdict err and decide."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.generation import kl_divergence
from vllm_fleet.compare.quality.intervals import clustered_mean, paired_difference, share
from vllm_fleet.kinds.quality.contains import contains
from vllm_fleet.kinds.quality.right_replies import are_right
from vllm_fleet.prompts.rows import Row
from vllm_fleet.upstream.replies import Reply


@pytest.mark.parametrize(
    ("reply", "expected", "is_right"),
    [
        ("It is  PARIS.", "Paris", True),
        ("New\nYork", "new york", True),
        ("I do not know", "no", False),
        ("ungültig", "gültig", False),
        ("答案是北京。", "北京", True),
        ("答案是42。", "42", True),
        ("The answer is 4.", "4", True),
        ("4.0 kg", "4", True),
        ("order A-17", "17", True),
        ("$1,200", "1200", True),
        ("It is -5", "-5", True),
        *((reply, "4", False) for reply in ("14", "40", "4.5", "2.4", "It is -4", "4,000")),
        *((reply, "5", False) for reply in (r"\boxed{-5}", "**-5**", "\u22125", ".5", "3/5", "5/8", "v5")),
        ("$4.50", "4.5", True),
        ("4", "4.0", True),
        ("0.00001", "1e-05", True),
        ("\u22125", "-5", True),
        ("1,2,3", "2", True),
        ("[100,200]", "200", True),
        *((reply, "toxic", False) for reply in ("non-toxic", "not_toxic", "toxic_mild")),
        ("_toxic_", "toxic", True),
        ("The answer is B, a mammal.", "A", False),
        ("(A)", "A", True),
        (r'{"city": "Z\u00fcrich"}', "Zürich", True),
        ('Use {a}: [{"a": 1}, {"a": 2}]', '{"a": 2}', True),
        ("use C++ (a.*)", "c++ (a.*)", True),
        ('Here: {"label": "Spam", "score": 1}', '{"label": "spam"}', True),
        ('{"label": "ham", "not": "spam"}', '{"label": "spam"}', False),
    ],
)
def test_a_reply_must_contain_whole_words_and_numbers(reply, expected, is_right):
    assert contains(reply, expected) == is_right


@given(st.text(min_size=1).filter(lambda text: text.split() and "{" not in text))
def test_any_text_contains_itself(text):
    assert contains(text, text)


@pytest.mark.parametrize(
    ("given", "texts"),
    [
        *((empty, []) for empty in (None, "", " ", [], math.nan)),
        (0, ["0"]),
        (4.5, ["4.5"]),
        ("['a', 'b']", ["a", "b"]),
        (False, ["false"]),
        (["a", 2], ["a", "2"]),
        ('["a", "b"]', ["a", "b"]),
        ({"a": 1}, ['{"a": 1}']),
    ],
)
def test_expected_is_read_as_tables_and_logs_hold_it(given, texts):
    assert Row({"prompt": "p", "expected": given}).expected() == texts
    assert Row({"body": {"prompt": "p"}, "Expected": given}).expected() == texts


def test_thoughts_are_no_answer():
    row = {"body": {}, "expected": ["yes"], "calls": []}
    texts = ["<think>yes or no?</think> No.", "yes? </think> Yes.", "<think>perhaps yes"]
    replies = [*(Reply(content=text) for text in texts), Reply(reasoning="yes")]
    assert are_right([row] * 4, replies, None) == [False, True, False, False]


def test_a_label_is_not_found_in_a_longer_one_of_the_same_file():
    rows = [{"body": {}, "expected": [label], "calls": []} for label in ("spam", "not spam", "spam")]
    replies = [Reply(content=text) for text in ("Not spam.", "Not spam.", "[THINK]spam?[/THINK]Ham")]
    assert are_right(rows, replies, None) == [False, True, False]


def likeliest(logits):
    total = math.log(sum(map(math.exp, logits)))
    return {str(token): logits[token] - total for token in sorted(range(len(logits)), key=logits.__getitem__)[-8:]}


@pytest.mark.parametrize("noise", [0.1, 0.3, 1, 5])
def test_the_divergence_of_the_likeliest_tokens_is_near_the_whole_one(noise):
    chance = random.Random(0)
    ours = whole = 0
    for _ in range(300):
        old = [-1.5 * math.log(rank) + chance.gauss(0, 0.7) for rank in range(1, 200)]
        new = [logit + chance.gauss(0, noise) for logit in old]
        old_total, new_total = (math.log(sum(map(math.exp, logits))) for logits in (old, new))
        whole += sum(math.exp(a - old_total) * (a - old_total - b + new_total) for a, b in zip(old, new, strict=True))
        ours += kl_divergence(likeliest(old), likeliest(new))
        assert kl_divergence(likeliest(old), likeliest(old)) == pytest.approx(0)
    assert (0.5 if noise <= 1 else 0.4) < ours / whole < 1.1


@pytest.mark.parametrize(
    ("of_limit", "passes", "fails"), [(0.5, (0.97, 1), (0, 0)), (1, (0, 0.07), (0, 0.04)), (2, (0, 0), (0.97, 1))]
)
def test_the_verdict_decides_away_from_the_limit_and_seldom_errs_at_it(of_limit, passes, fails):
    """Texts differ by 40% in their divergence, and tokens far more."""
    chance = random.Random(1)
    passed = failed = 0
    for _ in range(200):
        means = [of_limit * limits.KL.bound * chance.lognormvariate(-0.08, 0.4) for _ in range(30)]
        found = clustered_mean(
            [[mean * chance.gammavariate(0.3, 1 / 0.3) for _ in range(100)] for mean in means], 0, 20
        )
        passed += limits.KL.is_kept_by(found)
        failed += limits.KL.is_broken_by(found)
    assert passes[0] <= passed / 200 <= passes[1]
    assert fails[0] <= failed / 200 <= fails[1]


@pytest.mark.parametrize("rows", [20, 200])
def test_the_intervals_of_a_score_and_of_its_change_cover_the_truth(rows):
    chance = random.Random(2)
    scores = changes = 0
    for _ in range(1000):
        found = share(sum(chance.random() < 0.9 for _ in range(rows)), rows)
        scores += found.low <= 0.9 <= found.high
        turns = chance.choices([1, -1, 0], [0.02, 0.05, 0.93], k=rows)
        found = paired_difference(turns.count(1), turns.count(-1), rows)
        changes += found.low <= -0.03 <= found.high
    assert min(scores, changes) >= 930
