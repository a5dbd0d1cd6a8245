"""The `properties` mode of write_note."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
    ],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_no_other_byte_changes(vault, before, content, after, encoding, newline):
    before, after = ((text + "\n").replace("\n", newline).encode(encoding) for text in (before, after))
    answer = vault.put({"a.md": before}).write("a.md", content, mode="properties")
    assert (answer.outcome, vault.bytes_of("a.md")) == ("done", after)


@pytest.mark.parametrize(
    ("before", "content", "said"),
    [
        (NOTE, "just words", "content must be YAML properties"),
        (NOTE, "a: [", "content must be YAML properties"),
        (NOTE, "", "it is empty"),
        (NOTE, "a: " + "[" * 500 + "]" * 500, "levels deep"),
        ("---\na: b: c\n---\n", "x: 1", "cannot be read"),
        ("---\n{a: 1, b: 2}\n---\n", "b: null", "not one property to a line"),
    ],
)
def test_what_cannot_be_merged_changes_nothing(vault, before, content, said):
    assert said in vault.put({"a.md": before}).write("a.md", content, mode="properties").text
    assert vault.text_of("a.md") == before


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
