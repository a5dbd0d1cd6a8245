"""No secret travels between the node and people, but in a note that the history has accepted."""

import pytest

from kbfleet.vaults.sync import Remote
from kbvault.markdown.credentials import REMOVED
from kbwire.keeper.messages import Submit, Upload
from tests.node.keeper.test_secrets import unknown_shapes
from tests.node.keeper.test_sync_safety import connect
from tests.support.keeper import ask
from tests.support.keys import token


def test_a_released_secret_reaches_neither_the_history_nor_a_backup(site, tmp_path):
    site.write("a.md", f"use {token()}\n")
    site.vaults.release("lab", site.quarantined()["a.md"].id, replace=True)
    site.vaults.backup("lab", tmp_path / "lab.tar")
    assert site.notes() == {"a.md": f"use {token()}\n".encode()}
    assert site.keeper.tracked.last_version("a.md") == f"use {REMOVED}\n".encode()
    assert token().encode() not in (tmp_path / "lab.tar").read_bytes()


def test_a_sync_sends_no_new_secret_and_carries_an_old_one_both_ways(site, tmp_path, monkeypatch):
    with unknown_shapes():
        site.write("old.md", f"{token(1)}\n")
    laptop, sent = connect(site, tmp_path, monkeypatch), []
    call = Remote.call
    monkeypatch.setattr(Remote, "call", lambda self, request: sent.append(request) or call(self, request))
    laptop.sync()
    laptop.write("old.md", laptop.read("old.md") + "more\n")
    laptop.write("new.md", token(2))
    assert laptop.sync()["skipped"] == {"new.md": "holds a GitHub token"}
    assert (site.notes(), laptop.read("new.md")) == ({"old.md": f"{token(1)}\nmore\n".encode()}, token(2))
    assert [change.path for one in sent if isinstance(one, Submit) for change in one.changes] == ["old.md"]


@pytest.mark.parametrize("path", ["ops/old.md", "é" * 110 + ".md", f"{token(3)}.md"], ids=range(3))
def test_a_conflict_copy_may_hold_the_secrets_of_its_note_and_no_other(site, tmp_path, monkeypatch, path):
    with unknown_shapes():
        site.write(path, f"{token(1)}\nfirst\n")
    laptop = connect(site, tmp_path, monkeypatch)
    laptop.sync()
    site.write(path, f"{token(1)}\ntheirs\n")
    laptop.write(path, f"{token(1)}\nmine {token(2)}\n")
    result = laptop.sync()
    copy = result["conflicts"][path]
    assert result["skipped"] == {copy: "holds a GitHub token"}
    assert list(ask(Submit([Upload(copy, None, token(2).encode())]), person="alice").refused) == [copy]
    laptop.write(copy, f"{token(1)}\nmine\n")
    assert laptop.sync()["sent"] == [copy]

    site.write(path, f"{token(1)}\ntheirs again\n")
    laptop.write(path, f"{token(1)}\nmine again\n")
    result = laptop.sync()
    assert (result["skipped"], site.quarantined()) == ({}, {})
    assert site.notes()[result["conflicts"][path]] == f"{token(1)}\nmine again\n".encode()
