import time

import pytest

from kbvault.markdown.content_rules import runnable_code
from kbvault.memory.temperature.overview import Overview
from kbvault.memory.temperature.tally import Tally
from kbvault.paths import layout
from kbvault.store import spool
from kbvault.store.files import VaultDir
from kbvault.store.settings import MemorySettings, VaultSettings
from tests.support.memory import backdate

DAY = 86400


def test_a_note_heats_with_use_follows_a_move_and_cools():
    tally = Tally(MemorySettings())
    for day in (1, 2):
        tally.add(day * DAY, f"s{day}", "read", "a.md")
    assert tally.hot(2 * DAY) == []
    tally.add(3 * DAY, "s3", "write", "a.md")
    tally.add(3 * DAY, "s3", "move", "b.md", "a.md")
    assert (tally.hot(7 * DAY), tally.hot(8 * DAY)) == (["b.md"], [])


@pytest.mark.parametrize(("pin", "first"), [("", "used.md"), ("temperature: froid", "newer.md")])
def test_a_used_note_wins_a_tie_unless_pinned_cold(vault, pin, first):
    vault.put({"used.md": f"---\n{pin}\n---\nnfs timeout", "newer.md": "---\nx: froid\n---\nnfs timeout"})
    if not pin:
        vault.put({"newer.md": "nfs timeout"})
    backdate(vault, "used.md", 1)
    with VaultDir(vault.root) as folder:
        folder.make_folder(layout.SPOOL_FOLDER)
        spool.append(folder, "0" * 16, [spool.SpoolRecord("read", time.time(), "a", path="used.md")] * 3)
    assert vault.found("timeout")[0] == first


def test_hot_notes_of_the_domain_are_offered_beside_the_hits(vault):
    hot = "---\ntemperature: hot\ndomain: {}\n---\ntext"
    vault.put({"a.md": "ERR_42 in nfs", "skills/mounts.md": hot.format("NFS"), "css.md": hot.format("web")})
    answer = vault.call("search_notes", query="nfs ERR_42", limit=1)
    assert "Hot notes in this domain: skills/mounts.md." in answer.text


@pytest.mark.parametrize(
    "line", ['superseded_by: "[[mid|the new way]]"', "superseded_by: [[mid]]", "Remplacé par: fixes/mid.md"]
)
def test_a_search_leads_to_the_last_successor(vault, line):
    vault.put(
        {
            "old.md": f"---\n{line}\n---\nzebra",
            "fixes/mid.md": "---\nsuperseded_by: new\n---\n",
            "new.md": "# New\n\n## How\nlike this",
        }
    )
    assert vault.found("zebra") == ["new.md", "old.md"]
    assert vault.found("zebra", limit=1) == ["new.md"]
    assert "Superseded by new.md." in vault.call("read_note", path="old").text


def test_an_archived_note_still_leads_to_its_successor(vault):
    vault.put({"archive/old.md": "---\nsuperseded_by: new\n---\nzebra", "new.md": "text"})
    assert vault.found("zebra") == ["new.md"]


@pytest.mark.parametrize("successor", ["a", "b", "missing"])
def test_a_circular_or_missing_successor_hides_nothing(vault, successor):
    vault.put(
        {"a.md": f"---\nsuperseded_by: {successor}\n---\nzebra", "b.md": "---\nsuperseded_by: a\n---\n"}
    )
    assert "a.md" in vault.found("zebra")


def test_an_expired_note_comes_last_and_says_so(vault):
    vault.put(
        {"zebra.md": "---\nexpires: 2020-01-31\n---\nzebra", "b.md": "---\nexpires: 2999-01-01\n---\nzebra"}
    )
    answer = vault.call("search_notes", query="zebra")
    assert [(hit["path"], hit["expired"]) for hit in answer.data["hits"]] == [
        ("b.md", ""),
        ("zebra.md", "2020-01-31"),
    ]
    assert "Expired on 2020-01-31." in answer.text


def test_the_indexes_stay_short_at_ten_thousand_notes():
    survey = Overview(VaultSettings(), {})
    for number in range(10_000):
        survey.see(f"folder-{number % 100}/note-{number}.md", "text", number)
    for number in range(50):
        survey.see(f"agents/agent-{number}.md", "---\ndomain: databases\n---\n", 0)
    used = ["agents/agent-7.md", *(f"folder-0/note-{number}00.md" for number in range(1, 60))]
    pages = survey.pages(used, {"agents/agent-9.md"}, lambda path: "A title")
    index, profiles = pages[layout.INDEX_PAGE], pages[layout.PROFILES_PAGE]
    assert "## Hot notes\n\n- [[folder-0/note-100]] — A title\n" in index
    assert "… and 29 more" in index
    assert max(len(index), len(profiles)) < 3000
    _, active, stable, unused = profiles.split("\n## ")
    assert [part.count("[[") for part in (active, stable, unused)] == [1, 48, 1]
    assert "[[agents/agent-7]] — databases" in active


def test_names_and_titles_stay_text_in_the_indexes():
    survey = Overview(VaultSettings(language="fr"), {})
    paths = ["a]] <%+ x %>.md", "`$= x`.md", "agents/&lt;%+ x %&gt;.md"]
    for path in paths:
        survey.see(path, '---\ntemperature: hot\ndomain: "<%+ x %>\\n## Forged"\n---\n', 0)
    pages = survey.pages([], set(), lambda path: "`$= x`\n## Forged")
    for page in (pages[layout.INDEX_PAGE], pages[layout.PROFILES_PAGE]):
        assert not runnable_code(page)
        assert "\n## Forged" not in page
    assert "## Actifs" in pages[layout.PROFILES_PAGE]
