"""The agents and workspaces of a fleet, joined from its file and its state."""

from collections.abc import Iterator
from typing import TypedDict

from kbfleet.config.backings import parse_backing
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.errors import NotFoundError
from kbfleet.util.text import suggest


class ListedAgent(TypedDict):
    workspace: str
    name: str
    vmid: int | None
    address: str | None
    cores: int
    memory: int
    disk: int
    clients: tuple[str, ...]


class ListedWorkspace(TypedDict):
    name: str
    node: str | None
    vault_size: int
    agents: list[str]
    people: list[str]  # as the fleet file declares them
    applied: bool


def list_agents(config: FleetConfig, state: State, workspace: str = "") -> Iterator[ListedAgent]:
    """List the agents of the fleet file, or of one of its workspaces."""
    if workspace and workspace not in config.workspaces:
        raise NotFoundError(f"There is no workspace {workspace}.", suggest(workspace, config.workspaces))
    records = state.agents()
    for key in sorted(key for key in config.agent_keys if workspace in ("", key.workspace)):
        agent, record = config.agent(key.workspace, key.name), records.get(key)
        yield ListedAgent(
            workspace=key.workspace,
            name=key.name,
            vmid=record.vmid if record else None,
            address=record.address if record else None,
            cores=agent.cores,
            memory=agent.memory,
            disk=agent.disk,
            clients=agent.clients,
        )


def list_workspaces(config: FleetConfig, state: State) -> Iterator[ListedWorkspace]:
    """List the workspaces as they were applied, and the others as the fleet file declares them."""
    for name in sorted({*config.workspaces, *state.workspaces}):
        record = state.workspaces.get(name)
        yield ListedWorkspace(
            name=name,
            node=record.node if record else None,
            vault_size=record.size if record else config.workspaces[name].vault_size,
            agents=sorted((record or config.workspaces[name]).agents),
            people=sorted(config.workspaces[name].people) if name in config.workspaces else [],
            applied=record is not None,
        )


def list_archives(state: State) -> list[dict[str, str]]:
    """List the vaults of removed workspaces, each with the device that holds it."""
    return [
        {**vars(kept), "device": parse_backing(kept.backing).device(kept.volume)} for kept in state.archives
    ]
