"""`kbfleet init` and `kbfleet schema`."""

import json
import re
import shlex
import socket

import jsonschema
import pytest
import typer
import yaml
from typer.testing import CliRunner

from kbfleet.cli.init import init, schema
from kbfleet.config.json_schema import fleet_schema
from kbfleet.domain.privileges import pveum_commands
from kbfleet.errors import UsageError
from tests.support.fleet_text import CHECKSUM, EXAMPLE, ROOT, fleet_text, load, problems, public_key

ANSWERS = shlex.split(
    f"--name no --url pve.example.org --node 007 --fingerprint {'1' * 64} --storage tank "
    f"--image-url https://images.example.org/a.qcow2?a=b --checksum {CHECKSUM} "
    "--nameserver 192.0.2.1,192.0.2.2"
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LOGNAME", "Zoé.M")
    for variable in ("KBFLEET_FILE", "KBFLEET_SSH_KEY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a network request was made"))
    app = typer.Typer()
    app.command()(init)
    app.command()(schema)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_with_every_answer_the_file_is_short_and_loads(run, tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_ed25519.pub").write_text(f"{public_key(3)} zoe@laptop\r\n")
    output = run("init", *ANSWERS)
    text = (tmp_path / "fleet.yml").read_text()
    fleet = load(text)
    assert (fleet.name, list(fleet.nodes), fleet.storage.vms) == ("no", ["007"], "tank")
    assert (fleet.ssh.operators, len(fleet.network.nameservers)) == ({"zoe-m": public_key(3)}, 2)
    assert len([line for line in text.splitlines() if line.partition("#")[0].strip()]) <= 20
    jsonschema.validate(yaml.safe_load(text), fleet_schema())
    for release in ("8.4", "9"):
        commands = "\n".join(map(shlex.join, pveum_commands(release, "no", "tank", "local")))
        assert f"# Proxmox VE {release}\n{commands}\n" in output
    assert "kbfleet doctor" in output
    assert "FILL-IN" not in output


def test_with_no_answer_loading_names_each_line_to_fill(run, tmp_path):
    output = run("init")
    text = (tmp_path / "fleet.yml").read_text()
    marked = [str(number) for number, line in enumerate(text.splitlines(), 1) if "FILL-IN" in line]
    said = problems(text)
    assert len(marked) == 7
    assert [problem.partition(":")[0] for problem in said] == [f"line {number}" for number in marked]
    assert all("Replace FILL-IN" in problem for problem in said)
    assert f"on lines {', '.join(marked)}." in output


def test_it_never_overwrites(run, tmp_path):
    (tmp_path / "fleet.yml").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        run("init")
    assert (tmp_path / "fleet.yml").read_text() == "mine"


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--name", "My Fleet"),
        ("--name", "007"),
        ("--url", "http://pve"),
        ("--node", "a\nb: c"),
        ("--checksum", "abc"),
        ("--nameserver", "1.1.1.1,1.1.1.2,1.1.1.3,1.1.1.4"),
    ],
)
def test_a_bad_option_writes_nothing(run, tmp_path, option, value):
    with pytest.raises(UsageError, match=f"^{option}: "):
        run("init", option, value)
    assert not list(tmp_path.iterdir())


def test_the_published_schema_is_current(run):
    published = json.loads((ROOT / "docs/fleet.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(published)
    assert json.loads(run("schema")) == published, "run: kbfleet schema > docs/fleet.schema.json"


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE.read_text("utf-8"),
        (ROOT / "docs/fleet-file.md").read_text("utf-8").split("```yaml\n")[2].partition("```")[0]
        + fleet_text(),
        fleet_text(version=1, workspaces="[a, b: {agents: [c, d: {memory: 20 Go}]}]", storage="", name="007"),
        fleet_text(
            workspaces="{a: {egress: [internet, 10.0.0.1, {to: 10.0.0.2, ports: 53}]}, b: {egress: none}}"
        ),
        fleet_text(defaults="{clients: hermes, vars: {a: [1]}}", workspaces="{a: {agents: }, b: }"),
    ],
    ids=["example", "manual", "lists of names", "egress", "empty sections"],
)
def test_the_schema_accepts_what_loads(text):
    load(text)
    jsonschema.validate(yaml.safe_load(text), fleet_schema())


@pytest.mark.parametrize(
    "sections",
    [
        {"workspace": "{}"},
        {"workspaces": "{Web: }"},
        {"workspaces": "{w: {agents: {a: {memory: 4}}}}"},
        {"workspaces": "{w: {agents: [a: {ram: 4G}]}}"},
        {"workspaces": "{w: {egress: everything}}"},
        {"defaults": "{clients: [emacs]}"},
    ],
)
def test_the_schema_refuses_what_does_not(sections):
    assert problems(fleet_text(**sections))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(fleet_text(**sections)), fleet_schema())


def test_the_manual_names_every_key():
    manual, everything = (ROOT / "docs/fleet-file.md").read_text("utf-8"), fleet_schema()
    keys = {key for section in [everything, *everything["$defs"].values()] for key in section["properties"]}
    assert {key for key in keys if not re.search(rf"[`.{{]{key}[`.:]", manual)} == set()


@pytest.mark.parametrize(("given", "port"), [("/", 8006), (":8006", 8006), (":443/", 443)])
def test_a_url_with_no_port_means_8006_and_init_says_how_to_ask_for_443(run, tmp_path, given, port):
    output = run("init", "--url", f"https://pve.example.org{given}")
    assert f"url: https://pve.example.org:{port}\n" in (tmp_path / "fleet.yml").read_text()
    assert ("write https://pve.example.org:443" in output) == (given == "/")
