"""What the planner can be asked for: one type for each request."""

import shlex
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.domain.state import State

_SOME = "_some"  # stands where one workspace would, in a request for several; none can have this name


@dataclass(frozen=True)
class Request:
    only: str = ""  # a workspace, or workspace/agent; empty for the whole fleet

    destroys_vms: ClassVar[bool] = False  # all those in scope, whatever the fleet file says
    # What the command names, and so may destroy or archive with no consent:
    names_disks: ClassVar[bool] = False
    names_vault: ClassVar[bool] = False
    retry: ClassVar[str]  # the hint, with {only} for the scope's name or {option} for its --only

    @property
    def retry_hint(self) -> str:
        """What to run after a failure or an interruption."""
        return self.retry.format(only=self.only, option=f" --only {self.only}" if self.only else "")

    @property
    def is_narrow(self) -> bool:
        """Whether the records and the VMs of other workspaces can be left unread."""
        return bool(self.only)

    def within(self, state: State) -> Self:
        """Return the request with its scope filled in, if that depends on the state."""
        return self

    def covers(self, name: str) -> bool:
        """Check whether a workspace, or an agent by its key, is in scope."""
        return self.only in ("", name) or self.only.startswith(f"{name}/") or name.startswith(f"{self.only}/")

    @property
    def bars_people(self) -> bool:
        """Whether people's keys are withheld, so that nobody syncs."""
        return False


@dataclass(frozen=True)
class Apply(Request):
    """Make the fleet match its file."""

    deep: bool = False  # look inside every VM

    retry = "Run `kbfleet apply{option}`: it retries only what is left."

    @property
    def retry_hint(self) -> str:
        return "Run `kbfleet spares` again." if self.only == SPARES else super().retry_hint


class Remove(Request):
    """Take away a workspace or an agent that the same command takes out of the fleet file."""

    names_disks = names_vault = True
    retry = "Run `kbfleet apply --allow destroy{option}`: it retries only what is left."


class RestartAgent(Request):
    retry = "Run `kbfleet agent restart {only}` again."


class RebuildAgent(Request):
    names_disks = True
    retry = "Run `kbfleet agent rebuild {only}` again."


class RollOutTemplate(Request):
    """Rebuild the agents whose template is out of date."""

    retry = "Run `kbfleet template rollout --allow destroy{option}`: it retries only what is left."

    @property
    def is_narrow(self) -> bool:
        return False  # any agent may be the canary


class BuildTemplates(Request):
    """Build the current template on every node, and do nothing for any workspace."""

    retry = "Run `kbfleet template build{option}`: it retries only what is left."

    def covers(self, name: str) -> bool:
        return False


@dataclass(frozen=True)
class Destroy(Request):
    delete_vaults: frozenset[str] = frozenset()
    remove_network: bool = False
    uninstall: bool = False

    destroys_vms = names_disks = names_vault = True

    @property
    def retry_hint(self) -> str:
        vaults = "".join(f" --delete-vault {shlex.quote(name)}" for name in sorted(self.delete_vaults))
        extent = " --uninstall" if self.uninstall else " --network" if self.remove_network else ""
        return f"Run `kbfleet destroy{vaults}{extent}`: it retries only what is left."


class Erase(Request):
    """Delete all that is left of a workspace that has left the fleet file."""

    names_disks = names_vault = True
    retry = "Run `kbfleet workspace remove {only} --delete-vault` again."


class PurgeArchives(Request):
    """Delete a workspace's archives, and leave alone one that has its name today."""

    retry = "Run `kbfleet workspace purge {only}` again."

    def covers(self, name: str) -> bool:
        return False


@dataclass(frozen=True)
class MoveWhole(Request):
    """Take a workspace on shared storage to another node."""

    node: str = ""

    retry = "Run the same `kbfleet workspace move` again."


@dataclass(frozen=True)
class NodeRequest(Request):
    """Something for one node. It concerns only the workspaces and spares in `names`."""

    only: str = _SOME
    node: str = ""
    names: frozenset[str] = frozenset()

    @property
    def retry_hint(self) -> str:
        return f"Run `kbfleet node {type(self).__name__.lower()} {self.node}` again."

    @property
    def is_narrow(self) -> bool:
        return False  # any record may name the node

    def covers(self, name: str) -> bool:
        return name in self.names or AgentKey(name).workspace in self.names

    def _workspaces(self, state: State) -> list[str]:
        """List those on the node, and those that an earlier try may have left half-way."""
        is_begun = self.node in state.nodes and state.nodes[self.node].closed
        return [
            name
            for name, record in state.workspaces.items()
            if self.node in (record.node, record.leaving, *(record.left[-1:] if is_begun else ()))
        ]


class Drain(NodeRequest):
    def within(self, state: State) -> Self:
        archived = {archive.workspace for archive in state.archives if archive.node == self.node}
        rebuilt = (
            archived & state.workspaces.keys()
        ) - state.moves.keys()  # perhaps not yet with all its VMs
        spares = (key for key in state.spare_keys() if state.node_of(key) == self.node)
        return replace(self, names=frozenset([*self._workspaces(state), *rebuilt, *spares]))


class Recover(NodeRequest):
    def within(self, state: State) -> Self:
        names = self._workspaces(state)
        shared = (name for name in names if parse_backing(state.workspaces[name].backing).is_shared)
        return replace(self, names=frozenset(shared))


class Rejoin(NodeRequest):
    pass


class MoveStage(Request):
    """One of the applies that make up a `workspace move` through a backup."""

    names_vault = True
    retry = "Run the same `kbfleet workspace move` again."


@dataclass(frozen=True)
class MoveOut(MoveStage):
    """Destroy a workspace's VMs. Its vault stays in service for the backup, unless it is to be archived."""

    archive: bool = False

    destroys_vms = True

    @property
    def bars_people(self) -> bool:
        return not self.archive


@dataclass(frozen=True)
class MoveIn(MoveStage):
    """Make a workspace on its new node."""

    vault_only: bool = False  # the agents wait for the restore

    @property
    def bars_people(self) -> bool:
        return self.vault_only

    def covers(self, name: str) -> bool:
        return not (self.vault_only and AgentKey(name).name) and super().covers(name)
