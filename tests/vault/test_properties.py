"""The `properties` mode of write_note."""

import re
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbvault.errors import BadRequest, Declined
from kbvault.markdown.encoding import decode
from kbvault.markdown.frontmatter import parse_frontmatter
from kbvault.markdown.property_edits import merge_properties

NOTE = "---\n# kept\ntitle:   'As typed'\ntags:\n- a\n- b\n\n# this too\nStatus: open\n---\nBody, été.  \n"


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (NOTE, "status: done", NOTE.replace("Status: open", "status: done")),
        (NOTE, "tags: null", NOTE.replace("tags:\n- a\n- b\n", "")),
        (NOTE, '{"n": 5, "gone": null}', NOTE.replace("open\n", 'open\n"n": 5\n')),
        ("Body", "---\nsupersedes: [[old]]\n---\n", '---\nsupersedes: "[[old]]"\n---\nBody'),
        ("---\n---\nBody", "état: x\nb:\u00a0no", "---\nétat: x\nb: no\n---\nBody"),
        ("Body", "a: null", "Body"),
        ("---\nday: {{date}}\na: 1\n---", "a: 2", "---\nday: {{date}}\na: 2\n---"),
    ],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_no_other_byte_changes(vault, before, content, after, encoding, newline):
    before, after = ((text + "\n").replace("\n", newline).encode(encoding) for text in (before, after))
    answer = vault.put_and_read({"a.md": before}).write("a.md", content, mode="properties")
    assert (answer.outcome, vault.bytes_of("a.md")) == ("done", after)


@pytest.mark.parametrize(
    ("before", "content", "said"),
    [
        (NOTE, "just words", "content must be YAML properties"),
        (NOTE, "a: [", "content must be YAML properties"),
        (NOTE, "", "it is empty"),
        (NOTE, "a: " + "[" * 500 + "]" * 500, "levels deep"),
        (NOTE, "tags:", "`tags: null` to remove"),
        (NOTE, "tags:\n  #a #b", "`#a #b` would not be part of a value"),
        (NOTE, "title: a[0] # 42", "`# 42` would not be part of a value"),
        (NOTE, "title: PR # 42", "`# 42` would not be part of a value"),
        (NOTE, "title: 'PR' #42", "`#42` would not be part of a value"),
        (NOTE, "title: one\n  two #3", "`#3` would not be part of a value"),
        (NOTE, "{title: !a b}", "would not be part of a value"),
        (NOTE, "a: 1\nb: c: d", "but line 2: "),
        (NOTE, "a: 1\n...\n# end", "not one property to a line"),
        (NOTE, "a: 1\nA: 2", "differ only by case"),
        ("---\na: b: c\n---\n", "x: 1", "cannot be read"),
        ("---\n{a: 1, b: 2}\n---\n", "b: null", "not one property to a line"),
    ],
)
def test_what_cannot_be_merged_changes_nothing(vault, before, content, said):
    assert said in vault.put({"a.md": before}).write("a.md", content, mode="properties").text
    assert vault.text_of("a.md") == before


AS_TYPED = ["12e45678", "0012e34", "+33612345678", "1.10", "0x1F", "1_000", "2026-13-45", "=", "C#", "oui"]
QUOTED = ["#ff0000", "fixed in PR #42", "!important", "&co", "*gras*", "@léa", "~", "[[a, b#H|c]]", "`x`"]


@pytest.mark.parametrize("value", [*AS_TYPED, *QUOTED])
@pytest.mark.parametrize(
    "form", ["clé: {}\n", "clé:\n  - {}\n", "clé:\n- a: {}\n  b: {}\n", "clé: [{}, x]\n"]
)
def test_a_value_is_stored_as_it_was_typed(value, form):
    stored = form.replace("{}", f'"{value}"' if value in QUOTED else value)
    typed = form.replace("{}", value)
    for content in (typed, "\ufeff" + typed.replace("\n", "\r\n"), textwrap.indent(typed, "  ")):
        assert merge_properties("", content).text == f"---\n{stored}---\n"


@pytest.mark.parametrize(
    ("content", "stored"),
    [
        ("tags: #nfs #ops", 'tags: ["#nfs", "#ops"]'),
        ("Tags:\u00a0#été, #ops", 'Tags: ["#été", "#ops"]'),
        ("a: 'x' # why\nb: [y] # so", "a: 'x' # why\nb: [y] # so"),
        ("```yaml\na: 1\n```", "a: 1"),
        ("---\na: 1\n...\n", "a: 1"),
        ("up: [[a]], [[b]]", 'up: ["[[a]]", "[[b]]"]'),
        ("up: [[[a]], [[b]]]", 'up: ["[[a]]", "[[b]]"]'),
        ("a: |\n  k: #1\n  - [[x]]", "a: |\n  k: #1\n  - [[x]]"),
        ('a: "one\n  k: #1"', 'a: "one\n  k: #1"'),
        ("# why\ndue:\nb: 'null'\nc: NULL", "due:\nb: 'null'"),
        ('{\n  "a": 1.10,\n  "b": [\n"#x"\n]\n}', '"a": 1.10\n"b": [\n  "#x"\n  ]'),
    ],
)
def test_quotes_are_added_only_where_text_would_be_lost(content, stored):
    assert merge_properties("", content).text == f"---\n{stored}\n---\n"


@settings(derandomize=True, max_examples=200)
@given(st.text("a1é #:[]{},'\"!&*~|>-", min_size=1, max_size=8).map(str.strip).filter(bool))
def test_no_word_of_a_value_is_lost_in_silence(value):
    note = decode(b"---\nkey: old\n---\n")
    with suppress(BadRequest, Declined):
        merged = parse_frontmatter(note.spliced([merge_properties(note.text, f"key: {value}")]).decode())
        assert merged.properties["key"] is not None
        if value[0] not in "|>":  # whose digit is an indent
            assert re.findall("[a1é]", str(merged.properties["key"])) == re.findall("[a1é]", value)


def test_appended_frontmatter_gets_a_notice(vault):
    assert (
        'Use mode "properties"'
        in vault.put({"a.md": "x\n"}).write("a.md", "---\na: b\n---\n", mode="append").text
    )


VALUES = {"x": "x", "[a, b]": ["a", "b"], "\n  - é": ["é"], "|\n  one\n  # two": "one\n# two\n", "010": "010"}


@given(
    *(
        st.dictionaries(st.sampled_from("abcd"), st.sampled_from([*VALUES, *more]), min_size=1)
        for more in ([], ["null"])
    )
)
def test_a_merge_gives_the_merged_properties_and_the_same_body(old, new):
    first, second = ("".join(f"{key}: {value}\n" for key, value in some.items()) for some in (old, new))
    note = decode(f"---\n{first}---\nBody\n".encode())
    text = note.spliced([merge_properties(note.text, second)]).decode()
    merged = parse_frontmatter(text)
    assert merged.properties == {key: VALUES[value] for key, value in (old | new).items() if value != "null"}
    assert text[merged.end :] == "Body\n"
