"""Text that upkeep moves to an archive keeps its links, and takes the place of nothing."""

import pytest

from kbvault.store.files import VaultDir
from tests.support.memory import configure, run_tidy

LINKS = "[[./peer#H|x]] [a](../fixes/l%C3%A9%20n.md) ![b](img/b.png) [c](<./to write.md>) [[../../out]]"
MOVED = "[[../peer#H|x]] [a](../../fixes/lé%20n.md) ![b](../img/b.png) [c](<../to write.md>) [[../../../out]]"
SAME = "[[peer]] [[fixes/lé n]] [d](/fixes/x.md) [e](elsewhere.md) [f](https://example.org/./a) `[[./code]]`"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("path", "form", "archive"),
    [
        ("todo/a.md", "- [x] {}\n- [ ] [[./peer]]\n", "todo/archive/a.md"),
        (
            "projects/a.md",
            "## Current state\n[[./peer]]\n## History\n{}\nmore\n",
            "projects/archive/a-history.md",
        ),
    ],
)
def test_relative_links_lead_where_they_did(vault, ending, path, form, archive):
    top = path.partition("/")[0]
    configure(vault, history_max_lines=1).put(
        {f"{top}/peer.md": "", f"{top}/img/b.png": "", "fixes/lé n.md": ""}
    )
    run_tidy(vault.put({path: form.format(f"{LINKS} {SAME}").replace("\n", ending)}))
    assert f"{MOVED} {SAME}{ending}" in vault.text_of(archive)
    assert "[[./peer]]" in vault.text_of(path)
    assert {f"{top}/peer.md", "fixes/lé n.md"} <= set(vault.call("get_links", path=archive).data["links"])


def test_an_archive_that_appears_meanwhile_is_added_to(vault, monkeypatch):
    staged = VaultDir._staged

    def after_another_writer(*arguments):
        monkeypatch.setattr(VaultDir, "_staged", staged)
        vault.put({"todo/archive/a.md": "theirs\n"})
        return staged(*arguments)

    vault.put({"todo/a.md": "- [x] done\n"})
    monkeypatch.setattr(VaultDir, "_staged", after_another_writer)
    run_tidy(vault)
    archive = vault.text_of("todo/archive/a.md")
    assert (archive.startswith("theirs\n"), archive.endswith("- [x] done\n")) == (True, True)
