import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbvault.markdown.merge import merge


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a\n", "a\nb\n", "a\nc\n", "a\nb\nc\n"),
        ("a\n", "a\nb", "a\nc\n", "a\nb\nc\n"),
        ("a", "a\nb", "a\nc", "a\nb\nc"),
        ("a", "a\nb", "a\nc\n", "a\nb\nc\n"),
        ("", "b\n", "c\n", "b\nc\n"),
        ("a", "a, continued", "a\nc\n", "a, continued\nc\n"),
        ("- [ ] a\n", "- [x] a\n- b", "- [ ] a\n- c\n", "- [x] a\n- b\n- c\n"),
        (
            "# A\n- a\n\n# B\n",
            "# A\n- a\n- b\n\n# B\n",
            "# A\n- a\n- c\n\n# B\n",
            "# A\n- a\n- b\n- c\n\n# B\n",
        ),
        ("- a\n", "- a\n\nProse.\n", "- a\n- b\n", "- a\n- b\n\nProse.\n"),
        ("- a\n", "- a\n- b\n", "- a\n  - child\n", "- a\n  - child\n- b\n"),
        ("a\n", "a\n## Été\nb\n", "a\nc\n", "a\nc\n## Été\nb\n"),
        ("a\n", "a\nb\n\n# B\nbb\n", "a\nc\n\n# C\ncc\n", "a\nb\nc\n\n# B\nbb\n\n# C\ncc\n"),
        ("a\n", "a\n\n# Log\n- b\n", "a\n\n# Log\n- c\n", "a\n\n# Log\n- b\n- c\n"),
        ("a\n", "a\n```\n# x\n```\n", "a\n```\n# y\n```\n", "a\n```\n# x\n```\n```\n# y\n```\n"),
        ("a\n", "a\nb\n", "a\nb\nc\n", "a\nb\nc\n"),
        ("---\nk: v\n---\n", "---\nk: v\n---\nb\n", "---\nk: v\n---\nc\n", "---\nk: v\n---\nb\nc\n"),
        ("---\nk: v\n---\n", "---\nk: v\nup: b\n---\n", "---\nk: v\nup: c\n---\n", None),
        ("a\n", "---\nk: v\n---\na\n", "# Title\na\n", None),
        ("a", "a or b", "a or c", None),
    ],
)
def test_two_appends_merge(newline, base, ours, theirs, merged):
    base, ours, theirs = (text.replace("\n", newline).encode() for text in (base, ours, theirs))
    expected = merged and merged.replace("\n", newline).encode()
    assert merge(base, ours, theirs) == merge(base, theirs, ours) == expected


def test_an_editor_may_convert_the_line_endings():
    assert merge(b"a\r\n\r\n# B\r\n", b"a\nb\n\n# B\n", b"a\r\nc\r\n\r\n# B\r\n") == b"a\nb\nc\n\n# B\n"


def test_appends_to_a_note_at_the_size_limit_merge():
    base = b"the same line\n" * 140_000
    assert merge(base, base + b"b\n" * 3000, base + b"c") == base + b"b\n" * 3000 + b"c\n"


ADDITIONS = st.dictionaries(st.integers(0, 2), st.lists(st.sampled_from(["- ", "", "### "]), max_size=3))


def headings_of(text):
    heading, found = "", {}
    for line in filter(None, text.decode().splitlines()):
        assert line not in found
        heading = line if line.startswith("#") else heading
        found[line] = heading
    return found


@settings(max_examples=200)
@given(ADDITIONS, ADDITIONS, st.sampled_from(["\n", "\r\n"]), st.tuples(*[st.booleans()] * 3))
def test_appends_to_any_sections_keep_each_line_under_its_heading(ours, theirs, newline, last_newlines):
    def note(side, additions, last_newline):
        lines = []
        for section in range(3):
            added = [f"{mark}{side} {section}.{n}" for n, mark in enumerate(additions.get(section, []))]
            lines += [f"## Section {section}", f"- first of {section}", *added, ""]
        return (newline.join(lines[:-1]) + newline * last_newline).encode()

    base, ours, theirs = map(note, ("base", "ours", "theirs"), ({}, ours, theirs), last_newlines)
    merged = merge(base, ours, theirs)
    assert merged == merge(base, theirs, ours)
    assert headings_of(merged) == headings_of(ours) | headings_of(theirs)
    assert merged.count(b"\n") == merged.count(newline.encode())
