"""Proxmox set-ups that differ from the stock one: a reverse proxy, and pools."""

import http.client
import json
import ssl
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import requests

from kbfleet.cli.access import token
from kbfleet.domain.privileges import pveum_commands
from kbfleet.errors import PreflightError, ProxmoxError
from kbfleet.proxmox.tls import VerifyingAdapter
from kblab.api import ApiError, CommandError, NodeSpec
from kblab.api.certificates import make_identity

ONE_AGENT = "workspaces: {atelier: {agents: [alice]}}\n"


@contextmanager
def reverse_proxy(cluster):
    """Relays on loopback with the standard reason phrases. Yields the (method, path end, status) to fake."""
    identity, upstream, own_pages = (
        make_identity(NodeSpec("proxy"), ca_key_usage=True),
        urlsplit(cluster.api_server.url),
        [],
    )
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE

    class Relay(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def relay(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPSConnection(upstream.netloc, context=trusting)) as api:
                api.request(self.command, self.path, sent or None, dict(self.headers))
                reply = api.getresponse()
                status, kind, body = reply.status, reply.getheader("Content-Type", ""), reply.read()
            for page in own_pages:
                if self.command == page[0] and self.path.endswith(page[1]):
                    own_pages.remove(page)
                    status, kind, body = page[2], "text/html", b"<html><h1>Sorry</h1></html>"
                    break
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.socket = identity.context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        proxmox = {"url": url, "fingerprint": identity.fingerprint, "token_file": "token"}
        cluster.declare(ONE_AGENT, proxmox=json.dumps(proxmox))
        try:
            yield own_pages
        finally:
            server.shutdown()


def test_the_whole_life_cycle_works_behind_a_reverse_proxy(bare):
    with reverse_proxy(bare) as own_pages:
        own_pages += [("GET", "/version", 503), ("POST", "/clone", 504), ("POST", "/status/start", 502)]
        fleet = bare.fleet()
        assert fleet.doctor()[0] == []
        bare.apply()
        assert (bare.names(), own_pages) == (["atelier-alice", "studio-template"], [])
        assert fleet.status().healthy

        own_pages.append(("GET", f"/{bare.vm('atelier-alice').vmid}/pending", 403))
        with pytest.raises(ProxmoxError, match="does not answer as Proxmox does") as refusal:
            fleet.plan()  # the VM is not taken for gone
        assert "<" not in str(refusal.value)
        fleet.destroy()
    assert bare.names() == []


@pytest.mark.parametrize(("given", "asked"), [("", ":8006"), (":443", ":443")])
def test_a_failed_connection_says_how_to_ask_for_port_443(bare, monkeypatch, given, asked):
    urls = []

    def refuse(_, request, **__):
        urls.append(request.url)
        raise requests.ConnectionError

    monkeypatch.setattr(VerifyingAdapter, "send", refuse)
    bare.set("proxmox.url", f"https://pve.example.org{given}/")
    with pytest.raises(ProxmoxError) as failure:
        bare.plan()
    assert urls[0] == f"https://pve.example.org{asked}/api2/json/version"
    assert ("write https://pve.example.org:443" in failure.value.hint) == (not given)


def use_pool(cluster, pool, commands):
    for command in commands:
        cluster.api_server.pveum(command)
    token_id = f"{commands[-1][4]}!apply"
    cluster.path.with_name("token").write_text(f"{token_id}={cluster.api_server.tokens[token_id]}\n")
    cluster.declare(ONE_AGENT)
    cluster.set("proxmox.pool", pool)
    cluster.writes.clear()


def test_a_nested_pool_holds_the_fleet(bare, capsys):
    with pytest.raises(ApiError, match="parent pool 'lab' does not exist"):
        bare.api_server.call("POST", "/pools", poolid="lab/agents")
    use_pool(bare, "lab/agents", pveum_commands("9", "lab/agents", "local-lvm", "local"))
    token(bare.path)
    assert "pveum pool add lab\npveum pool add lab/agents\n" in capsys.readouterr().out
    assert bare.fleet().doctor()[0] == []
    bare.apply()
    assert [vm.pool for vm in bare.vms().values()] == ["lab/agents"] * 2
    bare.fleet().destroy()
    assert bare.names() == []
    with pytest.raises(ApiError, match="not empty"):
        bare.api_server.call("DELETE", "/pools", poolid="lab")


def test_a_pool_that_starts_with_a_digit_is_refused_by_9_alone(bare_each_version):
    cluster = bare_each_version
    make_pool, *grants = pveum_commands(cluster.version, "7up", "local-lvm", "local")
    if cluster.version == "8":
        use_pool(cluster, "7up", [make_pool, *grants])
        assert cluster.fleet().doctor()[0] == []
        return
    with pytest.raises(CommandError, match="must start with a letter"):
        cluster.api_server.pveum(make_pool)
    use_pool(cluster, "7up", grants)
    with pytest.raises(PreflightError, match=r"starts with a digit. Set `proxmox.pool`"):
        cluster.apply()
    assert cluster.writes == []
