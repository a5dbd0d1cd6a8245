"""The files of /etc/pve that the lab writes from its own records, when they are read."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from kblab.api.model.cluster import NAME, Cluster, Node
from kblab.api.model.files import MOUNT, File
from kblab.api.model.vm import Vm

VM_CONFIG = re.compile(rf"{MOUNT}/nodes/(?P<node>[^/]+)/qemu-server/(?P<vmid>[1-9][0-9]*)\.conf")
MEMBERS = f"{MOUNT}/.members"
_VM_LIST = f"{MOUNT}/.vmlist"
_STORAGES = f"{MOUNT}/storage.cfg"
_COROSYNC = f"{MOUNT}/corosync.conf"
_UNESCAPED = "".join(map(chr, range(0x20, 0x7F))).replace(":", "").replace("%", "")


def paths(cluster: Cluster) -> Iterator[str]:
    yield from (_VM_LIST, _STORAGES)
    if len(cluster.nodes) > 1:
        yield _COROSYNC
    yield from (f"{MOUNT}/nodes/{vm.node}/qemu-server/{vmid}.conf" for vmid, vm in cluster.vms.items())


def find(cluster: Cluster, path: str) -> File | None:
    if vm := vm_at(cluster, path):
        text = _vm_config(vm)
    elif path == _VM_LIST:
        ids = {vmid: {"node": vm.node, "type": "qemu", "version": 1} for vmid, vm in cluster.vms.items()}
        text = _json({"version": cluster.writes} | ({"ids": ids} if ids else {}))
    elif path == _STORAGES:
        text = "".join(map(_storage_section, cluster.storage_definitions().values()))
    elif path == _COROSYNC and len(cluster.nodes) > 1:
        text = _corosync(cluster)
    else:
        return None
    return File(text.encode())


def vm_at(cluster: Cluster, path: str) -> Vm | None:
    named = VM_CONFIG.fullmatch(path)
    vm = cluster.vms.get(int(named["vmid"])) if named else None
    return vm if named and vm and vm.node == named["node"] else None


def members(cluster: Cluster, node: Node) -> File:
    """Each node has its own. It gives only the node's name if there is no cluster, or no corosync yet."""
    content: dict[str, Any] = {"nodename": node.name, "version": 0}
    if cluster.is_clustered and node.votes:
        quorate = int(cluster.is_quorate(node))
        content["cluster"] = {"name": NAME, "version": 1, "nodes": len(cluster.nodes), "quorate": quorate}
        content["nodelist"] = {
            other.name: {"id": number, "online": int(node.hears(other)), "ip": other.spec.address}
            for number, other in enumerate(cluster.nodes.values(), 1)
        }
    return File(_json(content).encode())


def _json(content: object) -> str:
    return json.dumps(content, indent=0) + "\n"


def _vm_config(vm: Vm) -> str:
    config = dict(vm.config)
    lines = [f"#{quote(line, safe=_UNESCAPED)}" for line in config.pop("description", "").splitlines()]
    lines += [f"{key}: {value}" for key, value in sorted(config.items())]
    if vm.pending:
        pending = {key: value for key, value in vm.pending.items() if value is not None}
        if deleted := sorted(vm.pending.keys() - pending.keys()):
            pending["delete"] = ",".join(deleted)
        lines += ["", "[PENDING]", *(f"{key}: {value}" for key, value in sorted(pending.items()))]
    return "".join(f"{line}\n" for line in lines)


def _storage_section(definition: Mapping[str, Any]) -> str:
    settings = {key: value for key, value in definition.items() if value is not None}
    head = f"{settings.pop('type')}: {settings.pop('storage')}\n"
    if definition["type"] in ("nfs", "rbd"):
        del settings["shared"]  # it goes without saying
    return head + "".join(f"\t{key} {value}\n" for key, value in sorted(settings.items())) + "\n"


def _corosync(cluster: Cluster) -> str:
    nodes = "".join(
        f"  node {{\n    name: {node.name}\n    nodeid: {number}\n    quorum_votes: 1\n"
        f"    ring0_addr: {node.spec.address}\n  }}\n"
        for number, node in enumerate(cluster.nodes.values(), 1)
    )
    return (
        f"nodelist {{\n{nodes}}}\n\ntotem {{\n  cluster_name: {NAME}\n  config_version: 1\n  version: 2\n}}\n"
    )
