import json

import pytest

from kbvault import cli
from kbvault.memory.upkeep import upkeep
from kbvault.store import spool
from kbvault.store.files import VaultDir
from tests.support.memory import PROJECT, TODAY, configure, run_tidy


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- [x] a\n- [ ] b\n", "- [ ] b\n"),
        ("* [X] a\n\t- note\n\n\tmore\n+ [ ] b", "+ [ ] b"),
        ("-\u00a0[x]\u00a0a\n- [ ] b\n", "- [ ] b\n"),
        ("1. [ ] a\n2) [x] b", "1. [ ] a\n"),
        ("- ✅ a\n- b ✅ 2026-01-02\n✅\ufe0f c\n- d\n", "- d\n"),
        ("- [x] a\n  ```\n  - [ ] code\n  ```\n- [ ] b\n", "- [ ] b\n"),
        ("# T\n\n- [x] a\n\n- [x] b\n\n- [ ] c\n", "# T\n\n- [ ] c\n"),
        ("text\n- [x] a\n---\n", "text\n\n---\n"),
        ("\ufeff- [x] é\r\n- [ ] b\r\n", "\ufeff- [ ] b\r\n"),
    ],
)
def test_done_todos_leave(vault, before, after):
    run_tidy(vault.put({"todo/x.md": before}))
    assert vault.text_of("todo/x.md") == after
    assert f"## {TODAY}" in vault.text_of("todo/archive/x.md")


@pytest.mark.parametrize(
    "text",
    [
        "- [x] a\n  - [x] b\n    - [ ] c\n",
        "- ✅ a\n\t- [/] b\n",
        "- [x] a\n  - [] b\n",
        "- [x] a\n\u00a0\u00a0-\u202f[\u00a0] b\n",
        "- [ ] a\n  - [x] a step\n",
        "- Backend\n  - [x] a\n  - [ ] b\n",
        "- [ ] add a ✅\n- show ✅ when saved\n✅ = done\n- [x](https://example.org)\n",
        "```\n- [x] a\n```\n\n    - [x] b\n\n<!--\n- [x] c\n-->\n",
        "---\nsteps:\n- [x] a\n---\n",
        "---\nstatus: archived\n---\n- [x] a\n",
        "## Historique\n- [x] a\n",
    ],
)
def test_what_is_no_finished_todo_stays(vault, text):
    assert not run_tidy(vault.put({"todo/x.md": text, "memories/x.md": "- [x] a\n"})).changes


def test_the_archive_keeps_sub_items_the_heading_and_the_line_endings(vault):
    run_tidy(vault.put({"À faire/Été.md": "## API\r\n- [x] a\r\n  - b\r\n"}))
    assert vault.text_of("À faire/archive/Été.md").endswith(f"## {TODAY} · API\r\n\r\n- [x] a\r\n  - b\r\n")


def test_an_existing_archive_is_added_to_however_it_is_spelt(vault):
    run_tidy(vault.put({"todo/x.md": "- [x] a\n", "todo/Archives/X.md": "\ufeffold\r\n```sh\r\nopen"}))
    assert set(vault.snapshot()) == {"todo/x.md", "todo/Archives/X.md"}
    assert vault.text_of("todo/Archives/X.md").startswith("\ufeffold\r\n```sh\r\nopen\r\n```\r\n")


def test_a_todo_done_twice_is_archived_twice(vault):
    for _ in range(2):
        run_tidy(vault.put({"todo/x.md": "- [x] weekly backup\n"}))
    assert vault.text_of("todo/archive/x.md").count("weekly backup") == 2


def test_a_full_archive_is_followed_by_another(vault, monkeypatch):
    monkeypatch.setattr(upkeep, "_ARCHIVE_BYTES", 3)
    run_tidy(vault.put({"todo/x.md": "- [x] a\n", "todo/archive/x.md": "full\n"}))
    assert "- [x] a" in vault.text_of("todo/archive/x (2).md")


def test_one_odd_note_is_left_alone_and_the_rest_is_tidied(vault):
    vault.put({"todo/a.md": b"- [x] caf\xe9\n", "todo/b.md": b"\0", "todo/c.md": "- [x] c\n"})
    report = run_tidy(vault)
    assert [path for path, _ in report.flags] == ["todo/a.md", "todo/b.md"]
    assert "UTF-8" in report.flags[0][1]
    assert (vault.bytes_of("todo/a.md"), vault.bytes_of("todo/c.md")) == (b"- [x] caf\xe9\n", b"")


def test_an_archive_folder_that_is_a_link_is_not_followed(vault, tmp_path):
    vault.put({"todo/x.md": "- [x] a\n"})
    (tmp_path / "outside").mkdir()
    (vault.root / "todo/archive").symlink_to(tmp_path / "outside")
    assert [path for path, _ in run_tidy(vault).failures] == ["todo/x.md"]
    assert vault.text_of("todo/x.md") == "- [x] a\n"
    assert not list((tmp_path / "outside").iterdir())


FINISHED = ["- [x] shipped", "- [-] dropped", "- ~~use Redis~~", "### [x] Phase 0\nall of it"]
PERHAPS_FINISHED = [
    "- use cron (superseded)",
    "- Terminé : migration",
    "- pile A — remplacée par la pile B",
    "### ✅ Phase 1\nall about it",
]
LIVE = ["- see what is done daily", "- ~~a~~ b is the way", "### ✅ Phase 2\n- [ ] one thing left"]


def project_with(lines):
    return PROJECT.replace("three tiers\n", "".join(line + "\n" for line in lines))


@pytest.mark.parametrize(("limit", "is_compressed"), [(150, False), (20, True)])
def test_only_a_long_project_note_is_compressed(vault, limit, is_compressed):
    configure(vault, project_max_lines=limit).put(
        {
            "projets/a.md": project_with(
                LIVE[:2] + PERHAPS_FINISHED[:-1] + FINISHED + PERHAPS_FINISHED[-1:] + LIVE[2:]
            )
        }
    )
    run_tidy(vault)
    live, past = vault.text_of("projets/a.md").split("## History")
    assert all(line in live for line in LIVE + PERHAPS_FINISHED)
    assert all((line in past, line in live) == (is_compressed, not is_compressed) for line in FINISHED)


def test_history_does_not_count_and_what_needs_judgement_is_flagged(vault):
    vault.put({"projects/a.md": PROJECT + "past\n" * 180, "projects/b.md": project_with(["prose"] * 180)})
    report = run_tidy(vault)
    assert not report.changes
    assert [path for path, _ in report.flags] == ["projects/b.md"]
    answer = vault.write("projects/b.md", "more", mode="append", section="Operations")
    assert "Too long: 191 lines" in answer.text
    assert '"Architecture"' in answer.text


def test_a_long_history_moves_to_a_linked_read_only_archive(vault):
    configure(vault, "fr", history_max_lines=3)
    vault.put({"projets/a.md": PROJECT + "one\ntwo\nzebra\n"})
    run_tidy(vault)
    vault.write("projets/a.md", "4\n5\n6\n7", mode="append", section="History")
    run_tidy(vault)
    archive = "projets/archive/a-historique.md"
    assert vault.text_of("projets/a.md").endswith(
        f"## History\n\nHistorique antérieur : [[{archive[:-3]}]]\n"
    )
    assert vault.call("get_links", path="projets/a.md").data["links"] == [archive]
    assert (vault.found("zebra"), vault.found("zebra", include_archived=True)) == ([], [archive])
    assert vault.write(archive, "", mode="edit", old_text="zebra").outcome == "declined"


def test_an_experimental_profile_is_flagged_after_unused_sessions(vault):
    def session(*paths):
        uses = [spool.SpoolRecord("read", 2**32, "a", path=path) for path in paths]
        with VaultDir(vault.root) as folder:
            spool.append(folder, f"{next(numbers):016x}", [spool.SpoolRecord("start", 2**32, "a"), *uses])

    numbers = iter(range(10))
    configure(vault, experimental_sessions=3).put(
        {
            ".kb/spool/keep": "",
            "agents/a.md": "# 🧪 Trial\n",
            "agents/b.md": "---\nStatut: Expérimental\n---\n",
            "agents/used.md": "---\nstatus: experimental\n---\n",
            "agents/stable.md": "# Stable\n",
        }
    )
    session()
    session("agents/used.md")
    assert run_tidy(vault).flags == []
    session()
    assert [path for path, _ in run_tidy(vault).flags] == ["agents/a.md", "agents/b.md"]


def test_the_command_shows_a_diff_and_changes_nothing_until_told(vault, capsys):
    vault.put({"todo/x.md": "- [x] a\n", "memories/old.md": "---\nexpires: soon\n---\n"})
    before = vault.snapshot()
    assert cli.main(["tidy", str(vault.root)]) == 0
    shown = capsys.readouterr().out
    assert "\n-- [x] a\n" in shown
    assert "Flag: memories/old.md: expires: soon is ignored" in shown
    assert (vault.snapshot(), (vault.root / ".kb").exists()) == (before, False)

    (vault.root / ".kb/spool").mkdir(parents=True)
    assert cli.main(["tidy", "--vault", str(vault.root), "--apply", "--json"]) == 0
    changes = json.loads(capsys.readouterr().out)["changes"]
    assert [change["path"] for change in changes] == ["todo/x.md", "todo/archive/x.md"]
    assert all(change["diff"] in shown for change in changes)
    (session,) = (vault.root / ".kb/spool").iterdir()
    assert spool.parse_line(session.read_bytes().splitlines()[0]).event == "start"
