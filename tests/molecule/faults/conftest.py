import pytest

from tests.molecule.faults.storm import run_storm


@pytest.fixture(scope="session")
def storm(lab):
    return run_storm(lab)
