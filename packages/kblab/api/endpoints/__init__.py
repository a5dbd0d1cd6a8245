"""The calls that the lab answers. Importing a module registers its routes."""

from kblab.api.endpoints import (  # noqa: F401
    access,
    agent,
    cluster,
    firewall_ipsets,
    firewall_options,
    firewall_rules,
    nodes,
    pools,
    sdn,
    storage,
    tasks,
    vm_clone,
    vm_config,
    vm_create,
    vm_migrate,
    vm_power,
)
from kblab.api.routing import ROUTES

__all__ = ["ROUTES"]
