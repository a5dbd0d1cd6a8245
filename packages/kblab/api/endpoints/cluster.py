"""The cluster as a whole: options, members, resources and free ids."""

import itertools
from typing import Any

from kblab.api.endpoints.nodes import node_summary
from kblab.api.errors import bad_parameter
from kblab.api.formats import VMID, options_rule, parse_options
from kblab.api.model.cluster import NAME, Cluster
from kblab.api.model.vm import Vm
from kblab.api.params import TEXT, one_of
from kblab.api.routing import Call, Needs, route


@route("GET", "/cluster/status", Needs("/", "Sys.Audit"))
def status(call: Call) -> Any:
    cluster = call.cluster
    clustered = cluster.is_clustered  # a lone node has no entry for a cluster
    entries: list[dict[str, Any]] = []
    if clustered:
        counts = {"nodes": len(cluster.nodes), "quorate": int(cluster.is_quorate(call.via)), "version": 1}
        entries.append({"type": "cluster", "id": "cluster", "name": NAME} | counts)
    for number, node in enumerate(cluster.nodes.values(), 1):
        entries.append(
            {
                "type": "node",
                "id": f"node/{node.name}",
                "name": node.name,
                "nodeid": number if clustered else 0,
                "ip": node.spec.address,
                "online": int(call.via.hears(node)),
                "local": int(node is call.via),
                "level": "",
            }
        )
    return entries


_TAG_ACCESS = {"user-allow": one_of("none", "list", "existing", "free"), "user-allow-list": TEXT}


@route(
    "PUT",
    "/cluster/options",
    Needs("/", "Sys.Modify"),
    {"user-tag-access": options_rule(_TAG_ACCESS)},
)
def set_options(call: Call) -> None:
    if "user-tag-access" in call.params:
        call.cluster.user_tag_access = parse_options(call.params["user-tag-access"], _TAG_ACCESS)


@route("GET", "/cluster/nextid", None, {"vmid": VMID})
def next_id(call: Call) -> str:
    wanted = call.params.get("vmid")
    if wanted in call.cluster.vms:
        raise bad_parameter("vmid", f"VM {wanted} already exists")
    return str(wanted or next(vmid for vmid in itertools.count(100) if vmid not in call.cluster.vms))


def vm_resource(cluster: Cluster, vm: Vm) -> dict[str, Any]:
    """The id, node, tags and lock are current. The rest is as old as the last statistics."""
    entry = {"id": f"qemu/{vm.vmid}", "type": "qemu", "vmid": vm.vmid, "node": vm.node, "status": "unknown"}
    entry |= cluster.frozen_statistics.get(vm.vmid) or cluster.statistics.get(vm.vmid, {})
    if vm.under_ha:
        entry["hastate"] = "started"
    return entry | {"tags": vm.config.get("tags"), "lock": vm.config.get("lock")}


@route("GET", "/cluster/resources", None, {"type": one_of("vm", "storage", "node")})
def resources(call: Call) -> Any:
    listers = {"vm": _vms, "node": _nodes, "storage": _storages}
    kinds = [call.params["type"]] if "type" in call.params else listers
    return [entry for kind in kinds for entry in listers[kind](call)]


def _vms(call: Call) -> list[dict[str, Any]]:
    cluster = call.cluster
    visible_pools = {name for name in cluster.access.pools if call.may(f"/pool/{name}", "Pool.Audit")}
    entries = []
    for vmid, vm in sorted(cluster.vms.items()):
        if call.may(f"/vms/{vmid}", "VM.Audit"):
            pool = cluster.access.pool_of.get(vmid)
            entries.append(vm_resource(cluster, vm) | {"pool": pool if pool in visible_pools else None})
    return entries


def _nodes(call: Call) -> list[dict[str, Any]]:
    return [node_summary(call, node) for node in call.cluster.nodes.values()]


def _storages(call: Call) -> list[dict[str, Any]]:
    return [
        {
            "id": f"storage/{node.name}/{name}",
            "type": "storage",
            "storage": name,
            "node": node.name,
            "plugintype": storage.type,
            "content": storage.settings()["content"],
            "shared": int(storage.shared),
            "status": "available" if node.online else "unknown",
            "disk": storage.used if node.online else None,
            "maxdisk": storage.size if node.online else None,
        }
        for node in call.cluster.nodes.values()
        for name, storage in node.storages.items()
        if call.may(f"/storage/{name}", "Datastore.Audit")
    ]
