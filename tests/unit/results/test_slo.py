import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.metrics import E2EL, TPOT, TTFT
from vllm_fleet.study.slo import Objective, Slo, parse_slo


def test_reads_statistics_and_units():
    assert parse_slo(" TTFT:p99.9 < 1.5s, tpot:median<=100 ms,e2el:mean<.5s").objectives == (
        Objective(TTFT, 99.9, 1500),
        Objective(TPOT, 50, 100, inclusive=True),
        Objective(E2EL, None, 500),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not METRIC"),
        ("ttft:p95>3s", "is not METRIC"),
        ("ttft:p95<3", "needs the unit"),
        ("ttft:p95<0s", "above zero"),
        ("ttft:p100<3s", "percentile"),
        ("tfft:p95<3s", "not one of ttft"),
        ("ttft:p50<3s,ttft:median<2s", "two limits"),
    ],
)
def test_bad_text_gives_the_cause_and_an_example(text, cause):
    with pytest.raises(FleetError, match=f"{cause}.*Write it like"):
        parse_slo(text)


@given(st.sampled_from([TTFT, TPOT, E2EL]), st.none() | st.integers(1, 999), st.integers(1, 10**8), st.booleans())
def test_an_slo_reads_back_from_its_own_text(metric, permille, hundredths, inclusive):
    slo = Slo((Objective(metric, permille and permille / 10, hundredths / 100, inclusive),))
    assert parse_slo(str(slo)) == slo


@given(st.text("ttfpoe2l:p95.<=3sm, ") | st.text())
def test_any_text_is_an_slo_or_a_fleet_error(text):
    with contextlib.suppress(FleetError):
        assert parse_slo(text).objectives
