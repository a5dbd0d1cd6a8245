"""Works out every change before any file is saved, so that one bad file changes nothing."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kbvault.clients import blocking, user_files
from kbvault.clients.base import Client
from kbvault.clients.document import SettingsFile
from kbvault.clients.errors import BadInput, ConnectError
from kbvault.clients.programs import PROGRAMS


class ClientEdit(NamedTuple):
    client: str
    connected: bool
    documents: list[SettingsFile]
    warnings: list[str]


def plan_connect(name: str, command: str, vault: str, unattended: bool | None) -> ClientEdit:
    """With `unattended` None, the client's permissions stay as they are."""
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


def plan_remove(name: str) -> ClientEdit:
    client = PROGRAMS[name]()
    client.unregister()
    return _change(client, connected=False)


def plan_sweep(name: str) -> ClientEdit:
    """Like removal, for a client that nobody asked about: its broken file must not stop the others."""
    try:
        return plan_remove(name)
    except ConnectError as error:
        return ClientEdit(
            name, connected=False, documents=[], warnings=[f"{name} was left as it is: {error}"]
        )


def save(changes: Sequence[ClientEdit]) -> None:
    for change in changes:
        # The entry marks what is ours, so it comes first and goes last: a run cut short can be repeated.
        for document in change.documents if change.connected else reversed(change.documents):
            document.save()


def _change(client: Client, *, connected: bool) -> ClientEdit:
    documents = [document for document in client.documents.values() if document.changed]
    for document in documents:
        user_files.require_writable(document.path)
    return ClientEdit(client.name, connected, documents, client.warnings)


def _require_plain(client: Client, path: str) -> None:
    advice = "Rename the folder, or name it through a symbolic link."
    if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", path):
        raise BadInput(f"{path!r} holds a control character, or bytes that are not UTF-8. {advice}")
    if client.variable and re.search(client.variable, path):
        raise BadInput(f"{path}: {client.name} would read the $ as the start of a variable. {advice}")
