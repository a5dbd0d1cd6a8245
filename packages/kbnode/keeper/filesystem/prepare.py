"""A vault's skeleton, with the owners and modes that the guard relies on."""

import logging
import os
import stat
from contextlib import suppress

from kbnode.keeper.filesystem import modes
from kbnode.keeper.workspace import Workspace
from kbvault.paths import layout
from kbvault.paths.layout import HOLD_FOLDER
from kbvault.store.files import DISK_FULL, VaultDir, ignoring
from kbvault.store.skeleton import create_skeleton

log = logging.getLogger(__name__)


def prepare_vault(workspace: Workspace, vault: VaultDir, *, pin: bool = False) -> None:
    """Make what is missing and repair the rest. `pin` needs root, so only `setup` asks for it."""
    with suppress(OSError):
        os.rmdir("lost+found", dir_fd=vault.fd)
    if not is_pinned(vault):
        # Until they are pinned, the sticky bit keeps guests from moving the platform's folders.
        modes.repair(vault.fd, modes.TOP_MODE | stat.S_ISVTX, workspace.gid, uid=workspace.uid)
    created = []
    # The keeper of a full vault must still start: it is how the operator makes room.
    with ignoring(DISK_FULL):
        created = create_skeleton(vault, workspace.settings)
    for path in created:
        if not layout.is_platform(path):
            _repair_folder(workspace, vault, path, modes.FOLDER_MODE)
    _repair_platform(workspace, vault)
    if pin:
        _pin(vault)
    if is_pinned(vault):
        modes.repair(vault.fd, modes.TOP_MODE, workspace.gid, uid=workspace.uid)


def is_pinned(vault: VaultDir) -> bool:
    try:
        for name in layout.PLATFORM_FOLDERS:
            with vault.folder(name) as folder:
                if not modes.is_pinned(folder):
                    return False
    except FileNotFoundError:
        return False
    return True


def _repair_platform(workspace: Workspace, vault: VaultDir) -> None:
    for path in (*layout.PLATFORM_FOLDERS, layout.JOURNAL_FOLDER):
        _repair_folder(workspace, vault, path, modes.READ_ONLY_FOLDER_MODE)
    _repair_folder(workspace, vault, layout.SPOOL_FOLDER, modes.SPOOL_MODE)
    _repair_folder(workspace, vault, HOLD_FOLDER, 0o700)
    files = {layout.FORMAT_FILE: modes.READ_ONLY_NOTE_MODE, layout.LOCK_FILE: modes.NOTE_MODE}
    files[layout.SETTINGS_FILE] = modes.READ_ONLY_NOTE_MODE
    for path, mode in files.items():
        status = vault.status(path)
        wanted = (mode, workspace.uid, workspace.gid)
        if status and (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) != wanted:
            with open(vault.open(path), "rb") as file:
                modes.repair(file.fileno(), mode, workspace.gid, uid=workspace.uid)


def _repair_folder(workspace: Workspace, vault: VaultDir, path: str, mode: int) -> None:
    with vault.folder(path, create=True) as folder:
        status = os.fstat(folder)
        if modes.is_pinned(folder) and (status.st_uid, status.st_gid) != (workspace.uid, workspace.gid):
            modes.set_pinned(folder, False)
        modes.repair(folder, mode, workspace.gid, uid=workspace.uid, shared=path != layout.SPOOL_FOLDER)


def _pin(vault: VaultDir) -> None:
    for name in layout.PLATFORM_FOLDERS:
        with vault.folder(name) as folder:
            try:
                modes.set_pinned(folder, True)
            except OSError as error:
                log.warning("cannot make %s append-only: %s", name, error)
