"""Which notes are the fixes of an issue, and what a writer is told. The notes are model-written."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbvault.markdown import cures
from kbvault.markdown.note import parse_note
from kbvault.tools.trust import Trust

ISSUE, SHIM = "issues/d.md", "fixes/shim.md"
ERROR = "ModuleNotFoundError: No module named 'distutils'"
DECLARATIONS = [
    'fixes: "[[d]]"',
    "fixes: [[d]]",
    "fixes: d",
    "Fixes: D.md",
    "FIXES: [e, issues/d]",
    'fixes:\n  - "[[e]]"\n  - [[D|that one]]',
    'fixes: "[it](../issues/d.md)"',
    "corrige: d",
]


@pytest.fixture
def vault(vault):
    vault.put({ISSUE: ERROR, "issues/e.md": "Another.", SHIM: "Install setuptools, as [[d]] asks."})
    os.utime(vault.root / SHIM, (1e9, 1e9))
    return vault


def fixes(vault, issue=ISSUE):
    vault.call("list_notes")
    return [fix.path for fix in Trust(vault.library).fixes_of(issue)]


def notices(vault, path, content, **arguments):
    answer = vault.write(path, content, **arguments)
    assert answer.outcome == "done", answer.text
    return "\n".join(answer.data["notices"])


@pytest.mark.parametrize("line", DECLARATIONS)
def test_a_declared_fix_in_any_folder_comes_first_and_follows_a_move(vault, line):
    assert notices(vault, "memories/cure.md", f"---\n{line}\n---\nPin Python.") == ""
    os.utime(vault.root / "memories/cure.md", (1, 1))
    vault.call("rate_note", path=SHIM, outcome="worked")
    assert fixes(vault) == ["memories/cure.md", SHIM]
    vault.call("move_note", path=ISSUE, new_path="issues/python/no distutils.md")
    vault.call("move_note", path="memories/cure.md", new_path="cure.md")
    assert fixes(vault, "issues/python/no distutils.md") == ["cure.md", SHIM]


@pytest.mark.parametrize(
    "text",
    [
        "This is NOT the cure for [[d]].",
        "This is **not** a fix\r\nfor the issue [[e]] or [[d]].",
        "It doesn’t solve [d](../issues/d.md).",
        "Not to be confused with [[d]].",
        "Unlike [[d]], this is about cgi.",
        "[[d]] is a different problem.",
        "[[d]]: this is not the cure.",
        "Ce n'est pas le correctif de [[d]].",
        "Ne résout pas [[d]].",
        "---\nfixes: e\n---\nFor [[d]].",
    ],
)
def test_a_note_that_denies_an_issue_or_declares_another_is_no_fix_of_it(vault, text):
    assert fixes(vault.put({"fixes/other.md": text})) == [SHIM]


@pytest.mark.parametrize(
    "text", ["Met after [[d]].", "See also:\n- [[d]]: older", "## Related\n\n[[d]]", "What fixes [[d]]?"]
)
def test_a_newer_mention_does_not_displace_the_fix(vault, text):
    assert fixes(vault.put({"fixes/other.md": text})) == [SHIM, "fixes/other.md"]


@pytest.mark.parametrize(
    "text",
    [
        "[[d]]: do not use sudo.",
        "If pip does not work, see [[d]].",
        "There is no fix for [[d]] upstream, so pin Python.",
        "No module named distutils ([[d]])",
        "---\nfixes: TICKET-12\n---\n[[d]]",
    ],
)
def test_a_plain_link_counts_whatever_else_its_sentence_denies(vault, text):
    assert fixes(vault.put({SHIM: text})) == [SHIM]


@pytest.mark.parametrize(
    ("text", "is_fix"),
    [
        ("Pin Python. Solves [[d]].", True),
        ("\ufeffPinning Python fixes [[e]] and [[D]]\r\n", True),
        ("Résout [[d]].", True),
        ("Cela corrige le problème [[d]].", True),
        ("**Solution pour** [[d]] : figer Python.", True),
        ("We lost a day on [[d]].", False),
        ("Nothing solves [[d]].", False),
        ("We need a fix for [[d]].", False),
    ],
)
def test_a_lesson_that_says_it_solves_an_issue_is_found_and_another_draws_a_hint(vault, text, is_fix):
    said = notices(vault, "lessons-learned/pin.md", text)
    assert ("lessons-learned/pin.md" in fixes(vault), "property fixes:" in said) == (is_fix, not is_fix)


def test_a_todo_is_no_fix_and_an_issue_can_name_or_reject_one(vault):
    vault.put({"todo/a.md": "- Fix for [[d]]", "skills/pin.md": "Pin.", "fixes/sudo.md": "Use sudo."})
    vault.put({ISSUE: f"{ERROR}\n\n[[sudo]] did not help. Fixed by [[pin]]."})
    assert fixes(vault) == ["skills/pin.md", SHIM]


@given(st.lists(st.sampled_from(["[[d]]", "[", "](d)", " not ", "fixes ", ". ", "\n", "# ", ":", "é"])))
def test_any_text_gives_each_link_a_wording(parts):
    note = parse_note("".join(parts))
    assert {target for target, _ in cures.wordings(note.text, note.links)} == {
        link.target for link in note.links
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('Pin it.\nsupersedes: "[[shim]]"\n', "supersedes is in the body"),
        ("# Pin\n---\nsupersedes: shim\n---\n", "supersedes is in the body"),
        ("Pin it. Supersedes [[shim]].", "supersedes is in the body"),
        ("**Remplace** : [[shim]]", "supersedes is in the body"),
        ("Pin it.\r\n- fixes: [[d]]\r\n", "fixes is in the body"),
        ("[[d]]\n\napplies_to: python >= 3.12", "applies_to is in the body"),
        ("---\nsupercedes: shim\n---\n[[d]]", "Did you mean supersedes?"),
        ("---\nreplaces: shim\n---\n[[d]]", "Did you mean supersedes?"),
        ("---\nsupersedes: shimm\n---\n", "there is no note [[shimm]]. Did you mean fixes/shim.md?"),
        ('---\nfixes: "[[dd]]"\n---\n', "fixes has no effect: there is no note [[dd]]"),
        ("---\nfixes: d, e\n---\n", "List several as"),
        ("---\nfixes: #12\n---\n[[d]]", "fixes names no note"),
        ("---\nsupersedes: new\n---\n", "supersedes names this very note"),
        ("---\nfixes: [[new]]\n---\n", "fixes names this very note"),
        ("---\nfixes: e\n---\nAlso solves [[d]].", "not taken for a fix of issues/d.md"),
    ],
)
def test_a_property_that_will_not_work_draws_a_hint(vault, text, said):
    assert said in notices(vault, "fixes/new.md", text)


@pytest.mark.parametrize(
    "text",
    [
        "Fixes [[d]].",
        "[[d]]\n```yaml\nsupersedes: old\n```",
        "[[d]]\nFixes: two of them were tried",
        "---\nsupersedes: shim\napplies_to: python >=3.12\nfiles: a\n---\nSupersedes [[shim]].",
    ],
)
def test_a_sound_note_draws_none(vault, text):
    assert notices(vault, "fixes/new.md", text) == ""


@pytest.mark.parametrize(("path", "line"), [(SHIM, "supersedes: c"), ("fixes/c.md", "superseded_by: shim")])
def test_a_circle_of_successors_draws_a_hint(vault, path, line):
    vault.put({"fixes/b.md": "---\nsupersedes: shim\n---\n", "fixes/c.md": "---\nsupersedes: b\n---\n"})
    assert "makes a circle" in notices(vault, path, line, mode="properties")
