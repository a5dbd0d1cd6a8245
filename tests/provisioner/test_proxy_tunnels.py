"""Taking a name off a list closes the proxy's tunnels to it, and no others. tests/operations has Squid."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kbfleet.domain.service_files import domain_pattern
from kbfleet.errors import CommandError
from kbfleet.machines.node import NodeMachine
from kbfleet.resources import render
from kbfleet.util.clock import Clock

REQUESTS = {
    "127.0.0.1:4000": "http://kbfleet-proxy:7781/squid-internal-mgr/active_requests",
    "10.77.0.3:4001": "kept.example:443",
    "10.77.0.3:4002": "files.gone.example:443",
    "10.77.0.3:4003": "http://files.gone.example/kept.example",
    "10.77.0.4:4004": "files.gone.example:443",  # another workspace still lists it
}


class Proxy:
    """A node with two workspaces, whose Squid only reports its requests until `ss` has killed them."""

    def __init__(self, machine):
        self.machine, self.host, self.status = machine, NodeMachine(machine, "studio", Clock()), 200
        (machine.root / "bin/ss").symlink_to(machine.root / "system_commands.sh")
        proxy = self

        class Manager(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(proxy.status)
                self.end_headers()
                for client, uri in REQUESTS.items():
                    if client not in machine.read("calls"):
                        self.wfile.write(f"Connection: 0x1\n\tremote: {client}\nuri {uri}\n\n".encode())

        self.server = HTTPServer(("127.0.0.1", 0), Manager)

    def allow(self, workspace, address, *names):
        agents = [{"address": address, "uid": 1, "name": "a"}]
        values = {"workspace": workspace, "id": 1, "agents": agents, "patterns": map(domain_pattern, names)}
        files = {f"proxy/{workspace}.conf": ""}
        if names:
            files = {
                f"proxy/{workspace}.conf": render("host/proxy-workspace.conf.j2", **values),
                "proxy.conf": f"# Squid\nhttp_port 127.0.0.1:{self.server.server_port}\n",
            }
        self.host.set_up_services(files)
        calls = self.machine.calls("ss", "systemctl --quiet restart", "systemctl --quiet stop")
        assert files.items() - {(f"proxy/{workspace}.conf", "")} <= self.files().items()
        return {call.split()[-1] for call in calls}

    def files(self):
        return self.host.facts([]).service_files


@pytest.fixture
def proxy(machine):
    made = Proxy(machine)
    threading.Thread(target=made.server.serve_forever, args=(0.01,), daemon=True).start()
    assert made.allow("a", "10.77.0.3", "kept.example", "*.gone.example") == set()
    assert made.allow("b", "10.77.0.4", "*.gone.example") == set()
    yield made
    made.server.shutdown()
    made.server.server_close()


def test_only_the_tunnels_to_a_name_that_was_taken_off_are_closed(proxy):
    assert proxy.allow("a", "10.77.0.3", "kept.example") == {"10.77.0.3:4002", "10.77.0.3:4003"}


def test_a_workspace_that_leaves_the_proxy_loses_all_its_tunnels_and_no_other_does(proxy):
    assert proxy.allow("b", "10.77.0.4") == {"10.77.0.4:4004"}
    assert "proxy/b.conf" not in proxy.files()


def test_a_squid_that_does_not_list_its_tunnels_is_restarted(proxy):
    proxy.status = 403
    assert proxy.allow("a", "10.77.0.3", "kept.example") == {"kb-proxy@studio.service"}


def test_a_run_that_breaks_off_is_taken_up_by_the_next(proxy, machine):
    machine.put({"answers/systemctl": '[ "$2" = is-active ]'})
    with pytest.raises(CommandError):
        proxy.allow("a", "10.77.0.3", "kept.example")
    (machine.root / "answers/systemctl").unlink()
    left = proxy.files()["proxy/a.conf"]
    assert proxy.allow("a", "10.77.0.3", "kept.example") == {"10.77.0.3:4002", "10.77.0.3:4003"}
    assert proxy.files()["proxy/a.conf"] != left  # so a plan saw the difference
