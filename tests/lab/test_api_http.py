"""The wire: TLS, login, the order of checks, and the shape of errors."""

import hashlib
import http.client
import json
import socket
import ssl
import threading

import pytest
import requests

from kblab.api import ApiError, ApiServer, Hangup, NodeSpec
from kblab.novm import NoVmBackend
from tests.support.lab_api import eventually, open_lab, refused


def raw(lab, method, path, body=None, **headers):
    token = lab.api.admin_token
    context = ssl.create_default_context(cadata=lab.api.ca_pem)
    connection = http.client.HTTPSConnection(lab.api.host, lab.api.port, context=context)
    headers = {"Authorization": f"PVEAPIToken={token.id}={token.secret}"} | headers
    connection.request(method, f"/api2/json{path}", body, headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def handshake(api):
    context = ssl.create_default_context(cadata=api.ca_pem)
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
    with context.wrap_socket(socket.create_connection((api.host, api.port)), server_hostname="pve") as tls:
        return tls.getpeercert(binary_form=True)


def test_the_certificate_passes_strict_checks_and_matches_the_fingerprint():
    with ApiServer(NoVmBackend()) as api:
        assert api.host == "127.0.0.1"
        assert hashlib.sha256(handshake(api)).digest().hex(":").upper() == api.fingerprint


def test_an_old_ca_fails_strict_checks():
    with ApiServer(NoVmBackend(), ca_key_usage=False) as api, pytest.raises(ssl.SSLError, match="key usage"):
        handshake(api)


def test_it_serves_on_a_socket_handed_in_and_leaves_nothing_behind():
    threads = set(threading.enumerate())
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    with open_lab("8", listener=listener) as lab:
        assert (lab.api.port, lab.pve.version.get()["release"]) == (port, "8.4")
    assert listener.fileno() == -1
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match="8 and 9"):
        ApiServer(NoVmBackend(), "7")


def test_checks_come_in_order():
    with open_lab(nodes=[NodeSpec("pve"), NodeSpec("down")]) as lab:
        lab.api.set_online("down", False)
        with refused(401, "Authentication failed!"):
            lab.connect("op@pve!pool", "wrong").nowhere.get()
        with refused(501, "Method 'GET /nowhere' not implemented"):
            lab.pve.nowhere.get()
        with refused(403, "Permission check failed (/vms/105, VM.Audit)"):
            lab.pve.nodes("down").qemu(105).config.get(colour=1)
        with refused(595, "No route to host"):
            lab.admin.nodes("down").qemu(105).config.get(colour=1)
        with refused(400, "colour: property is not defined in schema"):
            lab.admin.nodes("pve").qemu(105).config.get(colour=1)
        with refused(500, "Configuration file 'nodes/pve/qemu-server/105.conf' does not exist"):
            lab.admin.nodes("pve").qemu(105).config.get()


def test_an_error_lists_every_parameter_and_closes_the_connection():
    with open_lab() as lab:
        response = raw(lab, "POST", "/nodes/pve/qemu", "onboot=True")
        assert (response.status, response.reason) == (400, "Parameter verification failed.")
        assert response.will_close
        assert json.loads(response.body)["errors"] == {
            "vmid": "property is missing and it is not optional",
            "onboot": "type check ('boolean') failed - got 'True'",
        }
        assert not raw(lab, "GET", "/version").will_close


@pytest.mark.parametrize(
    ("method", "body", "headers", "status", "reason"),
    [
        ("GET", "a=1", {}, 501, "Unexpected content"),
        ("POST", "comment=" + "x" * (512 << 10), {}, 501, "for data too large"),
        ("POST", None, {"Transfer-Encoding": "chunked"}, 501, "chunked"),
        ("POST", "[", {"Content-Type": "application/json"}, 500, "malformed JSON"),
        ("POST", '{"poolid": "q"}', {"Content-Type": "application/json"}, 200, "OK"),
        ("GET", None, {"Authorization": ""}, 401, "No ticket"),
    ],
    ids=["body on GET", "too large", "chunked", "bad JSON", "JSON", "no login"],
)
def test_bodies_and_headers(method, body, headers, status, reason):
    with open_lab() as lab:
        response = raw(lab, method, "/pools", body, **headers)
        assert response.status == status
        assert reason in response.reason


def test_the_log_has_each_request_with_its_outcome():
    with open_lab() as lab:
        lab.pve.cluster.nextid.get(vmid=123)
        with refused(403):
            lab.pve.pools.post(poolid="q")
        logged = [(each.method, each.path, each.params, each.status) for each in lab.api.requests]
        assert logged == [
            ("GET", "/cluster/nextid", {"vmid": "123"}, 200),
            ("POST", "/pools", {"poolid": "q"}, 403),
        ]
        assert [each.user for each in lab.api.writes] == ["op@pve!pool"]


def raiser(error):
    def hook(request):
        raise error

    return hook


def test_hooks_can_refuse_before_and_hang_up_after():
    with open_lab() as lab:
        lab.api.before.append(raiser(ApiError(500, "not now")))
        with refused(500, "not now"):
            lab.admin.pools.post(poolid="refused")
        lab.api.before.clear()
        lab.api.after.append(raiser(Hangup()))
        with pytest.raises(requests.ConnectionError):
            lab.admin.pools.post(poolid="made")
        assert [pool["poolid"] for pool in lab.api.call("GET", "/pools")] == ["made", "p"]


def test_a_failed_assertion_in_a_hook_fails_the_test():
    with pytest.raises(AssertionError, match="exported too early"), open_lab() as lab:
        lab.api.after.append(raiser(AssertionError("exported too early")))
        with refused(500):
            lab.pve.version.get()
