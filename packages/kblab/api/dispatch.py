"""A request's way through the checks, in Proxmox's order, with the log, hooks and faults around it."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from kblab.api.endpoints import ROUTES
from kblab.api.endpoints.firewall_scopes import GUEST
from kblab.api.errors import ApiError, Hangup, bad_parameter
from kblab.api.model import firewall_files
from kblab.api.model.cluster import Cluster, Node
from kblab.api.model.daemons import FirewallDaemon
from kblab.api.params import RawParams, verify
from kblab.api.routing import Call

_PRIVILEGED_WORKERS = 3


@dataclass
class Request:
    method: str
    path: str  # below /api2/json
    params: RawParams
    status: int = 0  # until it is answered
    reason: str = ""
    user: str = ""

    @property
    def is_write(self) -> bool:
        return self.method != "GET" and not self.path.endswith("/agent/ping")


Hook = Callable[[Request], object]


class Dispatcher:
    def __init__(self, cluster: Cluster, firewall_daemon: FirewallDaemon, log_limit: int | None) -> None:
        self.log: deque[Request] = deque(maxlen=log_limit)
        self.before: list[Hook] = []
        self.after: list[Hook] = []
        self._cluster = cluster
        self._firewall_daemon = firewall_daemon
        self._workers = threading.Semaphore(_PRIVILEGED_WORKERS)

    def serve(self, request: Request, authorization: str | None) -> Any:
        """Return the reply's data, or raise ApiError or Hangup."""
        cluster = self._cluster
        if not cluster.local_node.powered:
            raise Hangup
        try:
            for hook in list(self.before):
                hook(request)
            data = self._answer(request, authorization)
            request.status, request.reason = 200, "OK"
            return data
        except ApiError as error:
            request.status, request.reason = error.status, error.reason
            raise
        finally:
            with cluster.scheduler.turn:
                self.log.append(request)
                delay = cluster.timing.latency + (self._fire("delay", request) or 0)
            for hook in list(self.after):
                hook(request)
            if request.status == 401:
                delay += cluster.timing.bad_login
            cluster.scheduler.closing.wait(delay)

    def _answer(self, request: Request, authorization: str | None) -> Any:
        privileged = request.method != "GET" or "/agent/" in request.path
        with self._workers if privileged else nullcontext(), self._cluster.scheduler.turn:
            request.user = self._cluster.access.log_in(authorization)
            if refusal := self._fire("refusal", request):
                raise ApiError(*refusal)
            data = self.execute(
                request.user, self._cluster.local_node, request.method, request.path, request.params
            )
            if self._fire("lost reply", request):
                raise ApiError(596, "Connection timed out")
            return data

    def _fire(self, kind: str, request: Request) -> Any:
        return self._cluster.triggers.fire(f"{kind} {request.method}", request.path)

    def execute(self, user: str, via: Node, method: str, path: str, params: RawParams) -> Any:
        """Everything after the login. The caller holds the scheduler's turn."""
        cluster = self._cluster
        route, path_params = ROUTES.find(method, path)
        for name, value in path_params.items():
            if params.get(name, value) != value:
                raise bad_parameter(
                    name, "duplicate parameter (already defined in URI) with conflicting values!"
                )
        call = Call(cluster, self._firewall_daemon, user, via, {**params, **path_params})
        if route.gate:
            route.gate(call)
        if "node" in path_params:
            if path_params["node"] == "localhost":
                call.params["node"] = via.name
            if not via.reaches(call.node):
                raise ApiError(595, "No route to host")
        call.params = verify(route.rules, call.params, cluster.version)
        if route.needs_quorum:
            cluster.require_quorum(via)
        in_file = route.path.startswith(GUEST.path)
        try:
            with (
                firewall_files.opened(cluster, call.vm, writing=method != "GET") if in_file else nullcontext()
            ):
                return _without_unset(route.handler(call))
        finally:
            cluster.writes += method != "GET"


def _without_unset(data: Any) -> Any:
    """A copy with no None in it, since Proxmox omits unset keys."""
    if isinstance(data, dict):
        return {key: _without_unset(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [_without_unset(item) for item in data]
    return data
