"""With no room for the trash, a note is deleted only if the history holds it."""

import errno
from contextlib import closing

from kbvault.store.files import VaultDir
from tests.support.keeper import running_keeper, wait_until
from tests.support.vault import ScratchVault


def test_only_the_version_that_the_keeper_has_recorded_is_deleted(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "full")

    with running_keeper(tmp_path / "node") as site:
        (tmp_path / "vault").symlink_to(site.root)
        vault = ScratchVault(tmp_path)
        site.write("kept.md", "recorded\n")
        site.write("newer.md", "recorded\n")
        wait_until(lambda: len(vault.library.bylines.keys_of("alpha") or ()) == 2)
        with closing(vault.library), site.keeper.guard.lock, monkeypatch.context() as patch:
            vault.put_and_read({"newer.md": "not yet\n"}).call("read_note", path="kept")
            patch.setattr(VaultDir, "rename", no_room)
            deleted, refused = (vault.call("delete_note", path=path) for path in ("kept", "newer"))
        assert (deleted.data["trash"], (site.root / "kept.md").exists()) == (None, False)
        assert (refused.is_error, vault.text_of("newer.md")) == (True, "not yet\n")
