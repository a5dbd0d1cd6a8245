import pytest

from tests.support.keeper import running_keeper


@pytest.fixture
def site(tmp_path):
    with running_keeper(tmp_path) as running:
        yield running
