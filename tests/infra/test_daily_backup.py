"""The real backup unit, with the default settings and the node's own storages."""

import json

import pytest

from kbfleet.domain.exports import keeper_description
from kbfleet.vaults import Vaults
from tests.support.keeper_lab import bash, scratch_workspace

pytestmark = pytest.mark.disruptive


def test_the_default_backup_is_private_and_is_restored_and_erased(fleet, tmp_path):
    real, record = next(iter(fleet.state().workspaces.items()))
    host, schedule = fleet.host_of(real), keeper_description(fleet.config, real, record, ()).storage_backup
    vaults, volume = Vaults(lambda _workspace: host, lambda: "scratch"), "kb-scratch-1"
    (tmp_path / "leçon.md").write_text("été\n")
    with scratch_workspace(host, storage_backup=vars(schedule), volume=volume) as name:
        try:
            # The set-up has started a first backup, of the empty vault. `start` waits for it.
            run = 'systemctl is-active --quiet "kb-backup@$1.timer"; systemctl start "kb-backup@$1.service"'
            bash(host, run, name)
            vaults.import_folder(name, tmp_path)
            bash(host, run, name)
            (backup,) = vaults.backups(name)
            modes = bash(host, 'stat -c "%U %a" "$1" "${1%/*}"', backup.path)
            assert (backup.storage, modes) == ("local", "root 600\nroot 700\n")
            bash(host, 'rm "/data/vaults/$1/leçon.md"', name)
            vaults.restore_stored_backup(name, replace=True)
            assert bash(host, 'cat "/data/vaults/$1/leçon.md"', name) == "été\n"
        finally:
            request = json.dumps({"fleet": "scratch", "volume": volume, "others": []})
            bash(host, 'kb keeper backups "$1" erase', name, input=request.encode())
    bash(host, 'gone "${1%/*/*}"', backup.path)
