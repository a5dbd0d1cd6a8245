"""What lies beyond the nodes: a router, a private host, and an "internet" with DNS, packages and a model."""

import http.client
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from kblab.backend import BackendError
from kblab.model.server import ModelServer
from kblab.vms import addresses, dns
from kblab.vms.images import Images
from kblab.vms.namespace import Namespace
from kblab.vms.switch import Switch
from kblab.vms.web import WebServer

LAN_MAC = "52:54:00:77:00:01"


class World:
    """Its only cables go to the nodes' switches, so nothing that a VM sends can leave the lab."""

    def __init__(self, switches: Sequence[Switch], images: Images) -> None:
        self.namespace = Namespace()
        self.namespace.ip(f"link add lan address {LAN_MAC} type bridge mcast_snooping 0")
        for number, switch in enumerate(switches):
            switch.connect(self.namespace, f"cable{number}")
            self.namespace.ip(f"link set cable{number} master lan up")
        self.namespace.ip(
            *(
                f"address add {host}/24 dev lan"
                for host in (addresses.ROUTER, addresses.OPERATOR, addresses.LAN_HOST, addresses.CEPH)
            ),
            *(f"address add {host}/32 dev lo" for host in (addresses.WEB, addresses.NAMESERVER)),
            "link set lan up",
        )
        self.namespace.sysctl("ipv4/ip_forward", 0)
        for address in (addresses.NAMESERVER, addresses.ROUTER):
            resolver = self.namespace.socket(socket.SOCK_DGRAM)
            resolver.bind((address, 53))
            _in_background(dns.serve, resolver)
        files = {
            f"/{suite}/{file.name}": file
            for suite, base in images.bases.items()
            for file in (base / "pool").iterdir()
        }
        files[urlsplit(images.guest_url).path] = images.guest
        web = self.namespace.call(lambda: WebServer(("0.0.0.0", 80), files))
        _in_background(web.serve_forever)

    def serve_model(self, tls: ssl.SSLContext) -> None:
        model = self.namespace.call(lambda: ModelServer((addresses.WEB, 443), tls))
        _in_background(model.serve_forever)

    def forward_ssh(self, address: str) -> int:
        """Open a port on the operator's loopback that leads to a machine's SSH, and return it."""
        listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        _in_background(_forward, listener, lambda: self._connect(address, 22))
        return int(listener.getsockname()[1])

    def forward_api(self, port: int) -> None:
        """Be the far end of the node's port 8006."""
        listener = self.namespace.call(lambda: socket.create_server((addresses.ROUTER, 8006)))
        _in_background(_forward, listener, lambda: socket.create_connection(("127.0.0.1", port)))

    def fetch(self, url: str, target: Path, on_chunk: Callable[[bytes], None]) -> None:
        parts = urlsplit(url)
        address = addresses.NAMES.get(parts.hostname or "")
        if address is None or parts.scheme != "http":
            raise BackendError(f"download failed: unable to resolve host address '{parts.hostname}'")
        connection = http.client.HTTPConnection(parts.hostname or "")
        try:
            connection.sock = self._connect(address, parts.port or 80)
            connection.request("GET", parts.path or "/")
            reply = connection.getresponse()
            if reply.status != 200:
                raise BackendError(f"download failed: ERROR {reply.status}: {reply.reason}")
            with target.open("wb") as file:
                while chunk := reply.read(1 << 20):
                    file.write(chunk)
                    on_chunk(chunk)
        except (OSError, http.client.HTTPException) as error:
            raise BackendError(f"download failed: {error}") from error
        finally:
            connection.close()

    def _connect(self, address: str, port: int) -> socket.socket:
        connection = self.namespace.socket()
        try:
            connection.bind((addresses.OPERATOR, 0))
            connection.settimeout(30)
            connection.connect((address, port))
            connection.settimeout(None)
        except OSError:
            connection.close()
            raise
        return connection


def _in_background(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _forward(listener: socket.socket, connect: Callable[[], socket.socket]) -> None:
    while True:
        _in_background(_relay, listener.accept()[0], connect)


def _relay(near: socket.socket, connect: Callable[[], socket.socket]) -> None:
    with near, suppress(OSError), connect() as far:
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # After a power cut only a probe reveals that the far end has forgotten the connection.
        far.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15)
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15)
        outbound = threading.Thread(target=_copy, args=(near, far), daemon=True)
        outbound.start()
        _copy(far, near)
        outbound.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
