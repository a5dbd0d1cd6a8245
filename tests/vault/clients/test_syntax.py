"""Edits in every layout, judged by parsers other than the editor's own."""

import io
import json
import math
import tomllib

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from kbvault.clients.document import SettingsFile
from kbvault.clients.syntax import Malformed, syntax_for

ENTRY = {"command": "/bin/kb", "args": ["serve", 'a "b" \\ #é: 😀 //']}

TEXT = st.text(st.sampled_from("abé😀 \n\"'\\/#*:,-{}[]"), max_size=6)
VALUES = st.recursive(
    TEXT | st.integers(-9, 9) | st.booleans(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(TEXT, values, max_size=3),
    max_leaves=6,
)
MAPPINGS = st.dictionaries(TEXT, VALUES, max_size=3)


def dump_yaml(data, flow):
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = flow
    # ruamel cannot read back some of the plain strings that it writes in flow style.
    yaml.default_style = '"' if flow else None
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()


def load_yaml(text):
    return YAML(typ="safe", pure=True).load(text)


LAYOUTS = {
    "compact JSON": ("JSON", lambda data: json.dumps(data, separators=(",", ":")), json.loads),
    "indented JSON5": ("JSON5", lambda data: json.dumps(data, indent=3), json.loads),
    "block YAML": ("YAML", lambda data: dump_yaml(data, False), load_yaml),
    "flow YAML": ("YAML", lambda data: dump_yaml(data, True), load_yaml),
    "TOML": ("TOML", tomlkit.dumps, tomllib.loads),
}


def edited(path, syntax, edit):
    document = SettingsFile(path, syntax)
    edit(document)
    document.save()
    return path.read_text()


def add(document):
    document.put("servers", "kb", value=ENTRY)


def move(document):
    document.put("servers", "kb", "args", value=["moved"])
    document.put("servers", "kb", "trust", value=True)


def remove(document):
    document.drop("servers", "kb")


@pytest.mark.parametrize("layout", LAYOUTS)
@given(own=MAPPINGS, servers=st.none() | MAPPINGS)
def test_any_settings_survive(tmp_path, layout, own, servers):
    syntax, dump, load = LAYOUTS[layout]
    path = tmp_path / "settings"
    path.write_text(dump(own if servers is None else {"servers": servers, **own}))

    assert load(edited(path, syntax, add)) == {**own, "servers": {**(servers or {}), "kb": ENTRY}}
    assert load(edited(path, syntax, move))["servers"]["kb"] == {**ENTRY, "args": ["moved"], "trust": True}
    assert (load(edited(path, syntax, remove)) or {}) == ({**own, "servers": servers} if servers else own)


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("JSON", ""),
        ("JSON", '{"servers": null}'),
        ("JSON", '{"servers": {"a": 1}, "servers": {"b": 2}}'),
        ("JSONC", "// note"),
        ("JSONC", '{"servers": { // note\n}}'),
        ("JSONC", '{"a": 1 // note\n, "b": 2}'),
        ("JSON5", "{a: NaN, /* note */ servers: {b: 1, /* note */},}"),
        ("YAML", "# note"),
        ("YAML", "---\n# note\n"),
        ("YAML", "{} # note\n"),
        ("YAML", "a: 1 # note\n...\n"),
        ("YAML", "  a: .nan\n  b: 2 # note"),
        ("YAML", "servers:\n# note\nb:\n\n# note\n"),
        ("YAML", "a:\n  b:\n# note\nservers: ~ # note\n"),
        ("YAML", "servers: {} # note\n"),
        ("YAML", "servers: {a: 1, # note\n  b: 2}\n"),
        ("YAML", "a: |\n  text\n\n# note\n"),
        ("YAML", "servers:\n  a: >+\n    text\n\n  # note\nb: 1\n"),
        ("YAML", "a: &a {b: 1}\nservers:\n  <<: *a # note\n  c: *a\n"),
        ("YAML", "servers:\n  kb:\n    command: /bin/kb\n    args:\n    - old\n# note\nb: 1\n"),
        ("TOML", "a = 1 # note"),
        ("TOML", "servers = {a = {b = 1}} # note\n"),
        ("TOML", "servers.a.b = 1 # note\nc = 2\n"),
        ("TOML", "[servers] # note\n[other]\n"),
        ("TOML", "[servers.a]\n[other] # note\n[servers.b]\n"),
        ("TOML", "[servers.kb]\ncommand = 'x'\n\n# note\n[other]\n"),
        ("TOML", "[servers.kb]\ncommand = 'x'\n[servers.kb.env]\nA = '1'\n# note\n[other]\n"),
    ],
)
def test_odd_layouts_keep_their_comments(tmp_path, syntax, text):
    path = tmp_path / "settings"
    path.write_text(text)
    for edit, arguments in ((add, ENTRY["args"]), (move, ["moved"]), (remove, None)):
        assert edited(path, syntax, edit).count("note") == text.count("note")
        assert SettingsFile(path, syntax).get("servers", "kb", "args") == arguments


def test_json5_values():
    text = "{$a: 'it\\'s \\x41\\\n', \\u0062: [0x1F, .5, +2., -Infinity, null,], \"é\": '\\ud83d\\ude00'}"
    assert syntax_for("JSON5").load(text) == {"$a": "it's A", "b": [31, 0.5, 2, -math.inf, None], "é": "😀"}


@given(st.text(st.sampled_from('{}[],:"1e.- \n\\'), min_size=1, max_size=8).filter(str.strip))
def test_strict_json_is_what_the_standard_library_accepts(text):
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(Malformed):
            syntax_for("JSON").load(text)
    else:
        assert syntax_for("JSON").load(text) == expected
