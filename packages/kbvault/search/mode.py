"""Turning hybrid search on or off in a vault that no fleet manages."""

import os
from dataclasses import replace

from kbvault.embedding.model_card import EXTRA_HINT, cached_folder, is_folder_name
from kbvault.errors import Forbidden, Unavailable
from kbvault.paths import layout
from kbvault.search.indexed_vault import IndexedVault
from kbvault.store.settings import VaultSettings
from kbvault.store.skeleton import read_settings

_FLEET_HINT = "In a fleet, set `search: hybrid` in the fleet file and run `kbfleet apply`."


def set_search_mode(indexed_vault: IndexedVault, *, hybrid: bool, model: str | None) -> None:
    if indexed_vault.config.require_mount:
        raise Forbidden(f"This vault's settings are the operator's. {_FLEET_HINT}")
    with indexed_vault.open() as vault:
        before = read_settings(vault)
        after = _fetch(indexed_vault, before, model) if hybrid else replace(before, search="keywords")
        if after != before:
            if vault.status(layout.PLATFORM_STATE) is None:
                vault.make_folder(layout.PLATFORM_STATE)
            vault.write(layout.SETTINGS_FILE, after.to_json().encode())


def _fetch(indexed_vault: IndexedVault, settings: VaultSettings, model: str | None) -> VaultSettings:
    name = settings.embedding_model if model is None else model.strip()
    if is_folder_name(name) or os.path.isfile(os.path.join(name, "tokenizer.json")):
        name = os.path.abspath(os.path.expanduser(name))
    try:
        from kbvault.embedding.prepare import prepare
    except ImportError as error:
        raise Unavailable(f"Search by meaning needs {error.name}. {EXTRA_HINT}") from None
    prepare(name, cached_folder(indexed_vault.config.cache, name))
    return replace(settings, search="hybrid", embedding_model=name)
