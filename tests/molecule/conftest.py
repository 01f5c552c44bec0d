import os

import pytest

from tests.molecule.scenario import Scenario

pytest.register_assert_rewrite("tests.molecule.stored")


@pytest.fixture(scope="session")
def lab():
    if "FLEET_TEST_LAB" not in os.environ:
        pytest.fail("these tests verify a scenario: start them with `python -m tests.molecule`")
    return Scenario(os.environ["FLEET_TEST_LAB"])
