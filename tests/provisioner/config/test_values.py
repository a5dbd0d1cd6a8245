"""Values as people type them, and what they are read as."""

import os
import subprocess
import sys
from ipaddress import IPv4Address, IPv4Network

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kbfleet.config.document import FleetDocument, typed
from kbfleet.config.schema import Destination
from kbfleet.config.values import GIB, MIB
from kbvault.store.settings import MemorySettings, VaultSettings
from tests.support.fleet_text import CHECKSUM, EXAMPLE, fleet_text, load, public_key


def test_the_example_loads():
    fleet = load(EXAMPLE.read_text("utf-8"), EXAMPLE)
    assert fleet.agent("website", "builder").memory == 8 * GIB
    assert fleet.agent("website", "reviewer") == fleet.defaults
    assert list(fleet.workspaces["research"].agents) == ["reader", "writer"]
    assert fleet.backup.keep == 30


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *(
            (typed, 20 * GIB)
            for typed in ("20G", "20 GiB", "20gb", "20 Go", "20\u00a0Gio", "20480M", '"20g"')
        ),
        *((typed, 1536 * MIB) for typed in ("1.5G", "1,5 Go")),
        ("0.125T", 128 * GIB),
    ],
)
def test_sizes(typed, size):
    assert load(fleet_text(f"defaults:\n  memory: {typed}")).defaults.memory == size


@pytest.mark.parametrize("name", ["no", "on", "007", "1e3", "null", "0x1f", "2026-01-02", "true"])
def test_names_stay_as_typed(name):
    fleet = load(fleet_text(f"workspaces:\n  {name}:\n    agents: [{name}]", name=name))
    assert (fleet.name, list(fleet.workspaces), list(fleet.workspaces[name].agents)) == (name, [name], [name])
    renamed = load(fleet_text(workspaces=f"{{new: {{renamed_from: {name}}}}}"))
    assert renamed.workspaces["new"].renamed_from == name


@pytest.mark.parametrize(
    "agents",
    [
        "[alice, bob]",
        "{alice, bob}",
        "{alice: {}, bob: ~}",
        "\n      alice:\n      bob: null",
        "\n    - alice\n    - bob:\n        cores: 2",
    ],
)
def test_ways_to_list_agents(agents):
    fleet = load(fleet_text(f"workspaces:\n  web:\n    agents: {agents}"))
    assert list(fleet.workspaces["web"].agents) == ["alice", "bob"]


def test_only_vars_are_typed_and_as_ansible_would():
    fleet = load(fleet_text(defaults="{vars: {a: no, b: 12, c: '12', d: [1.5, ~], e: 2026-01-02, f: 0x_}}"))
    assert fleet.defaults.vars == {
        "a": False,
        "b": 12,
        "c": "12",
        "d": [1.5, None],
        "e": "2026-01-02",
        "f": "0x_",
    }
    fleet = load(fleet_text(workspaces="{vars: {description: 007, agents: {vars: {vars: {n: 7}}}}}"))
    assert (fleet.workspaces["vars"].description, fleet.agent("vars", "vars").vars) == ("007", {"n": 7})


def test_an_agent_takes_the_defaults_that_it_leaves_out():
    fleet = load(
        fleet_text(
            defaults="{cores: 8, memory: 8G, vars: {a: 1, b: 1}}",
            workspaces="{web: {agents: {alice: {cores: 2, memory: , vars: {b: 2}}}}}",
        )
    )
    alice = fleet.agent("web", "alice")
    assert (alice.cores, alice.memory, alice.vars) == (2, 8 * GIB, {"a": 1, "b": 2})


def test_anchors_and_merges():
    fleet = load(
        fleet_text(workspaces="{w: {agents: {a: &big {cores: 8, disk: 9G}, b: {cores: 3, <<: *big}}}}")
    )
    assert (fleet.agent("w", "b").cores, fleet.agent("w", "b").disk) == (3, 9 * GIB)


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("pve.example.org", "https://pve.example.org:8006"),
        ("192.0.2.1:443", "https://192.0.2.1:443"),
        ("HTTPS://PVE:8006/#v1:0:18:4:::::::", "https://pve:8006"),
        ("https://[2001:db8::1]/api2/json/", "https://[2001:db8::1]:8006"),
        ("“https://pve/?console=kvm”", "https://pve:8006"),
    ],
)
def test_api_urls(typed, url):
    assert load(fleet_text(proxmox=f"\n  url: {typed}")).proxmox.url == url


@pytest.mark.parametrize(
    ("typed", "checksum"),
    [
        ("0" + "1" * 63, "0" + "1" * 63),
        (f"SHA256:{CHECKSUM.upper()}", CHECKSUM),
        (f"{CHECKSUM}  a.qcow2", CHECKSUM),
    ],
)
def test_checksums(typed, checksum):
    assert load(fleet_text(image=f"{{url: http://images/a, checksum: {typed}}}")).image.checksum == checksum


def test_choices_in_any_case_and_lists_without_brackets():
    fleet = load(
        fleet_text(
            "defaults:\n  clients: Claude Code, HERMES, hermes\n",
            network="\n  nameservers: 192.0.2.1, 192.0.2.2",
            storage="{vaults: 'ZFS: Tank/kb'}",
            workspaces="{w: {egress: [Internet, 10.0.0.5, {to: 10.1.0.0/16, ports: 53, protocol: UDP}]},"
            " x: {egress: None}}",
        )
    )
    assert fleet.defaults.clients == ("claude-code", "hermes")
    assert fleet.network.nameservers == (IPv4Address("192.0.2.1"), IPv4Address("192.0.2.2"))
    assert (fleet.storage.vaults, fleet.workspaces["x"].egress) == ("zfs:Tank/kb", "none")
    assert fleet.workspaces["w"].egress == (
        "internet",
        Destination(to=IPv4Network("10.0.0.5/32")),
        Destination(to=IPv4Network("10.1.0.0/16"), ports=("53",), protocol="udp"),
    )


def test_vault_settings():
    given = "{language: FR, record_queries: No, search: Hybrid, embedding_model: a/b, memory: {hot_days: 9}}"
    fleet = load(fleet_text(workspaces=f"{{given: {given}, bare: }}"))
    assert fleet.workspaces["bare"].vault_settings() == VaultSettings()
    assert fleet.workspaces["given"].vault_settings() == VaultSettings(
        language="fr",
        record_queries=False,
        search="hybrid",
        embedding_model="a/b",
        memory=MemorySettings(hot_days=9),
    )


def test_a_public_key_loses_its_comment():
    fleet = load(fleet_text(ssh=f"\n  operators:\n    admin: {public_key(2)} Zoé@portable"))
    assert fleet.ssh.operators == {"admin": public_key(2)}


def test_paths_start_from_the_file_or_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    role = tmp_path / "site" / "ro\u0302les"  # as macOS saves it
    role.mkdir(parents=True)
    text = fleet_text(
        proxmox="{url: pve, token_file: ~/token, ca_file: /etc/ca.pem}", defaults="{roles: rôles}"
    )
    fleet = load(text, role.parent.relative_to(tmp_path) / "fleet.yml")
    assert fleet.defaults.roles == (role,)
    assert (fleet.proxmox.token_file, str(fleet.proxmox.ca_file)) == (tmp_path / "home/token", "/etc/ca.pem")


def test_accents_under_a_c_locale(tmp_path):
    path = tmp_path / "été" / "fleet.yml"
    (path.parent / "rôle").mkdir(parents=True)
    path.write_text(fleet_text(defaults="{roles: [rôle]}", workspaces="{w: {description: côté}}"), "utf-8")
    script = (
        "import pathlib, sys; from kbfleet import Fleet;"
        "fleet = Fleet.open(pathlib.Path(sys.argv[1])).config;"
        "print(fleet.defaults.roles[0].is_dir(), ascii(fleet.workspaces['w'].description))"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=os.environ | locale, text=True)
    assert output == "True 'c\\xf4t\\xe9'\n"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("01789_.:+-exbEoynYN", min_size=1, max_size=6))
def test_a_variable_has_the_type_that_ansible_gives_it(text):
    try:
        (expected,) = yaml.safe_load(f"- {text} ")
    except (ValueError, yaml.YAMLError):
        expected = text
    assume(not isinstance(expected, dict | list))
    assert repr(typed(text)) == repr(expected)


@pytest.mark.parametrize("text", ["https://pve:8006/a?b=1", "lvm-thin:pve/data", "Pourquoi ?", "12:30?"])
def test_a_colon_or_a_question_mark_between_brackets_is_text(text):
    assert FleetDocument(f"a: {{b: {text}, c: [{text}]}}").data == {"a": {"b": text, "c": [text]}}
