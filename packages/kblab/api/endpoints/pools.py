"""Resource pools."""

from typing import Any

from kblab.api.endpoints.cluster import vm_resource
from kblab.api.errors import failure
from kblab.api.formats import POOL, list_of, matching, split_list
from kblab.api.model.access import Pool
from kblab.api.params import FLAG, TEXT, Rule, required
from kblab.api.routing import Call, Needs, route

_ALLOCATES = Needs("/pool/{poolid}", "Pool.Allocate")
_ID = {"poolid": required(POOL)}
_MEMBER_TYPE = {"type": Rule(choices=("qemu", "lxc", "storage"), requires="poolid")}
_VMIDS = Rule(format=list_of(matching(r"[1-9][0-9]{2,8}", "value does not look like a valid VM ID")))


def _pool(call: Call) -> Pool:
    name = call.params["poolid"]
    if name not in call.cluster.access.pools:
        raise failure(f"pool '{name}' does not exist")
    return call.cluster.access.pools[name]


@route("GET", "/pools", None, {"poolid": POOL} | _MEMBER_TYPE)
def list_pools(call: Call) -> Any:
    if "poolid" in call.params:
        call.require(f"/pool/{call.params['poolid']}", "Pool.Audit")
        return [read_pool(call)]
    return [
        {"poolid": name, "comment": pool.comment or None}
        for name, pool in sorted(call.cluster.access.pools.items())
        if call.may(f"/pool/{name}", "Pool.Audit")
    ]


@route("GET", "/pools/{poolid}", Needs("/pool/{poolid}", "Pool.Audit"), _ID | _MEMBER_TYPE)
def read_pool(call: Call) -> Any:
    cluster, name, pool = call.cluster, call.params["poolid"], _pool(call)
    vmids = sorted(vmid for vmid, holder in cluster.access.pool_of.items() if holder == name)
    members = [vm_resource(cluster, cluster.vms[vmid]) for vmid in vmids]
    members += [{"type": "storage", "storage": storage} for storage in sorted(pool.storages)]
    members = [member for member in members if call.params.get("type") in (None, member["type"])]
    return {"poolid": name, "comment": pool.comment or None, "members": members}


@route("POST", "/pools", _ALLOCATES, _ID | {"comment": TEXT})
def create_pool(call: Call) -> None:
    name = call.params["poolid"]
    if name in call.cluster.access.pools:
        raise failure(f"create pool failed: pool '{name}' already exists")
    if call.cluster.version == "9" and not name[0].isalpha():
        raise failure("create pool failed: pool name must start with a letter")
    if (parent := name.rpartition("/")[0]) and parent not in call.cluster.access.pools:
        raise failure(f"create pool failed: parent pool '{parent}' does not exist")
    call.cluster.access.pools[name] = Pool(call.params.get("comment", ""))


@route("DELETE", "/pools", _ALLOCATES, _ID)
def delete_pool(call: Call) -> None:
    name, access = call.params["poolid"], call.cluster.access
    if _pool(call).storages or name in access.pool_of.values():
        raise failure(f"delete pool failed: pool '{name}' is not empty")
    if inner := [other for other in access.pools if other.startswith(f"{name}/")]:
        raise failure(f"delete pool failed: pool '{name}' is not empty (contains pool '{min(inner)}')")
    del access.pools[name]


@route("PUT", "/pools", _ALLOCATES, _ID | {"comment": TEXT, "vms": _VMIDS, "storage": TEXT, "delete": FLAG})
def update_pool(call: Call) -> None:
    pool, pool_of, leaving = _pool(call), call.cluster.access.pool_of, call.params.get("delete")
    vmids = [int(vmid) for vmid in split_list(call.params.get("vms", ""))]
    storages = set(split_list(call.params.get("storage", "")))
    for vmid in vmids:
        call.require(f"/vms/{vmid}", "Permissions.Modify", "VM.Allocate")
        if vmid not in call.cluster.vms:
            raise failure(f"update pools failed: no such VMID '{vmid}'")
        if leaving and pool_of.get(vmid) != call.params["poolid"]:
            raise failure(f"update pools failed: VM {vmid} is not a pool member")
        if not leaving and vmid in pool_of:
            raise failure(f"update pools failed: VM {vmid} belongs already to pool '{pool_of[vmid]}'")
    for storage in storages:
        call.require(f"/storage/{storage}", "Permissions.Modify", "Datastore.Allocate")
    for vmid in vmids:
        if leaving:
            pool_of.pop(vmid, None)
        else:
            pool_of[vmid] = call.params["poolid"]
    pool.storages = pool.storages - storages if leaving else pool.storages | storages
    pool.comment = call.params.get("comment", pool.comment)
