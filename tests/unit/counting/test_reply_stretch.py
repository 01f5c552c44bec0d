"""How often longer replies are seen, and how often equal ones are taken for longer."""

import random
import statistics

from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.counting.reply_stretch import reply_stretch


def replies(pairs):
    return [{"tokens": own, "logged_tokens": logged} for own, logged in pairs]


def stretches(factor, rows=80):
    chance = random.Random(factor)
    found = []
    for _ in range(200):
        pairs = [(factor * chance.lognormvariate(3, 0.7), chance.lognormvariate(3, 0.7)) for _ in range(rows)]
        found.append(reply_stretch(replies(pairs), 1))
    return found


def test_replies_of_the_logged_length_are_seldom_stretched():
    assert statistics.fmean(each > 1.1 for each in stretches(1)) <= 0.03


def test_replies_three_times_as_long_are_counted_nearly_in_full():
    found = stretches(3)
    assert min(found) > 2
    assert 2.8 <= statistics.median(found) <= 3.1


def test_one_reply_that_runs_on_does_not_hide_the_others():
    assert reply_stretch(replies([(24, 12)] * 39 + [(2048, 12)]), 1) > 5


def test_another_tokenizer_is_no_stretch():
    assert reply_stretch(replies([(30, 20)] * 50), tokens_a_logged_token=1.5) == 1


@given(st.lists(st.tuples(st.none() | st.integers(0, 2048), st.none() | st.integers(0, 2048)), max_size=40))
def test_it_lies_between_one_and_the_plain_ratio(pairs):
    known = [pair for pair in pairs if all(pair)]
    ratio = sum(own for own, _ in known) / sum(logged for _, logged in known) if known else 1
    assert 1 <= reply_stretch(replies(pairs), 1) <= max(ratio + 0.051, 1)
