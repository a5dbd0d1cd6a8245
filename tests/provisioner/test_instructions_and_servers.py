"""An agent's `instructions` and `mcp_servers`, from the fleet file to its VM."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.instructions import MAX_BYTES
from kbfleet.config.mcp_servers import MAX_THROUGH_GATEWAY, McpServerConfig
from kbfleet.domain.guest_settings import program_settings
from kbfleet.errors import FleetFileError, PreflightError
from kbnode.gateway.server import CALLS_PER_AGENT
from kbnode.gateway.urls import upstream_url
from kbwire.programs import McpServer
from kbwire.services import Upstream

FLEET = """\
services:
  tracker: {{url: https://tracker.example.org, header: none, paths: [/mcp, /v2/*]}}
  wiki: {{url: https://wiki.example.org, header: none, paths: [/mcp]}}
workspaces:
  atelier:
    services: [anthropic, tracker]
    defaults: {{program: claude-code, {defaults}}}
    agents:
      alice: {{{alice}}}
"""
TEXT = "  Règle « un »: keep ${HOME}, {{ x }} and 'quotes'.\n\n- Two."


def declare(cluster, alice="", defaults=""):
    cluster.declare(FLEET.format(alice=alice, defaults=defaults))
    return cluster.fleet()


def servers_of(fleet):
    return program_settings(fleet.config, AgentKey("atelier/alice"), "http://gateway").mcp_servers


def test_each_change_reaches_the_vm_at_the_next_apply(cluster):
    file = cluster.path.with_name("règles.md")

    def applied(alice, defaults="instructions: Be brief."):
        declare(cluster, alice, defaults).apply(allow=["destroy"])
        inside = cluster.inside(cluster.vm("atelier-alice").vmid)
        return inside.settings.program, inside.program_setups

    assert applied("")[0].instructions == "Be brief."
    program, setups = applied(f"instructions: {json.dumps(TEXT)}, mcp_servers: {{t: {{service: tracker}}}}")
    assert (program.instructions, setups) == (TEXT, 2)
    assert program.mcp_servers == {"t": McpServer(f"{program.gateway}/tracker/mcp")}
    file.write_text(TEXT, "utf-8")
    program, setups = applied("instructions: {file: règles.md}")
    assert (program.instructions, program.mcp_servers, setups) == (TEXT, {}, 3)
    for encoding, ending in (("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")):
        file.write_text(f"{TEXT}\n", encoding, newline=ending)
        assert cluster.fleet().plan().steps == ()
    file.write_text("Be thorough.")
    assert applied("instructions: {file: règles.md}")[0].instructions == "Be thorough."
    assert applied("instructions: None")[0].instructions == ""


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "There is no file"),
        ("é".encode("latin-1") * 9, "not UTF-8"),
        (b"First.\nSecond\0.", "Line 2 .* U.0000"),
        ("é".encode() * (MAX_BYTES // 2 + 1), "limit of 32,000 bytes"),
        (b"x" * 100 * MAX_BYTES, "limit of 32,000 bytes"),
        (b"root@pam!fleet=01234567-89ab-cdef-0123-456789abcdef", "holds a key"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_that_cannot_be_instructions_is_refused(bare, content, words):
    if content:
        bare.path.with_name("rules.md").write_bytes(content)
    with pytest.raises(
        FleetFileError, match=rf"line \d+: workspaces.atelier.agents.alice.instructions.file: .*{words}"
    ):
        declare(bare, "instructions: {file: rules.md}").plan()


def test_an_agents_servers_are_added_to_the_defaults_and_replace_or_remove_them_by_name(bare):
    defaults = "mcp_servers: {a: {service: Tracker}, b: {service: wiki}, c: {service: tracker, path: /v2/x}}"
    own = """mcp_servers: {b: NONE, c: {command: [run, 007, "", " $x"]}, d: {command: npx -y 'a b'}}"""
    fleet = declare(bare, own, defaults)
    assert servers_of(fleet) == {
        "a": McpServer("http://gateway/tracker/mcp"),
        "c": McpServer(command=("run", "007", "", " $x")),
        "d": McpServer(command=("npx", "-y", "a b")),
    }
    assert fleet.plan().steps


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("instructions: [One., Two.]", "instructions: This takes text"),
        ("instructions: {fiel: x}", "Did you mean file"),
        ('instructions: "a\\e[0m"', "U.001B"),
        (f"instructions: {'x' * (MAX_BYTES + 1)}", "limit of 32,000 bytes"),
        ("mcp_servers: [tracker]", "`name: value` entries"),
        ("mcp_servers: {kb: {command: [x]}}", "mcp_servers.kb: kb is the vault's own server"),
        ("mcp_servers: {my_tools: none}", "Did you mean my-tools"),
        ("mcp_servers: {a: tracker}", "mcp_servers.a: Write {service: NAME"),
        ("mcp_servers: {a: }", "mcp_servers.a: Write {service: NAME"),
        ("mcp_servers: {a: {}}", "either a service or a command"),
        ("mcp_servers: {a: {service: tracker, command: [x]}}", "either a service or a command"),
        ("mcp_servers: {a: {path: /mcp, command: [x]}}", "either a service or a command"),
        ("mcp_servers: {a: {servise: tracker}}", "Did you mean service"),
        ("mcp_servers: {a: {service: tracker, path: mcp}}", "one plain path"),
        ("mcp_servers: {a: {service: tracker, path: /v2/*}}", "one plain path"),
        ("mcp_servers: {a: {service: tracker, path: /v2/../x}}", "one plain path"),
        ("mcp_servers: {a: {command: []}}", "Start with a program's name"),
        ("mcp_servers: {a: {command: [~/bin/x]}}", "full path on the VM"),
        ("mcp_servers: {a: {command: [bin/x]}}", "full path on the VM"),
        ("mcp_servers: {a: {command: [npx -y x]}}", "each argument as an item"),
        ("mcp_servers: {a: {command: x 'y}}", "quote is left open"),
        ('mcp_servers: {a: {command: [x, "\\0"]}}', "no command can take"),
        (f"mcp_servers: {{a: {{command: [x, {'y' * 4000}]}}}}", "limit of 4,000 bytes"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_value_is_explained(bare, typed, words):
    with pytest.raises(FleetFileError, match=words):
        declare(bare, typed).plan()


@pytest.mark.parametrize(
    ("servers", "words"),
    [
        ("a: {service: wiki}", "`mcp_servers.a` of atelier/alice names wiki, which is not among"),
        ("a: {service: nowhere}", "names nowhere, which is not among the `services` of atelier"),
        ("workspace: {command: x}", "claude-code, which keeps the name workspace"),
        ("a: {service: anthropic, path: /v1/messages}", "a model's API"),
        ("a: {service: tracker, path: /mcp/}", "needs /mcp/, and tracker opens only /mcp, /v2/"),
        (", ".join(f"s{number}: {{service: tracker}}" for number in range(9)), "too many"),
        (", ".join(f"s{number}: {{command: x}}" for number in range(21)), "too many"),
    ],
    ids=lambda value: value[:40],
)
def test_a_server_that_the_agent_could_not_call_is_refused(bare, servers, words):
    defaults = f"mcp_servers: {{{servers}}}"
    with pytest.raises(PreflightError, match=words):
        declare(bare, defaults=defaults).apply()
    assert declare(bare, "program: none", defaults).plan().steps


@given(st.text("/.a%2e*?;:", max_size=6))
def test_the_gateway_passes_every_path_that_a_server_may_have(rest):
    try:
        path = McpServerConfig(service="tracker", path=f"/{rest}").path
    except ValueError:
        return
    assert upstream_url(Upstream("http://host", "", (path,)), "POST", path, "") == f"http://host{path}"


def test_the_servers_streams_leave_an_agent_half_of_its_calls():
    assert 2 * MAX_THROUGH_GATEWAY <= CALLS_PER_AGENT
