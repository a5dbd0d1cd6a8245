"""The fleet's SDN zone, vnet and subnet."""

import re
from collections.abc import Collection

from kbfleet.domain.network import subnet_id
from kbfleet.domain.observed import Sdn
from kbfleet.errors import ProxmoxError
from kbfleet.proxmox.client import Api
from kbfleet.util.clock import Clock

BASE = "/cluster/sdn"


def read_sdn(api: Api, name: str) -> Sdn:
    listed = {zone["zone"]: zone for zone in api.get(f"{BASE}/zones", pending=True)}
    zones = {key: zone.get("state") for key, zone in listed.items()}
    vnets = {vnet["vnet"]: vnet.get("state") for vnet in api.get(f"{BASE}/vnets", pending=True)}
    has_vnet = vnets.get(name, "deleted") != "deleted"
    subnets = api.get(f"{BASE}/vnets/{name}/subnets") if has_vnet else []
    return Sdn(
        zone=zones.get(name, "deleted") != "deleted",
        vnet=has_vnet,
        subnets=tuple(subnet["subnet"] for subnet in subnets),
        nodes=frozenset(re.findall(r"[\w.-]+", str(listed.get(name, {}).get("nodes", "")))),
        pending=tuple(sorted({key for key, state in (*zones.items(), *vnets.items()) if state})),
    )


def is_available(api: Api, node: str, name: str) -> bool:
    try:
        content = api.get(f"/nodes/{node}/sdn/zones/{name}/content")
    except ProxmoxError as error:
        if error.status not in (400, 403, 500):  # what a zone that is not applied yet gives
            raise
        return False
    return any(vnet["vnet"] == name and vnet.get("status") == "available" for vnet in content)


def make_network(api: Api, name: str, subnet: str, gateway: str, nodes: Collection[str]) -> None:
    """Declare and apply the network on these nodes. Any other would get its gateway and its route too."""

    def declare() -> None:
        now, listed = read_sdn(api, name), ",".join(sorted(nodes))
        if not now.zone:
            api.post(f"{BASE}/zones", type="simple", zone=name, nodes=listed)
        else:
            api.put(f"{BASE}/zones/{name}", nodes=listed)
        if not now.vnet:
            api.post(f"{BASE}/vnets", vnet=name, zone=name, **{"isolate-ports": True})
        for other in set(now.subnets) - {subnet_id(name, subnet)}:
            api.delete(f"{BASE}/vnets/{name}/subnets/{other}")
        if subnet_id(name, subnet) not in now.subnets:
            api.post(f"{BASE}/vnets/{name}/subnets", type="subnet", subnet=subnet, gateway=gateway, snat=True)
        api.wait_task(api.put(BASE))

    api.retry(declare)


def await_network(api: Api, clock: Clock, name: str, nodes: Collection[str]) -> None:
    """Wait for the bridges. Proxmox's task ends before the nodes have reloaded, and hides their failures."""
    clock.wait_for(
        f"network {name} to appear on {', '.join(nodes)}",
        lambda: all(is_available(api, node, name) for node in nodes),
        seconds=90,
        hint="Each node needs a default route, and `source /etc/network/interfaces.d/*` in its "
        "/etc/network/interfaces.",
    )


def remove_network(api: Api, name: str) -> None:
    def withdraw() -> None:
        now = read_sdn(api, name)
        for subnet in now.subnets:
            api.delete(f"{BASE}/vnets/{name}/subnets/{subnet}")
        if now.vnet:
            api.delete(f"{BASE}/vnets/{name}")
        if now.zone:
            api.delete(f"{BASE}/zones/{name}")
        api.wait_task(api.put(BASE))

    api.retry(withdraw)
