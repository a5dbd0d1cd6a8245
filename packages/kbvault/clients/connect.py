"""Works out every change before any file is saved, so that one bad file changes nothing."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kbvault.clients import CLIENT_NAMES, blocking, user_files
from kbvault.clients.base import Client
from kbvault.clients.document import SettingsFile
from kbvault.clients.programs import PROGRAMS
from kbvault.clients.text_file import TextFile
from kbvault.errors import BadRequest, VaultError
from kbvault.store.locations import load_locations


class ClientEdit(NamedTuple):
    client: str
    connected: bool
    documents: list[SettingsFile | TextFile]
    warnings: list[str]


def plan_connect(name: str, command: str, vault: str, unattended: bool | None) -> ClientEdit:
    """Plan the registration of the server with a client.

    With `unattended` None, the client's permissions stay as they are.
    """
    client = PROGRAMS[name]()
    for path in (command, vault):
        _require_plain(client, path)
    client.register(command, vault)
    if unattended:
        client.allow(vault)
    elif unattended is not None:
        client.disallow()
    client.warnings += blocking.warnings_for(client)
    return _change(client, connected=True)


def plan_unattended(name: str, configure: Callable[[Client], None]) -> ClientEdit:
    """Plan the settings of a program that works alone: this machine's vault, and what `configure` adds."""
    client, vault = PROGRAMS[name](), _vault(None)
    client.register(_own_command(), vault)
    client.allow(vault)
    configure(client)
    return _change(client, connected=True)


def plan_remove(name: str) -> ClientEdit:
    client = PROGRAMS[name]()
    client.unregister()
    return _change(client, connected=False)


def plan_sweep(name: str) -> ClientEdit:
    """Plan the removal from a client that nobody asked about. Its broken file must not stop the others."""
    try:
        return plan_remove(name)
    except VaultError as error:
        return ClientEdit(
            name, connected=False, documents=[], warnings=[f"{name} was left as it is: {error}"]
        )


def save(changes: Sequence[ClientEdit]) -> None:
    for change in changes:
        # The entry marks what is ours, so it comes first and goes last: a run cut short can be repeated.
        for document in change.documents if change.connected else reversed(change.documents):
            document.save()


def _change(client: Client, *, connected: bool) -> ClientEdit:
    opened: list[SettingsFile | TextFile] = [*client.texts.values(), *client.documents.values()]
    documents = [document for document in opened if document.changed]
    for document in documents:
        user_files.require_writable(document.path)
    return ClientEdit(client.name, connected, documents, client.warnings)


def _require_plain(client: Client, path: str) -> None:
    advice = "Rename the folder, or name it through a symbolic link."
    if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", path):
        raise BadRequest(f"{path!r} holds a control character, or bytes that are not UTF-8. {advice}")
    if client.variable and re.search(client.variable, path):
        raise BadRequest(f"{path}: {client.name} would read the $ as the start of a variable. {advice}")


def plan(
    clients: Sequence[str], vault: str | None, *, remove: bool, only: bool, unattended: bool | None
) -> list[ClientEdit]:
    """Work out the edits for the named clients and, with `only`, the removals from all the others."""
    names = list(dict.fromkeys(clients))
    changes = []
    if remove:
        changes += [plan_remove(name) for name in names]
    elif names:
        command, folder = _own_command(), _vault(vault)
        changes += [plan_connect(name, command, folder, unattended) for name in names]
    if only:
        changes += [plan_sweep(name) for name in CLIENT_NAMES if name not in names]
    return changes


def _own_command() -> str:
    """Links stay unresolved: they are what keeps pointing at `kb` after an upgrade."""
    for candidate in (sys.argv[0], Path(sys.executable).with_name("kb"), shutil.which("kb")):
        if candidate and Path(candidate).name == "kb" and os.access(candidate, os.X_OK):
            return os.path.abspath(candidate)
    raise VaultError("cannot find the kb command to give to the clients. Put it on the PATH.")


def _vault(option: str | None) -> str:
    config = load_locations(option)
    # An agent VM is set up before its vault is mounted, and a look at a stalled mount would hang.
    if not config.require_mount and not os.path.isdir(config.vault):
        raise BadRequest(
            f"{config.vault}: no such folder. Check the path, or make a vault there with kb init."
        )
    return config.vault
