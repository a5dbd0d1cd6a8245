"""Headings that a write repeats, and rules that part sections."""

import pytest

RULED = "# A\n\n## Plan\n\n- one\n\n---\n\n## Log\n\nfirst\n\n---\n\n## End\n"
TWO = "# T\n## A\nalpha\n\n## B\n### Notes\nx\n\n## C\nlast\n"


@pytest.mark.parametrize(
    ("before", "section", "content", "after"),
    [
        (TWO, "A", "## A\nbeta", TWO.replace("alpha", "alpha\nbeta")),
        (TWO, "A", "\ufeff\r\n## a\r\n\r\nbeta", TWO.replace("alpha", "alpha\nbeta")),
        (TWO, "A", "\nbeta", TWO.replace("alpha", "alpha\n\nbeta")),
        (TWO, "", "## A\nbeta", TWO.replace("alpha", "alpha\nbeta")),
        (TWO, "", "## C\nbeta", TWO + "beta\n"),
        (TWO, "", "# T\n## D\nbeta", TWO + "## D\nbeta\n"),
        (TWO, "", "### Notes\nbeta", TWO + "### Notes\nbeta\n"),
        ("## ✅ Ship\n", "", "## ⬜ Ship", "## ✅ Ship\n## ⬜ Ship\n"),
        ("## État courant\nalpha\n", "hot", "## Current state\nbeta", "## État courant\nalpha\nbeta\n"),
        (None, "Log", "## Log\nbeta", "## Log\n\nbeta\n"),
    ],
)
def test_appending_does_not_double_a_heading(vault, before, section, content, after):
    vault.put({"a.md": before} if before else {}).write("a", content, mode="append", section=section)
    assert vault.text_of("a.md") == after


def test_an_append_that_would_repeat_a_later_project_section_is_declined(vault):
    before = vault.put({"projects/a.md": "## Current state\na\n## Opérationnel\nb\n"}).snapshot()
    answer = vault.write("projects/a", "## Current state\nc\n## Operations\nd", mode="append")
    assert ('already has the heading "Opérationnel"' in answer.text, vault.snapshot()) == (True, before)


@pytest.mark.parametrize(("section", "content"), [("", "more\n## a\nbeta"), ("A", "more\n## C\nbeta")])
def test_an_append_that_would_double_a_heading_further_down_is_declined(vault, section, content):
    answer = vault.put({"a.md": TWO}).write("a", content, mode="append", section=section)
    assert ("already has the heading" in answer.text, vault.text_of("a.md")) == (True, TWO)
    vault.write("a", "## Day 2\n### A\nbeta\n### Notes\ny", mode="append")
    assert vault.text_of("a.md") == TWO + "## Day 2\n### A\nbeta\n### Notes\ny\n"


def test_a_heading_alone_is_nothing_to_append(vault):
    assert "nothing to append" in vault.put({"a.md": TWO}).write("a", "## A\n", mode="append").text


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "mode", "content", "after"),
    [
        (RULED, "append", "- two", RULED.replace("- one", "- one\n- two")),
        (RULED, "replace", "new", RULED.replace("- one", "new")),
        (RULED, "replace", "## Plan\n\nnew\n\n---\n", RULED.replace("- one", "new")),
        ("## Plan\n- one\n---\n## B\n", "replace", "new", "## Plan\nnew\n\n---\n## B\n"),
        ("## Plan\n\n* * *\n## B\n", "append", "new", "## Plan\nnew\n\n* * *\n## B\n"),
        ("## Plan\na\n\n---\n\nb\n## B\n", "replace", "new", "## Plan\nnew\n## B\n"),
        ("# Plan\nSub\n---\n# B\n", "append", "new", "# Plan\nSub\n---\nnew\n# B\n"),
        ("## Plan\nB\n===\n", "append", "new", "## Plan\nnew\n\nB\n===\n"),
    ],
)
def test_a_rule_between_sections_stays_between_them(vault, ending, before, mode, content, after):
    vault.put({"a.md": before.replace("\n", ending)}).write("a", content, mode=mode, section="Plan")
    assert vault.text_of("a.md") == after.replace("\n", ending)


def test_the_rule_under_a_state_is_not_filed_with_it(vault):
    vault.put({"projects/a.md": "## Current state\n\nv1\n\n---\n\n## History\n"})
    vault.write("projects/a.md", "v2", mode="edit", old_text="v1")
    text = vault.text_of("projects/a.md")
    assert (text.count("---"), text.endswith("Previous state\n\nv1\n")) == (1, True)
