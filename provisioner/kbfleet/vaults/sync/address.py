"""Where a folder's vault is, according to the options, the folder or the fleet file."""

import dataclasses
from pathlib import Path

from kbfleet.errors import NotFoundError, UsageError
from kbfleet.util.text import suggest
from kbfleet.vaults.sync.folder import LocalFolder
from kbfleet.vaults.sync.remote import Address


def choose_address(
    folder: LocalFolder,
    workspace: str,
    file: Path,
    host: str | None,
    port: int | None,
    identity: Path | None,
    bastion: str | None = None,
) -> Address:
    """Lay the options that were given over the folder's own address, or else the fleet file's."""
    known = folder.address
    if known and known.workspace != workspace:
        raise UsageError(f"{folder.state.parent} is a copy of {known.workspace}.", "Use another folder.")
    if known and (not host or host == known.host):
        address = known
    elif host:
        address = Address(workspace, host, None, known.identity if known else None)
    else:
        address = _address_in(file, workspace)
    key = str(identity.resolve()) if identity else address.identity
    if bastion and bastion != address.bastion:
        address = dataclasses.replace(address, bastion=bastion, bastion_key=None)
    return dataclasses.replace(address, port=port or address.port, identity=key)


def _address_in(file: Path, workspace: str) -> Address:
    from kbfleet.config.file import read_fleet_text
    from kbfleet.config.load import parse_fleet
    from kbfleet.domain.entrances import entrance_of

    ask = "Pass --host with the address of the node that holds the vault."
    if not file.exists():
        raise UsageError(f"There is no {file} to find the node in.", ask)
    config = parse_fleet(read_fleet_text(file), file)
    if workspace not in config.workspaces:
        raise NotFoundError(f"{file} has no workspace {workspace}.", suggest(workspace, config.workspaces))
    nodes = sorted(config.nodes, key=lambda node: node != config.workspaces[workspace].node)
    entrances = tuple(entrance_of(config, node) for node in nodes)
    return Address(workspace, entrances[0].host, entrances=entrances).at(entrances[0])
