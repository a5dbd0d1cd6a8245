"""What a sync does about deletions, renames, twin names and a rewritten history."""

import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest

from kbfleet.cli.vault import people
from kbfleet.errors import KbfleetError, SshError, UsageError
from kbfleet.vaults.sync import Address, LocalFolder, Remote, deletions, sync
from kbwire.keeper.messages import FindForgotten, GetHeads, Prune, Rename, Submit, Upload
from tests.node.keeper.test_sync import RUNS_CODE, Laptop, ask
from tests.support.keeper import running_keeper

TEXT = "# Plan\n\nFirst we do this.\nThen we do that.\n"


def install_ssh(folder, monkeypatch, script):
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def connect(site, folder, monkeypatch):
    """A laptop that reaches the keeper without starting Python for each request."""
    install_ssh(folder, monkeypatch, f"exec git upload-pack '{site.keeper.history.git.folder}'")
    monkeypatch.setattr(Remote, "call", lambda _self, request: ask(request, person="alice"))
    return Laptop(folder / "Mes notes")


@pytest.fixture
def laptop(site, tmp_path, monkeypatch):
    return connect(site, tmp_path, monkeypatch)


def fill(site, laptop, notes):
    for path, text in notes.items():
        laptop.write(path, text)
    assert sorted(laptop.sync()["sent"]) == sorted(site.notes()) == sorted(notes)


def numbered(count):
    return {f"fixes/{number}.md": f"fix {number}\n" for number in range(count)}


def unasked(laptop):
    return json.loads(laptop.run("--json").stdout)


def in_step(site, laptop):
    """The vault's notes, which the laptop must have too."""
    notes = {path: content.decode() for path, content in site.notes().items()}
    paths = (str(path.relative_to(laptop.root)) for path in laptop.root.rglob("*.md"))
    assert {path: laptop.read(path) for path in paths if path[0] not in "._"} == notes
    return notes


def test_an_emptied_folder_deletes_nothing_without_a_yes(site, laptop):
    fill(site, laptop, numbered(12))
    shutil.rmtree(laptop.root / "fixes")
    laptop.write("new.md", "still sent")
    done = laptop.run()
    assert (done.exit_code, len(site.notes())) == (1, 13)
    assert "12 notes missing from your folder" in done.stderr
    assert "--yes" in done.stderr
    assert laptop.run("--restore-deleted").exit_code == 0
    assert len(in_step(site, laptop)) == 13

    shutil.rmtree(laptop.root / "fixes")
    done = laptop.run("--yes")
    assert (done.exit_code, list(site.notes())) == (0, ["new.md"])
    assert "deleted   fixes/0.md" in done.stdout
    assert "sent" not in done.stdout


def test_a_person_at_a_terminal_is_asked_once(site, laptop, monkeypatch):
    fill(site, laptop, numbered(4))
    shutil.rmtree(laptop.root / "fixes")
    laptop.write("new.md", "this makes a second pass")
    answers = [True, False]
    monkeypatch.setattr(people, "sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    monkeypatch.setattr("typer.confirm", lambda *_, **__: answers.pop())
    assert (laptop.run().exit_code, len(site.notes())) == (1, 5)
    assert (laptop.run().exit_code, len(site.notes())) == (0, 1)


def test_a_watch_counts_a_trickle_together_and_goes_on(site, laptop, monkeypatch):
    fill(site, laptop, numbered(30))
    rounds = iter(range(4))

    def between_rounds(_seconds):
        number = next(rounds, None)
        if number is None:
            raise KeyboardInterrupt
        for note in range(4 * number, 4 * number + 4):
            (laptop.root / f"fixes/{note}.md").unlink()
        laptop.write("alive.md", f"round {number}")

    monkeypatch.setattr("kbfleet.vaults.sync.engine.time", SimpleNamespace(sleep=between_rounds))
    done = laptop.run("--watch", "--yes")
    assert "held back" in done.stderr
    assert (len(site.notes()), site.notes()["alive.md"]) == (23, b"round 3")
    monkeypatch.setattr(deletions, "time", SimpleNamespace(time=lambda: time.time() + 86400))
    assert len(unasked(laptop)["held"]) == 8


def test_an_emptied_vault_leaves_the_folder_alone_without_consent(site, laptop):
    fill(site, laptop, numbered(10))
    shutil.rmtree(site.root / "fixes")
    with LocalFolder(laptop.root) as local:
        remote = Remote(local.address, local.state)
        assert sync(local, remote).held == dict.fromkeys(numbered(10), "folder")
        assert (len(os.listdir(laptop.root / "fixes")), site.notes()) == (10, {})
        assert len(sync(local, remote, delete_many=True).trashed) == 10


@pytest.mark.parametrize("new", ["b/other.md", "a/Plan.md"])
def test_an_edit_follows_a_rename_both_ways(site, laptop, new):
    fill(site, laptop, {"a/plan.md": TEXT, "a/stays.md": "x"})
    (laptop.root / "a/plan.md").unlink()
    laptop.write(new, TEXT + "mine\n")
    site.write("a/plan.md", TEXT + "agent\n")
    assert unasked(laptop)["renamed"] == {"a/plan.md": new}
    assert in_step(site, laptop) == {new: TEXT + "agent\nmine\n", "a/stays.md": "x"}
    assert site.authors(new)[0] == ("person:alice", "proven")

    (site.root / new).rename(site.root / "a/plan.md")
    site.write("a/plan.md", "Top\n" + TEXT + "agent\nmine\n")
    laptop.write(new, TEXT + "agent\nmine\nmore\n")
    assert unasked(laptop)["trashed"] == []
    assert in_step(site, laptop) == {"a/plan.md": "Top\n" + TEXT + "agent\nmine\nmore\n", "a/stays.md": "x"}


@pytest.mark.parametrize("new", ["old/done", "Work"])
def test_edits_and_new_notes_follow_a_folder_both_ways(site, laptop, new):
    notes = {f"sub/{path}": text for path, text in numbered(11).items()} | {"plan.md": TEXT}
    fill(site, laptop, {f"work/{path}": text for path, text in notes.items()})
    os.renames(laptop.root / "work", laptop.root / new)
    notes |= {"plan.md": TEXT + "agent\n", "theirs.md": "new"}
    for path in ("plan.md", "theirs.md"):
        site.write(f"work/{path}", notes[path])
    assert unasked(laptop)["renamed"] == {"work": new}
    assert in_step(site, laptop) == {f"{new}/{path}": text for path, text in notes.items()}
    assert site.authors(f"{new}/plan.md") == [("person:alice", "proven")]

    (site.root / new).rename(site.root / "work")
    notes |= {"plan.md": TEXT + "agent\nmine\n", "mine.md": "also new"}
    for path in ("plan.md", "mine.md"):
        laptop.write(f"{new}/{path}", notes[path])
    assert laptop.run().exit_code == 0
    assert in_step(site, laptop) == {f"work/{path}": text for path, text in notes.items()}
    assert not (laptop.root / new).exists()


def test_a_new_note_does_not_follow_the_last_note_out_of_a_folder(site, laptop):
    fill(site, laptop, {"fixes/a.md": TEXT})
    (site.root / "archive").mkdir()
    (site.root / "fixes/a.md").rename(site.root / "archive/a.md")
    laptop.write("fixes/b.md", "live")
    laptop.sync()
    assert in_step(site, laptop) == {"archive/a.md": TEXT, "fixes/b.md": "live"}


def test_when_both_sides_rename_a_note_there_is_still_one(site, laptop):
    fill(site, laptop, {"a.md": TEXT})
    (site.root / "a.md").rename(site.root / "theirs.md")
    (laptop.root / "a.md").rename(laptop.root / "mine.md")
    laptop.sync()
    assert in_step(site, laptop) == {"mine.md": TEXT}


def test_a_refused_rename_sends_nothing(site, laptop):
    moves = {
        "1.md": "Claude.md",
        "2.md": "TAKEN.md",
        "3.md": "three.txt",
        "4.md": "code.md",
        "5.md": "_workspace/5.md",
        "6.md": "large.md",
    }
    notes = {
        path: f"{path} " * 3 + f"has the words of {path}\n"
        for path in (*moves, "taken.md", "f/a.md", "f/b.md")
    }
    fill(site, laptop, notes)
    for old, new in {**moves, "f": "g", "g/a.md": "g/AGENTS.md"}.items():
        (laptop.root / old).rename(laptop.root / new)
    laptop.write("code.md", notes["4.md"] + RUNS_CODE)
    laptop.write("large.md", notes["6.md"] + "x" * 2**22)
    assert set(laptop.sync()["skipped"]) == {
        "Claude.md",
        "TAKEN.md",
        "3.md",
        "code.md",
        "large.md",
        "_workspace/5.md",
        "g",
    }
    laptop.write("Claude.md", "nothing like it was")
    assert laptop.sync()["sent"] == []
    assert site.notes() == {path: text.encode() for path, text in notes.items()}


def test_the_keeper_checks_renames_for_itself(site):
    site.write("a/x.md", "x")
    site.write("b/x.md", "y")
    renames = [("a", "../out"), ("a", ".kb/a"), ("a", "b"), ("a", "B"), ("a", "a/in"), ("a/x.md", "x.sh")]
    renames += [("a/x.md", "b/x.md"), ("_workspace", "mine"), ("", "all"), ("..", "up"), ("a", "")]
    for old, new in renames:
        reply = ask(Rename({old: new}), person="alice")
        assert list(reply.refused) == [new]
    assert site.notes() == {"a/x.md": b"x", "b/x.md": b"y"}
    with pytest.raises(UsageError, match="malformed"):
        ask(FindForgotten("HEAD"), person="alice")


def test_twin_names_are_refused_by_sync_and_import(site, laptop, tmp_path):
    site.write("Notes/été.md", "x")
    twins = ["Notes/Été.md", "Notes/e\u0301te\u0301.md", "notes/other.md"]
    source = Laptop(tmp_path / "source")
    for path in (*twins, "NEW.md", "new.md"):
        laptop.write(path, "twin")
    skipped = laptop.sync()["skipped"]
    assert set(skipped) == {*twins, "new.md"}
    assert "Notes/été.md" in skipped["Notes/Été.md"]
    for path in twins:
        source.write(path, "twin")
        assert [item.path for item in site.vaults.import_folder("lab", source.root).left_out] == [path]
        shutil.rmtree(source.root)
    for path in ("Projects/a.md", "Projects/A.md"):
        source.write(path, "same")
    assert len(site.vaults.import_folder("lab", source.root, dry_run=True).left_out) == 1
    (imported,) = site.vaults.import_folder("lab", source.root).imported
    assert set(site.notes()) == {"Notes/été.md", "NEW.md", imported}
    assert not (site.root / "projects").exists()


def test_a_deletion_frees_its_name_for_a_note_sent_with_it(site):
    site.write("work/a.md", "x")
    blob = site.keeper.history.notes()["work/a.md"]
    changes = [Upload("Work/a.md", None, b"x"), Upload("work/a.md", blob, None)]
    assert ask(Submit(changes), person="alice").refused == {}
    assert site.notes() == {"Work/a.md": b"x"}


def test_an_older_state_file_loses_nothing(site, laptop):
    fill(site, laptop, {"a.md": TEXT, "b.md": "one\n"})
    state = json.loads(laptop.read(".kbsync/state.json"))
    laptop.write(
        ".kbsync/state.json", json.dumps({key: state[key] for key in ("version", "address", "base")})
    )
    (laptop.root / "a.md").rename(laptop.root / "c.md")
    laptop.write("b.md", "one\ntwo\n")
    assert unasked(laptop)["renamed"] == {"a.md": "c.md"}
    assert site.notes() == {"c.md": TEXT.encode(), "b.md": b"one\ntwo\n"}


def test_a_loaded_backup_overwrites_no_edit_without_a_copy(site, laptop, tmp_path):
    fill(site, laptop, {"sent.md": "one\n", "edited.md": "one\n", "agent.md": "one\n"})
    backup = site.vaults.backup("lab", tmp_path / "backup.tar")
    laptop.write("sent.md", "one\nmine\n")
    laptop.write("edited.md", "one\nmine too\n")
    laptop.sync()
    laptop.write("edited.md", "top\none\nmine too\n")
    site.vaults.restore_backup("lab", backup.file, replace=True)
    site.write("agent.md", "an ordinary change\n")
    saved = {path: laptop.read(copy) for path, copy in laptop.sync()["saved"].items()}
    assert saved == {"sent.md": "one\nmine\n", "edited.md": "top\none\nmine too\n"}
    assert in_step(site, laptop) == {
        "sent.md": "one\n",
        "edited.md": "top\none\n",
        "agent.md": "an ordinary change\n",
    }


def test_a_purged_secret_is_not_sent_back(site, laptop):
    notes = {
        f"{name}.md": f"{name} key: hunter22\n" for name in ("plain", "merged", "fought", "gone", "moved")
    }
    fill(site, laptop, notes)
    edits = {
        "merged.md": notes["merged.md"] + "mine\n",
        "fought.md": "my hunter22\n",
        "gone.md": "hunter22!\n",
    }
    for path, text in edits.items():
        laptop.write(path, text)
    (laptop.root / "moved.md").rename(laptop.root / "elsewhere.md")
    for path in ("gone.md", "moved.md"):
        site.vaults.purge("lab", path=path)
    site.vaults.purge("lab", text="hunter22")
    laptop.sync()
    assert in_step(site, laptop) == {
        "plain.md": "plain key: [purged]\n",
        "merged.md": "merged key: [purged]\nmine\n",
        "fought.md": "fought key: [purged]\n",
    }
    assert set(edits.values()) < {path.read_text() for path in laptop.root.glob(".trash/*/*.md")}


def test_a_pruned_edit_is_not_overwritten_without_a_copy(site, laptop):
    fill(site, laptop, {"a.md": "mine\n"})
    site.write("a.md", "an agent's\n")
    ask(Prune(int(time.time()) + 60))
    assert laptop.read(laptop.sync()["saved"]["a.md"]) == "mine\n"


def test_a_first_sync_brings_the_standard_folders(tmp_path, monkeypatch):
    with running_keeper(tmp_path, settings={"language": "fr"}) as site:
        laptop = connect(site, tmp_path, monkeypatch)
        laptop.sync()
        folders = {path.name for path in laptop.root.glob("[!._]*")}
        assert folders == {path.name for path in site.root.glob("[!._]*")} > {"projets", "a-faire"}
        (laptop.root / "projets").rmdir()
        laptop.sync()
        assert not (laptop.root / "projets").exists()


def test_without_git_the_error_is_kbfleets_own(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(KbfleetError, match=r"git is not installed.*Install git"):
        Remote(Address("lab", "pve.test"), tmp_path)


@pytest.mark.parametrize(
    ("said", "host_key", "hint"),
    [
        ("Host key verification failed.", None, "Run `ssh -p 2222 pve.test`"),
        ("Host key verification failed.", "ssh-ed25519 AAAA", "not the one from the fleet file"),
        ("Connection refused", None, "--host and --port"),
        ("Permission denied (publickey).", None, "`people`"),
    ],
)
def test_a_failed_login_gets_the_hint_that_fits(tmp_path, monkeypatch, said, host_key, hint):
    install_ssh(tmp_path, monkeypatch, f"echo '{said}' >&2; exit 255")
    with pytest.raises(SshError) as raised:
        Remote(Address("lab", "pve.test", 2222, None, host_key), tmp_path).call(GetHeads())
    assert hint in raised.value.hint
    assert ("people" in raised.value.hint) == ("denied" in said)
