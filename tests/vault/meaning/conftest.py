import os

import pytest

from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import cached_folder
from kbvault.embedding.prepare import prepare
from kbvault.store.settings import VaultSettings
from kbvault.tools import hybrid
from tests.support.tiny_model import write_model
from tests.support.vault import ScratchVault


@pytest.fixture(autouse=True)
def _nothing_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("KB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(hybrid, "_COMMAND_SECONDS", 120)


@pytest.fixture
def published(tmp_path):
    return write_model(tmp_path / "tiny")


@pytest.fixture
def open_vault(tmp_path, published):
    """Each call is one more hybrid server on the same notes and the same cache."""
    opened = []

    def open_one(installed=True):
        vault = ScratchVault(tmp_path)
        if not opened:
            settings = VaultSettings(search="hybrid", embedding_model=str(published))
            vault.put({".kb/settings.json": settings.to_json()})
            if installed:
                prepare(str(published), cached_folder(vault.cache, str(published)))
        opened.append(vault)
        return vault

    yield open_one
    for vault in opened:
        vault.library.close()


@pytest.fixture
def vault(open_vault):
    return open_vault()


@pytest.fixture
def embedded(monkeypatch):
    """The texts that the model has been given since."""
    texts, real = [], Encoder.passage
    monkeypatch.setattr(Encoder, "passage", lambda self, text: texts.append(text) or real(self, text))
    return texts
