import re

import pytest

from kbvault.tools.call import Call
from kbvault.tools.run import run_tool
from tests.support.memory import PROJECT, configure

PATH = "projects/apollo.md"


def headings(text):
    return re.findall(r"(?m)^## (.*?)\r?$", text)


@pytest.mark.parametrize(
    ("language", "path", "content", "expected"),
    [
        ("en", PATH, "Some words.", ["Current state", "Operations", "Architecture", "History"]),
        ("fr", "projets/a.md", "", ["État courant", "Opérationnel", "Architecture", "Historique"]),
        (
            "en",
            "Projets/a.md",
            "## 🔴 ETAT COURANT\nx\n",
            ["🔴 ETAT COURANT", "Operations", "Architecture", "History"],
        ),
        ("en", PATH, "## Architecture\nx\n", ["Current state", "Operations", "Architecture", "History"]),
        ("en", "projects/apollo/meeting.md", "x", []),
        ("en", "memories/a.md", "x", []),
    ],
)
def test_a_new_project_gets_the_sections_that_it_lacks(vault, language, path, content, expected):
    configure(vault, language).write(path, content)
    assert headings(vault.text_of(path)) == expected
    assert content in vault.text_of(path)


def test_a_todo_note_is_not_taken_for_a_copy_of_its_project(vault):
    assert vault.put({PATH: PROJECT}).write("todo/apollo.md", "- [ ] a").data["similar"] == []


@pytest.mark.parametrize(
    "change",
    [
        {"content": "v2 is live", "mode": "replace", "section": "État courant"},
        {"content": "v2 is live", "mode": "edit", "old_text": "v1 is live"},
        {"content": PROJECT.replace("v1", "v2"), "mode": "replace"},
    ],
)
def test_a_rewritten_state_is_filed_with_its_date(vault, change):
    vault.put_and_read({PATH: "\ufeff" + PROJECT.replace("\n", "\r\n")})
    assert "filed under History" in vault.write(PATH, **change).text
    kept = re.escape("\ufeff" + PROJECT.replace("v1", "v2").replace("\n", "\r\n"))
    filed = r"\r\n### \d{4}-\d\d-\d\d · Previous state\r\n\r\nv1 is live\r\n"
    assert re.fullmatch(kept + filed, vault.text_of(PATH))


@pytest.mark.parametrize(
    "change",
    [
        {"content": "v1.1", "mode": "edit", "old_text": "v1"},
        {"content": "and stable", "mode": "append", "section": "hot"},
        {"content": "v1 is live\nand stable", "mode": "replace", "section": "hot"},
        {"content": "make ship", "mode": "replace", "section": "Operations"},
    ],
)
def test_a_small_update_is_no_milestone(vault, change):
    assert vault.put_and_read({PATH: PROJECT}).write(PATH, **change).outcome == "done"
    assert vault.text_of(PATH).endswith("## History\nkickoff held\n")


@pytest.mark.parametrize(
    "change",
    [
        {"content": "nothing", "mode": "replace", "section": "Historique"},
        {"content": "missed", "mode": "edit", "old_text": "held"},
        {"content": "## Past", "mode": "edit", "old_text": "## History"},
        {"content": PROJECT.replace("held", "missed"), "mode": "replace"},
    ],
)
def test_history_cannot_be_rewritten(vault, change):
    answer = vault.put_and_read({PATH: PROJECT}).write(PATH, **change)
    assert (answer.outcome, vault.text_of(PATH)) == ("declined", PROJECT)
    assert answer.text.startswith("Not written: this would change the History")


def test_history_can_be_added_to_at_either_end(vault):
    vault.put({PATH: PROJECT})
    vault.write(PATH, "later", mode="append", section="History")
    vault.write(PATH, "## History\nearlier", mode="edit", old_text="## History")
    assert vault.text_of(PATH).endswith("## History\nearlier\nkickoff held\nlater\n")


def test_text_appended_to_a_project_stays_in_sight(vault):
    vault.put({PATH: PROJECT})
    for text in ("first", "second"):
        vault.write(PATH, text, mode="append")
    assert "## Notes\n\nfirst\nsecond\n" in vault.call("read_note", path=PATH).text


def test_a_forced_replace_keeps_the_sections_that_it_leaves_out(vault):
    forced = Call(vault.put({PATH: PROJECT}).library, is_forced=True)
    answer = run_tool(
        forced, "write_note", {"path": PATH, "content": "## Current state\nv2\n", "mode": "replace"}
    )
    assert "Kept what your text left out: Operations, Architecture, History." in answer.text
    assert all(words in vault.text_of(PATH) for words in ("make deploy", "three tiers", "kickoff", "v1"))


def test_after_a_full_read_only_history_is_kept(vault):
    vault.put({PATH: PROJECT}).call("read_note", path=PATH, section="all")
    vault.write(PATH, "## Current state\nv1 is live\n", mode="replace")
    assert headings(vault.text_of(PATH)) == ["Current state", "History"]


@pytest.mark.parametrize(
    ("tool", "arguments", "section"),
    [
        ("read_note", {"path": PATH}, "Apollo"),
        ("read_note", {"path": PATH, "section": "warm"}, "Operations"),
        ("resume_project", {"project": "apollo"}, "Operations"),
    ],
)
def test_a_section_seen_in_part_cannot_be_replaced_until_it_is_read(vault, tool, arguments, section):
    vault.put({PATH: PROJECT.replace("make deploy\n", "a step of the deployment\n" * 400)})
    vault.call(tool, **arguments)
    vault.write(PATH, "v2", mode="replace", section="hot")
    assert "only part of that section" in vault.write(PATH, "x", mode="replace", section=section).text
    offset = 0
    while offset is not None:
        offset = vault.call("read_note", path=PATH, section=section, offset=offset).data["next_offset"]
    assert vault.write(PATH, "x", mode="replace", section=section).outcome == "done"


def test_growth_beside_a_still_state_is_flagged_until_the_state_changes(vault):
    def grow():
        return vault.write("memories/a.md", "line\n" * 25, mode="append").text

    vault.write("memories/a.md", "## Où on en est\n<!-- 🔴 CHAUD — à chaque session -->\nv1\n## Log\n")
    assert "stood still" not in grow()
    assert "grown by 50 lines while its current state stood still" in grow()
    vault.write("memories/a.md", "v2", mode="replace", section="hot")
    assert "stood still" not in grow()


def test_a_level_can_be_declared_in_obsidians_own_kind_of_comment(vault):
    vault.put({"a.md": "## A\n%% froid %%\none\n## B\n%% a remark %%\ntwo\n## C\n%%%%\n"})
    assert vault.call("read_note", path="a", section="cold").data["content"] == "## A\n%% froid %%\none\n"


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("section", ["Current state", "## état courant", "hot"])
def test_a_project_gets_a_missing_section_when_it_is_written_to(vault, mode, section):
    text = "# A\r\nmine\r\n\r\n## Historique\r\nold\r\n"
    configure(vault, "fr").put({PATH: text, "memories/a.md": text})
    assert vault.write(PATH, "new", mode=mode, section=section).outcome == "done"
    assert vault.text_of(PATH) == text.replace("## H", "## État courant\r\nnew\r\n\r\n## H")
    assert "no section" in vault.write("memories/a.md", "new", mode=mode, section=section).text


def test_a_heading_that_ends_the_section_written_to_is_pointed_out(vault):
    vault.put_and_read({PATH: PROJECT})
    inside = vault.write(PATH, "## Current state\n### Next\nx", mode="replace", section="hot")
    outside = vault.write(PATH, "y\n## Next\nx", mode="replace", section="Current state")
    assert "ends that section" not in inside.text
    assert '"Next" ends that section' in outside.text


def test_a_copy_of_the_heading_in_the_other_language_is_not_doubled(vault):
    vault.put_and_read({PATH: "## État courant\nold\n"})
    vault.write(PATH, "## Current state\nnew", mode="replace", section="Current state")
    assert vault.text_of(PATH).startswith("## État courant\nnew\n")
