"""How people reach a fleet's nodes."""

from kbfleet.config.schema import FleetConfig
from kbwire.keeper.workspace import Entrance


def entrance_of(config: FleetConfig, node: str) -> Entrance:
    own, bastion = config.nodes[node], config.nodes[node].bastion
    host, port = config.ssh_address(node), own.port if "port" in own.model_fields_set else None
    if own.ssh_host and not own.address:  # `ssh` reads the rest from the person's own configuration
        host = own.ssh_host
    else:
        port = own.port
    if not bastion:
        return Entrance(host, port, own.host_key)
    jump = f"[{bastion.address}]" if ":" in bastion.address else bastion.address
    jump = f"{bastion.user}@{jump}" if bastion.user else jump
    return Entrance(host, port, own.host_key, f"{jump}:{bastion.port}", bastion.host_key)
