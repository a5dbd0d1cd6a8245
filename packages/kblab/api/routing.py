"""How an endpoint is declared, and what its handler is given."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kblab.api import formats
from kblab.api.errors import ApiError, bad_parameter, forbidden
from kblab.api.model.access import ROOT
from kblab.api.model.cluster import Cluster, Node
from kblab.api.model.daemons import FirewallDaemon
from kblab.api.model.tasks import Worker
from kblab.api.model.vm import Vm
from kblab.api.params import TEXT, Rules, find_rule, required

QEMU = "/nodes/{node}/qemu/{vmid}"

_PATH_RULES = {"node": formats.NODE, "vmid": formats.VMID, "storage": formats.STORAGE}
_MAY_HOLD_SLASHES = ("volume", "cidr")


@dataclass
class Call:
    cluster: Cluster
    firewall_daemon: FirewallDaemon
    user: str
    via: Node  # the node that was asked
    params: dict[str, Any]  # still text while the declared permission is checked

    @property
    def node(self) -> Node:
        return self.cluster.node(self.params["node"])

    @property
    def vm(self) -> Vm:
        return self.cluster.vm(self.params["node"], self.params["vmid"])

    def may(self, path: str, *any_of: str) -> bool:
        held = self.cluster.access.permissions(self.user, path)
        return any(privilege in held for privilege in any_of)

    def require(self, path: str, *any_of: str) -> None:
        if not self.may(path, *any_of):
            raise forbidden(f"{path}, {'|'.join(any_of)}")

    def skips_lock(self) -> bool:
        if self.params.get("skiplock") and self.user != ROOT:
            raise bad_parameter("skiplock", "Only root may use this option.")
        return bool(self.params.get("skiplock"))

    def fork(self, kind: str, subject: object, worker: Worker) -> str:
        node = self.params.get("node", self.via.name)
        return self.cluster.fork(node, kind, subject, self.user, worker).upid

    def given(self, rules: Rules) -> dict[str, Any]:
        return {name: value for name, value in self.params.items() if find_rule(rules, name)}


class Needs:
    """A declared permission: any one of the privileges, on a path filled in from the parameters."""

    def __init__(self, path: str, *any_of: str) -> None:
        self.path = path
        self.any_of = any_of

    def __call__(self, call: Call) -> None:
        path = re.sub(r"\{(\w+)\}", lambda name: str(call.params.get(name[1], "")), self.path)
        call.require(path.rstrip("/") or "/", *self.any_of)


def on_vm(*any_of: str) -> Needs:
    return Needs("/vms/{vmid}", *any_of)


Handler = Callable[[Call], Any]
Gate = Callable[[Call], None]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    rules: Rules
    gate: Gate | None  # None: any login
    handler: Handler
    needs_quorum: bool
    pattern: re.Pattern[str]


class Routes:
    def __init__(self) -> None:
        self.all: list[Route] = []

    def add(
        self,
        method: str,
        path: str,
        gate: Gate | None = None,
        rules: Rules | None = None,
        *,
        quorum: bool = True,
    ) -> Callable[[Handler], Handler]:
        """`quorum=False` marks a write that does not begin with the cluster's configuration."""
        names = re.findall(r"\{(\w+)\}", path)
        all_rules = {name: required(_PATH_RULES.get(name, TEXT)) for name in names} | dict(rules or {})
        pattern = path
        for name in names:
            pattern = pattern.replace(
                f"{{{name}}}", f"(?P<{name}>{'.+' if name in _MAY_HOLD_SLASHES else '[^/]+'})"
            )

        def register(handler: Handler) -> Handler:
            needs_quorum = quorum and method != "GET"
            self.all.append(Route(method, path, all_rules, gate, handler, needs_quorum, re.compile(pattern)))
            return handler

        return register

    def find(self, method: str, path: str) -> tuple[Route, Mapping[str, str]]:
        for route in self.all:
            if route.method == method and (found := route.pattern.fullmatch(path)):
                return route, found.groupdict()
        raise ApiError(501, f"Method '{method} {path}' not implemented")


ROUTES = Routes()
route = ROUTES.add
