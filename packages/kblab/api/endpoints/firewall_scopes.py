"""The places that have a firewall configuration."""

from collections.abc import Callable
from dataclasses import dataclass

from kblab.api.errors import failure
from kblab.api.model.firewall import FirewallConfig
from kblab.api.routing import QEMU, Call, Gate, Needs, on_vm


@dataclass(frozen=True)
class Scope:
    path: str
    reads: Gate
    writes: Gate
    config: Callable[[Call], FirewallConfig]


def _group(call: Call) -> FirewallConfig:
    name = call.params["group"]
    if name not in call.cluster.security_groups:
        raise failure(f"no such security group '{name}'")
    return call.cluster.security_groups[name]


CLUSTER = Scope(
    "/cluster/firewall", Needs("/", "Sys.Audit"), Needs("/", "Sys.Modify"), lambda call: call.cluster.firewall
)
GROUP = Scope("/cluster/firewall/groups/{group}", CLUSTER.reads, CLUSTER.writes, _group)
NODE = Scope(
    "/nodes/{node}/firewall",
    Needs("/nodes/{node}", "Sys.Audit"),
    Needs("/nodes/{node}", "Sys.Modify"),
    lambda call: call.node.firewall,
)
GUEST = Scope(
    f"{QEMU}/firewall", on_vm("VM.Audit"), on_vm("VM.Config.Network"), lambda call: call.vm.firewall
)

NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_-]+"
