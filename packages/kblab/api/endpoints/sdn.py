"""Simple zones, their vnets and subnets, and applying them."""

from dataclasses import replace
from typing import Any

from kblab.api.errors import bad_parameter, failure
from kblab.api.formats import DIGEST, KEY_LIST, cidr, ip_address, ip_network, matching, split_list
from kblab.api.model.cluster import Cluster, Node
from kblab.api.model.firewall import digest_of, require_digest
from kblab.api.model.sdn import Section, subnet_parts
from kblab.api.model.tasks import Task
from kblab.api.params import FLAG, TEXT, Rule, Rules, one_of, required
from kblab.api.routing import Call, Gate, Needs, route

_ZONES, _VNETS = "/cluster/sdn/zones", "/cluster/sdn/vnets"
_SUBNETS = f"{_VNETS}/{{vnet}}/subnets"
_ID = Rule(
    required=True,
    format=matching(r"[a-zA-Z][a-zA-Z0-9]{1,7}", "ID '{}' contains illegal characters or is longer than 8"),
)
_VIEWS = {"pending": FLAG, "running": FLAG}
_EDIT = {"delete": replace(KEY_LIST, max_length=4096), "digest": DIGEST}
_SEEING = ("SDN.Audit", "SDN.Allocate")
_OWNS_ZONE = Needs("/sdn/zones/{zone}", "SDN.Allocate")

_ZONE = {"ipam": one_of("pve"), "mtu": Rule("integer"), "nodes": TEXT}
_VNET = {"alias": Rule(max_length=256, pattern=r"[()\-_.\w\s]*"), "isolate-ports": FLAG, "vlanaware": FLAG}
_SUBNET = {"gateway": Rule(format=ip_address), "snat": FLAG}


def _view(call: Call, kind: str) -> Section:
    sdn = call.cluster.sdn
    if call.params.get("pending"):
        section = sdn.with_changes(kind)
    else:
        section = (sdn.running if call.params.get("running") else sdn.edited)[kind]
    digest = None if call.params.get("pending") else digest_of(sdn.edited[kind])
    return {name: section[name] | {kind: name, "digest": digest} for name in sorted(section)}


def _existing(section: Section, kind: str, name: str) -> dict[str, Any]:
    if name not in section:
        raise failure(f"sdn {kind} '{name}' does not exist")
    return section[name]


def _read(call: Call, kind: str) -> dict[str, Any]:
    return _existing(_view(call, kind), kind, call.params[kind])


def _add(call: Call, kind: str, name: str, settings: dict[str, Any]) -> None:
    section = call.cluster.sdn.edited[kind]
    if name in section:
        raise failure(f"create sdn {kind} object failed: sdn {kind} object ID '{name}' already defined")
    section[name] = settings


def _edited(call: Call, kind: str, rules: Rules) -> dict[str, Any]:
    """The object's settings once this call's changes are made."""
    section = call.cluster.sdn.edited[kind]
    require_digest(section, call.params.get("digest"))
    deleted = set(split_list(call.params.get("delete", ""))) & set(rules)
    old = _existing(section, kind, call.params[kind])
    return {key: value for key, value in old.items() if key not in deleted} | call.given(rules)


def _remove(call: Call, kind: str, child_kind: str | None = None) -> None:
    edited, name = call.cluster.sdn.edited, call.params[kind]
    _existing(edited[kind], kind, name)
    if child_kind and (users := [key for key, child in edited[child_kind].items() if child[kind] == name]):
        raise failure(f"delete sdn {kind} object failed: {kind} {name} is used by {child_kind} {users[0]}")
    del edited[kind][name]


def _vnet_path(call: Call, vnet: str) -> str:
    sdn = call.cluster.sdn
    return f"/sdn/zones/{_existing(sdn.running['vnet'] | sdn.edited['vnet'], 'vnet', vnet)['zone']}/{vnet}"


def _sees_vnet(call: Call) -> None:
    call.require(_vnet_path(call, call.params["vnet"]), *_SEEING)


def _owns_vnet(call: Call) -> None:
    call.require(_vnet_path(call, call.params["vnet"]), "SDN.Allocate")


@route("GET", _ZONES, None, _VIEWS)
def list_zones(call: Call) -> Any:
    return [zone for name, zone in _view(call, "zone").items() if call.may(f"/sdn/zones/{name}", *_SEEING)]


@route(
    "POST",
    _ZONES,
    Needs("/sdn/zones", "SDN.Allocate"),
    _ZONE | {"zone": _ID, "type": required(one_of("simple"))},
)
def create_zone(call: Call) -> None:
    _add(call, "zone", call.params["zone"], {"type": "simple"} | call.given(_ZONE))


@route("GET", _VNETS, None, _VIEWS)
def list_vnets(call: Call) -> Any:
    return [vnet for name, vnet in _view(call, "vnet").items() if call.may(_vnet_path(call, name), *_SEEING)]


@route("POST", _VNETS, _OWNS_ZONE, _VNET | {"vnet": _ID, "zone": required(TEXT), "type": one_of("vnet")})
def create_vnet(call: Call) -> None:
    _existing(call.cluster.sdn.edited["zone"], "zone", call.params["zone"])
    _add(call, "vnet", call.params["vnet"], {"type": "vnet", "zone": call.params["zone"]} | call.given(_VNET))


def _register(kind: str, path: str, sees: Gate, owns: Gate, rules: Rules, child_kind: str) -> None:
    @route("GET", path, sees, _VIEWS)
    def read(call: Call) -> Any:
        return _read(call, kind)

    @route("PUT", path, owns, {**rules, **_EDIT})
    def update(call: Call) -> None:
        call.cluster.sdn.edited[kind][call.params[kind]] = _edited(call, kind, rules)

    @route("DELETE", path, owns)
    def delete(call: Call) -> None:
        _remove(call, kind, child_kind)


_register("zone", f"{_ZONES}/{{zone}}", _OWNS_ZONE, _OWNS_ZONE, _ZONE, "vnet")
_register("vnet", f"{_VNETS}/{{vnet}}", _sees_vnet, _owns_vnet, _VNET, "subnet")


@route("GET", _SUBNETS, _sees_vnet, _VIEWS)
def list_subnets(call: Call) -> Any:
    subnets = _view(call, "subnet").items()
    return [
        each | subnet_parts(name) | {"id": name, "dhcp-range": []}
        for name, each in subnets
        if each["vnet"] == call.params["vnet"]
    ]


def _require_gateway_inside(settings: dict[str, Any], subnet: str) -> None:
    if "gateway" in settings and ip_address(settings["gateway"]) not in ip_network(subnet):
        raise bad_parameter("gateway", f"{settings['gateway']} is not in subnet {subnet}")


@route(
    "POST",
    _SUBNETS,
    _owns_vnet,
    _SUBNET | {"subnet": Rule(required=True, format=cidr), "type": required(one_of("subnet"))},
)
def create_subnet(call: Call) -> None:
    vnet, subnet = call.params["vnet"], call.params["subnet"]
    zone = _existing(call.cluster.sdn.edited["vnet"], "vnet", vnet)["zone"]
    settings = {"type": "subnet", "vnet": vnet} | call.given(_SUBNET)
    _require_gateway_inside(settings, subnet)
    _add(call, "subnet", f"{zone}-{subnet.replace('/', '-')}", settings)


@route("GET", f"{_SUBNETS}/{{subnet}}", _sees_vnet, _VIEWS)
def read_subnet(call: Call) -> Any:
    return _read(call, "subnet") | subnet_parts(call.params["subnet"]) | {"id": call.params["subnet"]}


@route("PUT", f"{_SUBNETS}/{{subnet}}", _owns_vnet, _SUBNET | _EDIT)
def update_subnet(call: Call) -> None:
    settings = _edited(call, "subnet", _SUBNET)
    _require_gateway_inside(settings, subnet_parts(call.params["subnet"])["cidr"])
    call.cluster.sdn.edited["subnet"][call.params["subnet"]] = settings


@route("DELETE", f"{_SUBNETS}/{{subnet}}", _owns_vnet)
def delete_subnet(call: Call) -> None:
    _remove(call, "subnet")


@route("PUT", "/cluster/sdn", Needs("/sdn", "SDN.Allocate"))
def apply(call: Call) -> str:
    """Commits everyone's edits. Its task starts a reload on each node, and does not wait for them."""
    cluster = call.cluster
    cluster.sdn.commit()

    def work(task: Task) -> None:
        task.work(0)
        for node in cluster.nodes.values():
            task.lines.append(
                f"{node.name}: {'reloading network config' if node.online else 'No route to host'}"
            )
            if node.online:
                reload = _start_reload(cluster, node)
                if not cluster.timing.network_reload:
                    cluster.tasks.wait([reload], None)

    return call.fork("reloadnetworkall", "", work)


def _start_reload(cluster: Cluster, node: Node) -> Task:
    def work(task: Task) -> None:
        with cluster.scheduler.lock("another network reload is running", 60, scope=node.name):
            task.work(cluster.timing.network_reload)
            cluster.reload_network(node)

    return cluster.fork(node.name, "srvreload", "networking", "root@pam", work)


@route(
    "GET", "/nodes/{node}/sdn/zones/{zone}/content", Needs("/sdn/zones/{zone}", "SDN.Audit"), {"zone": _ID}
)
def zone_content(call: Call) -> Any:
    sdn, node = call.cluster.sdn, call.node
    return [
        {"vnet": vnet.name, "status": "available" if vnet.name in node.vnets else "pending"}
        for vnet in sdn.vnets_on(node.name)
        if sdn.zone_of(vnet.name) == call.params["zone"]
    ]
