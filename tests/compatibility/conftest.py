from pathlib import Path

import pytest

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param
