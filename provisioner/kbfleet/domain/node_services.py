"""What a node serves to its agents. The firewalls' rules, the plan and the probes follow from this list."""

from collections.abc import Collection
from dataclasses import dataclass

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbwire.services import GATEWAY_PORT
from kbwire.tasks import TASKS_PORT


@dataclass(frozen=True)
class NodeService:
    name: str
    port: int

    @property
    def title(self) -> str:
        return "task service" if self == TASKS else self.name


NFS = NodeService("NFS", 2049)
GATEWAY = NodeService("gateway", GATEWAY_PORT)
PROXY = NodeService("proxy", 7781)
TASKS = NodeService("tasks", TASKS_PORT)
OPTIONAL_SERVICES = (GATEWAY, PROXY, TASKS)  # each runs as kb-NAME@FLEET.service, and only while it is used


def optional_services(config: FleetConfig, workspaces: Collection[str]) -> tuple[NodeService, ...]:
    """List those that the agents of these workspaces use."""
    declared = {name: config.workspaces[name] for name in workspaces if name in config.workspaces}
    is_used = {
        GATEWAY: any(workspace.services for workspace in declared.values()),
        PROXY: any(workspace.domains for workspace in declared.values()),
        TASKS: any(map(config.agents_with_programs, declared)),
    }
    return tuple(service for service in OPTIONAL_SERVICES if is_used[service])


def services_of_agent(config: FleetConfig, key: AgentKey) -> tuple[NodeService, ...]:
    """List those that one VM may reach. Another agent's program changes nothing for it."""
    has_program = config.agent(key.workspace, key.name).program != "none"
    return tuple(one for one in optional_services(config, [key.workspace]) if one != TASKS or has_program)


def optional_services_on(config: FleetConfig, state: State, node: str) -> tuple[NodeService, ...]:
    return optional_services(
        config, [name for name, record in state.workspaces.items() if record.node == node]
    )
