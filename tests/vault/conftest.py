import os

import pytest

from tests.support.vault import ScratchVault


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("KB_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def open_vault(tmp_path):
    """Each call is one more server on the same notes and the same cache."""
    opened = []

    def open_one(**config):
        opened.append(ScratchVault(tmp_path, **config))
        return opened[-1]

    yield open_one
    for vault in opened:
        vault.library.close()


@pytest.fixture
def vault(open_vault):
    return open_vault()
