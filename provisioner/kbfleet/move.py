"""Moves a workspace to another node: back up, archive, create again there, restore."""

from collections.abc import Collection
from pathlib import Path

from kbfleet.changes import Change
from kbfleet.config.edit import set_value
from kbfleet.errors import KbfleetError, NotFoundError, UsageError
from kbfleet.fleet import Fleet
from kbfleet.plan.model import Intent
from kbfleet.text import suggest


def move_workspace(fleet: Fleet, name: str, node: str, backup: Path, allow: Collection[str] = ()) -> None:
    """Its VMs are rebuilt. The old vault stays archived, and `backup` stays too."""
    config = fleet.config
    if node not in config.nodes:
        raise NotFoundError(f"The fleet has no node {node}.", suggest(node, config.nodes))
    fleet.host_of(name)
    if fleet.state().node_of(name) == node:
        raise UsageError(f"{name} is on {node} already.")
    if backup.exists() or not backup.parent.is_dir():
        raise UsageError(f"{backup} exists, or its folder does not.", "Name a new file for the backup.")
    # The VMs go first, so that no write can come after the backup.
    fleet.carry_out(Change(Intent(only=name, destroy=True)))
    fleet.vaults.backup(name, backup)
    try:
        fleet.carry_out(Change(Intent(only=name, destroy=True, archive=True)))
        fleet.carry_out(
            Change(
                Intent(only=name, vault_only=True),
                lambda text: set_value(text, ["workspaces", name, "node"], node),
            ),
            allow=allow,
        )
        fleet.vaults.restore_backup(name, backup)
    except KbfleetError as error:
        error.hint += (
            f" The notes are safe in {backup}: `kbfleet vault restore {name} --from {backup}` loads them."
        )
        raise
    fleet.apply(name, allow=allow)
