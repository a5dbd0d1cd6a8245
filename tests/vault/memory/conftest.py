import os

import pytest

from tests.support.vault import ScratchVault


@pytest.fixture
def vault(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("KB_")]:
        monkeypatch.delenv(name)
    scratch = ScratchVault(tmp_path)
    yield scratch
    scratch.library.close()
