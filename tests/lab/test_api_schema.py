"""The lab's own parameter rules: their properties, and a cross-check against Proxmox's schema."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kblab.api import ApiError, Request
from kblab.api.endpoints import ROUTES
from kblab.api.formats import parse_size, print_size
from kblab.api.model import devices, vm_keys
from kblab.api.params import verify
from kblab.api.routing import Needs
from tests.support.schema_check import check_requests, load_schema

both_versions = pytest.mark.parametrize("version", ["8", "9"])

BOUNDS = {"minimum": "minimum", "maximum": "maximum", "min_length": "minLength", "max_length": "maxLength"}
CONFIG = "/nodes/pve/qemu/100/config"


def differences(ours, theirs, version, in_path=""):
    """The lab may know fewer parameters and choices than Proxmox, but never more."""
    for name, rule in ours.items():
        real = theirs.get(name)
        if (real is None) != (rule.only_on_9 and version == "8"):
            yield f"{name} is known to one side only"
        if real is None or f"{{{name}}}" in in_path:
            continue
        if (rule.type, rule.required) != (real["type"], not real.get("optional")):
            yield f"{name} differs in type or in being required"
        for field, key in BOUNDS.items():
            if getattr(rule, field) != (int(real[key]) if key in real else None):
                yield f"{name} differs in {key}"
        if (
            real.get("enum")
            and not rule.pattern
            and not (rule.choices and set(rule.choices) <= set(real["enum"]))
        ):
            yield f"{name} has other choices"
        if "requires" in real and rule.requires != real["requires"]:
            yield f"{name} requires {real['requires']}"
    for name, real in theirs.items():
        if not (real.get("optional") or "alias" in real or name in ours):
            yield f"{name} is required"


@both_versions
def test_every_route_agrees_with_the_schema(shared, version):
    schema, problems = load_schema(version, shared), []
    for route in ROUTES.all:
        real = schema[route.path][route.method]
        found = list(differences(route.rules, real["parameters"].get("properties", {}), version, route.path))
        check = real["permissions"].get("check", [None])
        if check[0] and not route.gate:
            found.append("has no declared permission")
        simple = check[0] == "perm" and isinstance(route.gate, Needs)
        if simple and [route.gate.path, list(route.gate.any_of)] != check[1:3]:
            found.append(f"should need {check}")
        problems += [f"{route.method} {route.path}: {problem}" for problem in found]
    assert not problems, "\n".join(problems)


@both_versions
def test_the_options_inside_values_agree_with_the_schema(shared, version):
    real = load_schema(version, shared)["/nodes/{node}/qemu"]["POST"]["parameters"]["properties"]
    ours = {
        "net[n]": devices.NIC_OPTIONS,
        "ide[n]": devices.IDE_OPTIONS,
        "sata[n]": devices.IDE_OPTIONS,
        "scsi[n]": devices.SCSI_OPTIONS,
        "virtio[n]": devices.VIRTIO_OPTIONS,
        "agent": vm_keys.AGENT_OPTIONS,
        "memory": vm_keys.MEMORY_OPTIONS,
    }
    assert [
        (key, text) for key in ours for text in differences(ours[key], real[key]["format"], version)
    ] == []


@both_versions
def test_the_request_checker_passes_good_requests(shared, version):
    requests = [
        Request("PUT", CONFIG, {"net0": "virtio=BC:24:11:00:00:01,bridge=v", "memory": "512", "agent": "1"}),
        Request("POST", "/nodes/pve/qemu", {"vmid": "100", "scsi0": "s:0,import-from=s:import/a.qcow2"}),
        Request("DELETE", "/nodes/pve/storage/local/content/local:import/a.qcow2", {}),
        Request("DELETE", "/cluster/firewall/ipset/management/10.0.0.0/8", {}),
        Request("POST", "/nodes/pve/qemu/100/agent/exec", {"command": ["ls", "/"]}),
        Request("POST", "/cluster/sdn/vnets", {"vnet": "v1", "zone": "z1", "alias": "Agents"}),
    ]
    assert check_requests(requests, version, shared) == []


@pytest.mark.parametrize(
    ("method", "path", "params", "problem"),
    [
        ("PUT", "/version", {}, "no such call"),
        ("POST", "/nodes/pve/qemu", {}, "vmid is missing"),
        ("GET", "/nodes/pve/qemu/5/config", {}, "vmid: 5 is out of range"),
        ("PUT", CONFIG, {"colour": "red"}, "colour is not a parameter"),
        ("PUT", CONFIG, {"onboot": "True"}, "onboot: 'True' is not 0 or 1"),
        ("PUT", CONFIG, {"cores": ["1", "2"]}, "cores: is repeated, but is not an array"),
        ("PUT", CONFIG, {"net0": "virtio,wall=1"}, "net0: wall is not a parameter"),
        ("PUT", CONFIG, {"ostype": "linux"}, "ostype: 'linux' is not one of the choices"),
        (
            "GET",
            "/nodes/pve/qemu/100/agent/file-read",
            {"file": "/a", "count": "1"},
            "count is not a parameter",
        ),
    ],
)
def test_the_request_checker_finds_problems(shared, method, path, params, problem):
    assert check_requests([Request(method, path, params)], "8", shared) == [f"{method} {path}: {problem}"]


@given(st.integers(0, 1 << 50))
def test_sizes_survive_printing(size):
    assert parse_size(print_size(size)) == size


@given(st.permutations(["virtio=BC:24:11:00:00:01", "bridge=v", "firewall=1", "rate=1.5", "tag=7"]))
def test_a_nic_reads_back_the_same_in_any_order(parts):
    expected = "virtio=BC:24:11:00:00:01,bridge=v,firewall=1,rate=1.5,tag=7"
    assert vm_keys.normalise("net0", ",".join(parts)) == expected


@given(st.text("virto=,:/.-+ 019é\n") | st.text())
def test_any_value_is_accepted_or_is_a_400(value):
    for rule in {rule for route in ROUTES.all for rule in route.rules.values()}:
        try:
            assert set(verify({"key": rule}, {"key": value}, "9")) == {"key"}
        except ApiError as error:
            assert error.status == 400 and error.errors
