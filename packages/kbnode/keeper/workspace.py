"""A workspace, as its keeper reads it from the provisioner's description."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kbvault.errors import BadRequest
from kbvault.store.settings import VaultSettings
from kbwire.errors import Refused
from kbwire.keeper.workspace import WORKSPACES, WorkspaceDescription


@dataclass(frozen=True, kw_only=True)
class Workspace(WorkspaceDescription):
    settings: VaultSettings = field(default_factory=VaultSettings)

    @property
    def backup_calendar(self) -> str:
        """When it is backed up, or nothing if it is not."""
        backup = self.backup or self.storage_backup
        return backup.schedule if backup else ""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            raise Refused(f"{path} does not exist.", "Check the name, or run `kbfleet apply`.") from None
        except (BadRequest, ValueError) as error:
            raise Refused(f"{path} is not valid: {error}", "`kbfleet apply` writes it again.") from None

    def agent_with(self, uid: int) -> str | None:
        return next((agent.name for agent in (*self.agents, *self.former_agents) if agent.uid == uid), None)


def workspace_file(name: str) -> Path:
    """Locate a workspace's description.

    Inside its sandbox the keeper sees only the copy that systemd hands it.
    """
    if credentials := os.environ.get("CREDENTIALS_DIRECTORY"):
        copy = Path(credentials, "workspace.json")
        if copy.exists():
            return copy
    return WORKSPACES / f"{name}.json"
