"""Nodes: their version, load and bridges."""

import ipaddress
import time
from typing import Any

from kblab.api.model.cluster import Cluster, Node
from kblab.api.params import one_of
from kblab.api.routing import Call, Needs, route

_VERSIONS = {
    "8": {"version": "8.4.14", "release": "8.4", "repoid": "00000084"},
    "9": {"version": "9.1.9", "release": "9.1", "repoid": "00000091"},
}
_OWN_MEMORY = 1 << 30  # what a node uses with no guest running


@route("GET", "/version")
@route("GET", "/nodes/{node}/version")
def version(call: Call) -> Any:
    return _VERSIONS[call.cluster.version]


def _memory_used(cluster: Cluster, node: Node) -> int:
    guests = (vm for vm in cluster.vms.values() if vm.node == node.name and cluster.is_running(vm))
    return min(node.spec.memory_mib << 20, _OWN_MEMORY + sum(vm.memory_mib << 20 for vm in guests))


def node_summary(call: Call, node: Node) -> dict[str, Any]:
    online = call.via.reaches(node)
    state = "online" if online else "offline"
    entry: dict[str, Any] = {"id": f"node/{node.name}", "type": "node", "node": node.name, "status": state}
    if online and call.may(f"/nodes/{node.name}", "Sys.Audit"):
        entry |= {"maxmem": node.spec.memory_mib << 20, "mem": _memory_used(call.cluster, node)}
        entry |= {"maxcpu": node.spec.cores, "cpu": 0, "uptime": int(time.time() - node.booted), "level": ""}
    return entry


@route("GET", "/nodes")
def list_nodes(call: Call) -> Any:
    return [node_summary(call, node) for node in call.cluster.nodes.values()]


@route("GET", "/nodes/{node}/status", Needs("/nodes/{node}", "Sys.Audit"))
def status(call: Call) -> Any:
    node, release = call.node, _VERSIONS[call.cluster.version]
    total, used = node.spec.memory_mib << 20, _memory_used(call.cluster, node)
    root = node.storages.get("local")
    size, taken = (root.size, root.used) if root else (0, 0)
    return {
        "pveversion": f"pve-manager/{release['version']}/{release['repoid']}",
        "uptime": int(time.time() - node.booted),
        "cpu": 0,
        "cpuinfo": {"cpus": node.spec.cores, "cores": node.spec.cores, "sockets": 1},
        "memory": {"total": total, "used": used, "free": total - used},
        "rootfs": {"total": size, "used": taken, "free": size - taken, "avail": size - taken},
    }


@route("GET", "/nodes/{node}/network", None, {"type": one_of("bridge", "any_bridge", "any_local_bridge")})
def network(call: Call) -> Any:
    node, sdn = call.node, call.cluster.sdn
    entries = []
    for name, cidr in node.spec.bridges.items():
        entry: dict[str, Any] = {
            "iface": name,
            "type": "bridge",
            "active": 1,
            "autostart": 1,
            "method": "manual",
        }
        if cidr:
            address = ipaddress.ip_interface(cidr)
            entry |= {"method": "static", "cidr": cidr, "address": str(address.ip)}
            entry["netmask"] = str(address.network.prefixlen)
        entries.append(entry)
    if call.params.get("type") == "any_bridge":
        entries += [{"iface": vnet.name, "type": "vnet", "active": 1} for vnet in sdn.vnets_on(node.name)]
    return [
        entry
        for entry in entries
        if call.may(f"/sdn/zones/{sdn.zone_of(entry['iface'])}/{entry['iface']}", "SDN.Audit", "SDN.Use")
    ]
