"""What a node serves to its agents. The firewalls' rules, the plan and the probes follow from this list."""

from collections.abc import Collection
from dataclasses import dataclass

from kbfleet.config.schema import FleetConfig, WorkspaceConfig
from kbfleet.domain.state import State
from kbwire.services import GATEWAY_PORT


@dataclass(frozen=True)
class NodeService:
    name: str
    port: int


NFS = NodeService("NFS", 2049)
GATEWAY = NodeService("gateway", GATEWAY_PORT)
PROXY = NodeService("proxy", 7781)
OPTIONAL_SERVICES = (GATEWAY, PROXY)  # each runs as kb-NAME@FLEET.service, and only while it is used


def optional_services(workspaces: Collection[WorkspaceConfig]) -> tuple[NodeService, ...]:
    is_used = {
        GATEWAY: any(workspace.services for workspace in workspaces),
        PROXY: any(workspace.domains for workspace in workspaces),
    }
    return tuple(service for service in OPTIONAL_SERVICES if is_used[service])


def optional_services_on(config: FleetConfig, state: State, node: str) -> tuple[NodeService, ...]:
    hosted = {name for name, record in state.workspaces.items() if record.node == node}
    return optional_services([config.workspaces[name] for name in hosted & config.workspaces.keys()])
