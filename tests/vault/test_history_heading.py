"""Where `## History` is an archived section, and where it is an ordinary heading."""

import pytest

from kbvault.index import database
from kbvault.markdown import note

BASH = "# Bash\n## Aliases\nll\n## {}\nSet HISTSIZE=1000 to keep more.\n"
HISTORY = BASH.format("History")


def edit(vault, path):
    return vault.write(path, "50000", mode="edit", old_text="1000")


@pytest.mark.parametrize("heading", ["History", "Historique", "📜 HISTORY"])
@pytest.mark.parametrize("path", ["skills/bash.md", "projects/shop/bash.md"])
def test_in_an_ordinary_note_it_is_read_found_and_changed(vault, path, heading):
    vault.put({path: BASH.format(heading)})
    assert vault.call("read_note", path=path).data["content"] == BASH.format(heading)
    assert vault.found("HISTSIZE") == [path]
    assert edit(vault, path).outcome == "done"
    assert vault.write(path, "more", mode="append").data["notices"] == []
    assert vault.write(path, "# Bash\n", mode="replace").outcome == "done"
    assert vault.text_of(path) == "# Bash\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("projects/bash.md", HISTORY),
        ("Projets/archive/bash-historique.md", BASH.format("Historique")),
        ("skills/bash.md", HISTORY + "## État courant\nfine\n"),
        ("skills/bash.md", HISTORY.replace("ll\n", "<!-- warm -->\nll\n")),
        ("skills/bash.md", BASH.format("History\n<!-- archived -->")),
    ],
)
def test_in_a_project_or_beside_another_level_it_is_archived(vault, path, text):
    vault.put({path: text})
    assert "HISTSIZE" not in vault.call("read_note", path=path).data["content"]
    assert vault.found("HISTSIZE") == []
    assert "would change the History" in edit(vault, path).text


def test_a_note_can_lose_its_last_other_level(vault):
    vault.put({"a.md": "## Operations\nrestart\n" + HISTORY})
    assert vault.write("a.md", "## Steps", mode="edit", old_text="## Operations").outcome == "done"
    assert vault.found("HISTSIZE") == ["a.md"]


def test_search_follows_a_move_into_and_out_of_projects(vault):
    vault.put({"bash.md": HISTORY})
    vault.call("move_note", path="bash.md", new_path="projects/bash.md")
    assert vault.found("HISTSIZE") == []
    vault.call("move_note", path="projects/bash.md", new_path="skills/bash.md")
    assert vault.found("HISTSIZE") == ["skills/bash.md"]


def test_an_index_that_archived_every_history_is_rebuilt(open_vault, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(database, "FORMAT_VERSION", 2)
        earlier.setattr(note, "_is_project", lambda path: True)
        old = open_vault().put({"skills/bash.md": HISTORY})
        assert old.found("HISTSIZE") == []
        old.library.close()
    assert open_vault().found("HISTSIZE") == ["skills/bash.md"]
