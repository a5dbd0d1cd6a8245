"""A node's Proxmox storages as temporary folders, with real keepers that are backed up to them."""

import io
import json
import shutil
import sys
from argparse import Namespace
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from kbfleet.domain.paths import description_path
from kbfleet.domain.state import Archive, State
from kbfleet.domain.state_layout import files_of
from kbfleet.machines.ssh import Result
from kbfleet.vaults import Vaults
from kbnode.keeper import cli
from kbnode.keeper.root import backup_sets, scheduled, storages
from tests.support.keeper import SocketShell, running_keeper


class BackupNode(SocketShell):
    """Also the root shell of that node. It starts with the storages of a fresh Proxmox."""

    def __init__(self, folder):
        self.folder = folder
        self.storages = {}
        self.files = {}  # what the provisioner has written on the node
        self.volumes = set()  # of the fleet's vaults and archives
        self.vaults = Vaults(lambda _workspace: self, lambda: "test")
        self.add_storage("local")
        self.storages["local-lvm"] = {"content": "images,rootdir", "enabled": 1, "active": 1, "shared": 0}

    def add_storage(self, name, **status):
        path = self.folder / "storages" / name
        path.mkdir(parents=True, exist_ok=True)
        usual = {"content": "iso,backup", "enabled": 1, "active": 1, "shared": 0, "avail": 2**40}
        self.storages[name] = usual | {"path": str(path)} | status
        return path

    def pvesh(self, path):
        hidden = {"/storage": ("enabled", "active", "avail"), "/nodes/localhost/storage": ("path",)}[path]
        return [
            {"storage": name} | {key: value for key, value in entry.items() if key not in hidden}
            for name, entry in self.storages.items()
        ]

    @contextmanager
    def keeper(self, name="lab", volume="kb-lab-70000", **changes):
        """`changes` are to the workspace's description. A volume keeps its notes for the next keeper."""
        changes = {"storage_backup": {"storage": None}, "volume": volume} | changes
        self.volumes.add(volume)
        with running_keeper(self.folder / "system" / volume, name=name, **changes) as site:
            self.files[description_path(name)] = site.keeper.workspace.to_json()
            site.vaults = self.vaults
            site.back_up = lambda: scheduled.back_up(site.keeper.workspace)  # what the timer runs
            yield site

    def reinstall(self):
        """Lose all but the storages."""
        shutil.rmtree(self.folder / "system")
        self.files.clear()
        self.volumes.clear()

    def stored(self, storage=""):
        return sorted(path for path in (self.folder / "storages" / storage).rglob("*") if path.is_file())

    def run(self, argv, *, input=b"", timeout=120, check=True):
        if argv[1:3] == ["keeper", "call"]:
            return super().run(argv, input=input)
        if argv[0] == "python3":
            vaults = [
                Archive(workspace="lost", node="pve", backing="loop", volume=one, archived="")
                for one in self.volumes
            ]
            state = {"commit": "1", "files": files_of(State(archives=vaults))}
            return Result(0, json.dumps(state).encode(), "")
        if argv[1:3] != ["keeper", "backups"]:
            return Result(0, self.files.get(argv[-1], "").encode(), "")
        printed, errors = io.StringIO(), io.StringIO()
        stdin = mock.patch.object(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(input)))
        with stdin, redirect_stdout(printed), redirect_stderr(errors):
            status = cli.run(Namespace(command="backups", workspace=argv[3], operation=argv[4]))
        return Result(status, printed.getvalue().encode(), errors.getvalue())

    def stream(self, argv, source=None, sink=None, person=None):
        if argv[0] != "cat":
            return super().stream(argv, source, sink, person)
        sink.write(Path(argv[-1]).read_bytes())
        return Result(0, b"", "")

    def erase(self, workspace, volume, *, name_lives_on=False):
        self.volumes.discard(volume)
        request = {"fleet": "test", "volume": volume, "others": None if name_lives_on else list(self.volumes)}
        return self.run(["kb", "keeper", "backups", workspace, "erase"], input=json.dumps(request).encode())


@contextmanager
def backup_node(folder):
    node = BackupNode(folder)
    roomy = SimpleNamespace(total=2**40, free=2**39)
    node.room = {}  # by path, for those that are to be short of it
    with (
        mock.patch.object(storages, "_pvesh", node.pvesh),
        mock.patch.object(storages, "is_on_system_disk", lambda path: (path / "not-mounted").is_dir()),
        mock.patch.object(backup_sets, "RECORDS", folder / "system" / "backups"),
        mock.patch.object(shutil, "disk_usage", lambda path: node.room.get(path, roomy)),
    ):
        yield node
