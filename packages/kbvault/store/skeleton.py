"""The folders and files of a new vault."""

import os
from dataclasses import replace

from kbvault.errors import BadRequest, NotANote, Unavailable
from kbvault.paths import layout
from kbvault.store.files import VaultDir, is_absent
from kbvault.store.settings import Language, VaultSettings

_MAX_SETTINGS_BYTES = 64 * 1024


def create_skeleton(vault: VaultDir, settings: VaultSettings) -> list[str]:
    """Make what is missing, and return its paths. A folder that exists in the other language counts."""
    present = {layout.folder_kind(name) for name in vault.names()}
    folders = [
        *(
            layout.folder_name(kind, settings.language)
            for kind in layout.SKELETON_KINDS
            if kind not in present
        ),
        layout.WORKSPACE_FOLDER,
        layout.OBSIDIAN_FOLDER,
        layout.TRASH_FOLDER,
        layout.PLATFORM_STATE,
        layout.SPOOL_FOLDER,
    ]
    files = {
        layout.FORMAT_FILE: f"{layout.FORMAT_VERSION}\n",
        layout.SETTINGS_FILE: settings.to_json(),
    }
    created = [path for path in (*folders, *files, layout.LOCK_FILE) if vault.status(path) is None]
    for path in created:
        if path in files:
            vault.write(path, files[path].encode())
        elif path == layout.LOCK_FILE:
            # Never by renaming: a writer may have made and locked it this instant.
            os.close(vault.open(path, os.O_RDWR | os.O_CREAT))
        else:
            vault.make_folder(path)
    return created


def read_settings(vault: VaultDir) -> VaultSettings:
    """Read the published settings, or the defaults for a plain folder of notes."""
    try:
        return VaultSettings.from_json(vault.read(layout.SETTINGS_FILE, _MAX_SETTINGS_BYTES).data)
    except (BadRequest, NotANote) as error:
        raise BadRequest(f"Fix or delete {os.path.join(vault.path, layout.SETTINGS_FILE)}: {error}") from None
    except OSError as error:
        if is_absent(error):
            return VaultSettings()
        raise


def init_vault(path: str, language: Language | None) -> list[str]:
    """Make a vault in a folder, or complete one. Returns what was created."""
    try:
        os.makedirs(path, exist_ok=True)
        with VaultDir(path) as vault:
            settings = read_settings(vault)
            return create_skeleton(vault, replace(settings, language=language or settings.language))
    except OSError as error:
        raise Unavailable(
            f"Cannot make a vault at {path}: {error.strerror}. Choose another folder."
        ) from None
