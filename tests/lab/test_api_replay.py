"""The lab's API against answers that were recorded from Proxmox's own daemons."""

import json
import re

import pytest
import requests

from kbfleet.domain.privileges import pveum_commands
from kblab.api import ApiServer, NodeSpec, StorageSpec
from kblab.novm import NoVmBackend
from tests.support.simulated_cluster import Cluster

NODE = NodeSpec(
    "pve",
    address="192.168.1.10",
    cores=2,
    storages=(StorageSpec("local", "dir"), StorageSpec("vmstore", "dir")),
    bridges={"vmbr0": "192.168.1.10/24"},
)
VARYING = re.compile(r"(?i)(?:[0-9a-f]{2}:){5}[0-9a-f]{2}|[0-9a-f]{8}-[0-9a-f-]{27}|UPID:\S+|[0-9a-f]{40,}")
IDENTIFIERS = ("key", "pos", "vmid", "storage", "subnet", "vnet", "zone", "iface", "cidr")
# Of these answers only the named keys are compared: sizes, usage and statistics are the recording machine's.
# Every other answer is compared whole.
COMPARED = {
    "^/version": (),
    "/agent/": (),
    "^/nodes$": ("node", "status", "maxcpu"),
    "/storage$": ("storage", "type", "content", "active"),
    "/network$": ("iface", "type", "cidr"),
    "/resources$": ("vmid", "node", "pool", "type", "tags"),
    "/qemu$|/status/current$": ("vmid", "status", "name", "tags"),
}


def masked(value):
    return VARYING.sub("*", str(value))


class Replay:
    def __init__(self, server, ca_file):
        self.server, self.session = server, requests.Session()
        token = "kbfleet-studio@pve!apply"
        self.session.headers["Authorization"] = f"PVEAPIToken={token}={server.tokens[token]}"
        self.session.verify, self.session.trust_env = str(ca_file), False

    def send(self, call):
        params = {
            name: value for name, value in call["params"].items() if name != "digest" or not value.strip("0")
        }
        where = "params" if call["method"] in ("GET", "DELETE") else "data"
        return self.session.request(
            call["method"], f"{self.server.url}/api2/json{call['path']}", **{where: params}
        )

    def differences(self, call):
        reply = self.send(call)
        if (reply.status_code, masked(reply.reason)) != (call["status"], masked(call["reason"])):
            yield f"{reply.status_code} {reply.reason}, not {call['status']} {call['reason']}"
            return
        body = reply.json()
        if body.get("errors") != call["body"].get("errors"):
            yield f"errors {body.get('errors')}, not {call['body'].get('errors')}"
        if "task" in call:
            path = f"/nodes/pve/tasks/{body['data']}/status"
            while "exitstatus" not in (
                task := self.send({"method": "GET", "path": path, "params": {}}).json()["data"]
            ):
                pass
            if masked(task["exitstatus"]) != masked(call["task"]["exitstatus"]):
                yield f"the task ended with {task['exitstatus']}, not {call['task']['exitstatus']}"
        else:
            ours, theirs = (facts_in(call["path"], answer["data"]) for answer in (body, call["body"]))
            if ours != theirs:
                yield f"{sorted(ours - theirs)}, not {sorted(theirs - ours)}"


def facts_in(path, data):
    """Flatten an answer to a set of (entry, key, value). Only the order of rules matters, as `pos`."""
    if not isinstance(data, list | dict):
        return {("", "", masked(data))}
    kept = next((keys for pattern, keys in COMPARED.items() if re.search(pattern, path)), None)
    return {
        (
            name,
            key,
            masked(sorted(value.split(",")) if key == "content" else json.dumps(value, sort_keys=True)),
        )
        for entry in (data if isinstance(data, list) else [data])
        if (name := str(next((entry[key] for key in IDENTIFIERS if key in entry), ""))) != "meta"
        for key, value in entry.items()
        if value is not None and (kept is None or key in kept)
    }


@pytest.mark.parametrize("release", ["8.4", "9"])
def test_the_lab_answers_a_whole_life_cycle_as_proxmox_did(shared, tmp_path, release):
    recorded = json.loads((shared / f"proxmox-api/recorded/life-cycle-{release}.json").read_text())
    calls = [
        call
        for call in recorded
        if not call.get("timing") and not call["path"].startswith("/nodes/pve/tasks")
    ]
    image = next(call["params"] for call in calls if call["path"].endswith("/download-url"))
    backend = NoVmBackend()
    backend.checksums[image["url"]] = image["checksum"]
    with ApiServer(backend, release[0], nodes=[NODE]) as server:
        for command in pveum_commands(release, "studio", "vmstore", "local"):
            server.pveum(command)
        (tmp_path / "ca.pem").write_text(server.ca_pem)
        replay = Replay(server, tmp_path / "ca.pem")
        with replay.session:
            found = [
                f"{number} {call['method']} {call['path']}: {difference}"
                for number, call in enumerate(calls)
                for difference in replay.differences(call)
            ]
    assert len(calls) > 250
    assert not found, "\n".join(found)


@pytest.mark.parametrize("release", ["8.4", "9"])
def test_the_lab_writes_a_guests_firewall_file_as_proxmox_did(shared, tmp_path, release):
    files = json.loads((shared / f"proxmox-api/recorded/written-files-{release}.json").read_text())["files"]
    (theirs,) = (text for path, text in files.items() if re.search(r"/\d+\.fw$", path))
    with Cluster(tmp_path, release[0]) as cluster:
        cluster.nodes["pve"].addresses = {"192.168.1.10/24": "vmbr0"}
        cluster.set("network.nameservers", ["192.168.1.1"])
        cluster.set("workspaces.atelier.egress", "internet")
        cluster.apply()
        ours = cluster.etc_pve().read_text(f"/etc/pve/firewall/{cluster.vm('atelier-alice').vmid}.fw")
    (our_options, our_rest), (options, rest) = (text.split("[IPSET") for text in (ours, theirs))
    assert set(our_options.splitlines()) == {*options.splitlines(), "layer2_protocols: ARP"}
    assert our_rest == rest
