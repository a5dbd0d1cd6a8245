"""Each name that the manual shows exists, and its examples in Python and YAML run."""

import inspect
import json
import pkgutil
import re
import sys
from unittest.mock import create_autospec

import pytest
import typer
import yaml

import kblab.lifecycle
from kbfleet import Fleet, errors
from kbfleet.cli.app import app
from kbfleet.config.schema import FleetConfig, WorkspaceConfig
from kbfleet.resources import ROLES
from kbvault.cli.parser import build_parser
from kbvault.tools.registry import TOOLS
from tests.manual.pages import PAGES, blocks, rows, spans, text_of
from tests.support.fleet_text import CHECKSUM, ROOT, fleet_text, load, public_key
from tests.support.simulated_cluster import Cluster

EVERY_PAGE = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def examples(language):
    return [pytest.param(block, id=page.name) for page in PAGES for block in blocks(page, language)]


def kbfleet_parts(command):
    options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    return getattr(command, "commands", {}), options | {"--help"}


def kb_parts(parser):
    groups = parser._subparsers._group_actions if parser._subparsers else []
    return groups[0].choices if groups else {}, set(parser._option_string_actions)


@pytest.mark.parametrize("program", ["kbfleet", "kb"])
def test_commands_and_their_options(program):
    top, parts_of = {
        "kbfleet": (typer.main.get_command(app), kbfleet_parts),
        "kb": (build_parser()[0], kb_parts),
    }[program]
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    calls = [line for line in (*lines, *spans(EVERY_PAGE)) if line.startswith(f"{program} ")]
    assert len(calls) > 20
    for call in calls:
        words = re.split(r" (?:--|#|\||&&) ", call)[0].split()[1:]
        commands, options = parts_of(top)
        while commands and words and re.fullmatch("[a-z][a-z-]*", words[0]):
            assert words[0] in commands, call
            commands, options = parts_of(commands[words.pop(0)])
        if "…" not in words[:1]:
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options, call


def test_the_methods_of_a_fleet_and_their_arguments():
    shown = [call for calls, _ in rows(text_of("python-api.md"), "Method") for call in spans(calls)]
    for call in (*shown, "state()", "guest(agent)", "host_of(workspace)"):
        name, *arguments = re.findall(r"\w+=?", call)
        parameters = list(inspect.signature(getattr(Fleet, name)).parameters)[1:]
        by_position = [word for word in arguments if not word.endswith("=") and word != "settings"]
        assert by_position == parameters[: len(by_position)], call
        assert {word.rstrip("=") for word in arguments} <= set(parameters), call


def test_errors_and_other_python_names():
    for name in (name for names, *_ in rows(text_of("python-api.md"), "Error") for name in spans(names)):
        assert issubclass(getattr(errors, name), errors.KbfleetError)
    # `kbfleet.fleet` is also the name of the Ansible collection.
    dotted = re.findall(
        r"(?<![\w/.-])kb(?:fleet|lab|vault|node|guest|wire)(?!\.fleet|\.service)(?:\.\w+)+", EVERY_PAGE
    )
    assert all(map(pkgutil.resolve_name, dotted))


def test_tools_and_their_arguments():
    for name, arguments, command in rows(text_of("mcp-tools.md"), "Tool"):
        tool, listed = TOOLS[name.strip("`")], re.sub(r" \(.*?\)", "", arguments).split(", ")
        assert set(listed) == {f"**{one.name}**" if one.required else one.name for one in tool.arguments}
        assert command == f"`kb {tool.command.name}`"


def test_roles_and_their_variables():
    known = {role.name for role in ROLES.iterdir()}
    for spec in ROLES.glob("*/meta/argument_specs.yml"):
        known |= yaml.safe_load(spec.read_text())["argument_specs"]["main"].get("options", {}).keys()
    assert set(re.findall(r"\bkb_\w+", text_of("roles.md"))) <= known


def pieces_of_fleet_files():
    """The rest of the manual's YAML is playbooks, and the properties of notes."""
    about_notes = ("memory.md", "notes.md", "trust.md")
    return [one for one in examples("yaml") if one.id not in about_notes and one.values[0][0] != "-"]


@pytest.mark.parametrize("example", pieces_of_fleet_files())
def test_a_piece_of_a_fleet_file_loads(example, tmp_path):
    for short, whole in (
        (r"ssh-ed25519 .*", public_key(1)),
        (r"(?<=fingerprint: ).*", CHECKSUM),
        (r"(?<=checksum: ).*", CHECKSUM),
        ("//…/", "//images.example.org/"),
    ):
        example = re.sub(short, whole, example)
    for folder in re.findall(r"roles/[\w-]+", example):
        (tmp_path / folder).mkdir(parents=True)
    piece = yaml.safe_load(example)
    if piece.keys() <= WorkspaceConfig.model_fields.keys() - FleetConfig.model_fields.keys():
        piece = {"workspaces": {"main": {"services": ["openai"], **piece}}}
    load(fleet_text(**{key: json.dumps(value) for key, value in piece.items()}), tmp_path / "fleet.yml")


@pytest.mark.parametrize("example", examples("python"))
def test_a_python_example_runs(example, tmp_path, monkeypatch):
    """With no VM here, the calls that give a task or control a lab are only held to their signatures."""
    controls = create_autospec(kblab.lifecycle)
    monkeypatch.setattr(kblab, "lifecycle", controls)
    monkeypatch.setitem(sys.modules, "kblab.lifecycle", controls)
    monkeypatch.delenv("KBFLEET_TOKEN", raising=False)
    with Cluster(tmp_path) as cluster:
        cluster.apply()
        fleet = cluster.fleet()
        fleet.tasks = create_autospec(fleet.tasks)
        monkeypatch.setattr(Fleet, "open", lambda path, progress: fleet)
        exec(example.replace("except KbfleetError", "except ()"), {})
    assert controls.mock_calls or fleet.tasks.mock_calls


def test_the_tests_that_the_security_page_names():
    defined = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"\btest_\w+(?=`)", text_of("security.md"))
    assert named
    assert [name for name in named if f"def {name}(" not in defined] == []
