"""Nodes that are folders, on which the real `kb rbd` runs with stand-ins for Ceph, the kernel and systemd.

No command reaches this computer unless it is listed here. A mount is a link to the image's folder, and a
device is a sparse file, which the real e2fsprogs format, check and grow.
"""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from kbnode.cli import main
from kbnode.keeper.root import backup_sets

REAL_RUN = subprocess.run
ON_DEVICES = ("mkfs.ext4", "e2fsck", "dumpe2fs", "resize2fs")
ON_FOLDERS = ("cp", "flock", "sync")
ONLY_LOGGED = ("chattr", "chown", "exportfs", "kb", "systemctl")


class Failure(Exception):
    """The command exits with 1."""


class Killed(BaseException):
    pass


@dataclass
class Image:
    folder: Path
    holder: str = ""


class Cluster:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.numbers = folder, monkeypatch, count(1)
        self.images, self.blocklist, self.watchers, self.calls = {}, set(), set(), []
        self.before_command = lambda argv: None
        self.nodes = [Node(self, name, f"192.0.2.{host}") for name, host in (("a", 1), ("b", 2))]

    def place(self, node, workspace="w", backing="rbd:ceph"):
        record = json.dumps({"node": node.name, "backing": backing, "volume": "kb-w-1"})
        for one in self.nodes:
            shutil.rmtree(one.root / "etc/pve/priv/kbfleet", ignore_errors=True)
            one.put({f"etc/pve/priv/kbfleet/studio/workspaces/{workspace}.json": record})

    def ran(self, *starts):
        """The calls that start with one of these, since the last look."""
        calls, self.calls = self.calls, []
        return [call for call in calls if call.startswith(starts)]


class Node:
    def __init__(self, cluster, name, address):
        self.cluster, self.name, self.address, self.root = cluster, name, address, cluster.folder / name
        self.mounts, self.devices, self.busy = {}, {}, set()
        self.put({"etc/pve/storage.cfg": "rbd: ceph\n\tpool vaults\n", "etc/pve/priv/ceph/ceph.keyring": ""})
        self.put({"etc/pve/corosync.conf": "", "run/.keep": ""})
        self.set_members({"cluster": {"quorate": 1}})

    def set_members(self, members):
        self.put({"etc/pve/.members": json.dumps({"nodename": self.name, **members})})

    def put(self, files):
        for path, text in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)

    def read(self, path):
        return (self.root / path).read_text() if (self.root / path).exists() else None

    def kb(self, *arguments):
        """Run `kb rbd`, and return its exit status."""
        self.cluster.monkeypatch.setenv("KBFLEET_ROOT", str(self.root))
        self.cluster.monkeypatch.setattr(backup_sets, "RECORDS", self.root / "var/lib/kbfleet/backups")
        with self.cluster.monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", self._run)
            umask = os.umask(0o022)
            try:
                return main(["rbd", *map(str, arguments)])
            finally:
                os.umask(umask)

    def cut_off(self):
        self.cluster.watchers = {
            one for one in self.cluster.watchers if not one.startswith(f"{self.address}:")
        }

    def lose_power(self):
        """It boots again, as far as systemd's deletion of files."""
        self.cut_off()
        self.busy.clear()
        for place in list(self.mounts):
            self._umount(place)
        self.devices.clear()
        shutil.rmtree(self.root / "sys", ignore_errors=True)
        for rules in self.root.glob("etc/tmpfiles.d/*.conf"):
            for line in rules.read_text().splitlines():
                Path(line.removeprefix("r! ")).unlink(missing_ok=True)

    def _run(self, argv, **options):
        name, *arguments = Path(argv[0]).name, *argv[1:]
        self.cluster.before_command([name, *arguments])
        if "--conf" in arguments:
            at = arguments.index("--conf")
            del arguments[at : at + 6]
        self.cluster.calls.append(" ".join([name, *arguments]).replace(str(self.root), ""))
        if name in ON_DEVICES:
            files = {device: self._image_at(device).folder / "disk" for device in self.devices}
            program = shutil.which(name, path="/usr/sbin:/sbin")
            return REAL_RUN([program, *(files.get(word, word) for word in arguments)], **options)
        if name in ON_FOLDERS:
            return REAL_RUN(["true"] if name == "sync" else argv, **options)
        try:
            printed = "" if name in ONLY_LOGGED else getattr(self, f"_{name}")(*arguments)
        except Failure as failure:
            return subprocess.CompletedProcess(argv, 1, "", str(failure))
        return subprocess.CompletedProcess(
            argv, 0, printed if isinstance(printed, str) else json.dumps(printed), ""
        )

    def _image_at(self, device):
        return self.cluster.images[self.devices[device][0]]

    def _ip(self, *_):
        return [{"addr_info": [{"local": self.address}]}]

    def _findmnt(self, *arguments):
        return self.mounts.get(arguments[-1], "")

    def _mount(self, *arguments):
        *_, source, place = arguments
        is_bind = arguments[0] == "--bind"
        target = Path(source).resolve() if is_bind else self._image_at(source).folder / "files"
        self.mounts[place] = self.mounts[str(Path(source).parent)] if is_bind else source
        os.rmdir(place)
        os.symlink(target, place)

    def _umount(self, place):
        if place in self.busy:
            raise Failure("target is busy.")
        del self.mounts[place]
        if os.path.islink(place):
            os.unlink(place)
            os.mkdir(place)

    def _ceph(self, *words):
        match [word for word in words if word != "range"]:
            case ["osd", "blocklist", "add", address, seconds]:
                assert int(seconds) > 4 * 365 * 86400
                self.cluster.blocklist.add(address)
            case ["osd", "blocklist", "rm", address]:
                self.cluster.blocklist.discard(address)
            case ["osd", "blocklist", "ls"]:
                return "".join(f"{address} 2999-01-01T00:00:00\n" for address in self.cluster.blocklist)
            case ["osd", "pool", "ls", *_]:
                return [{"pool_name": "vaults", "size": 3, "min_size": 2, "flags_names": "hashpspool"}]
            case ["df", *_]:
                return {"pools": []}
            case _:
                raise AssertionError(words)
        return ""

    def _rbd(self, *words):
        images = self.cluster.images
        match [word.removeprefix("vaults/") for word in words]:
            case ["ls", *_]:
                return list(images)
            case ["create", name, *_]:
                assert name not in images
                images[name] = Image(self.cluster.folder / f"image-{next(self.cluster.numbers)}")
                (images[name].folder / "files").mkdir(parents=True)
                with (images[name].folder / "disk").open("wb") as disk:
                    disk.truncate(1 << 30)
            case ["rename", name, new]:
                assert new not in images and not images[name].holder
                images[new] = images.pop(name)
            case ["rm", _, name]:
                assert not images.pop(name).holder
            case ["lock", "ls", name, *_]:
                holder = images[name].holder
                return [{"id": "auto 1", "locker": "client.1", "address": holder}] if holder else []
            case ["lock", "rm", name, *_]:
                assert images[name].holder in self.cluster.blocklist
                images[name].holder = ""
            case ["status", *_]:
                return {"watchers": [{"address": address} for address in self.cluster.watchers]}
            case ["device", "map", name, "--exclusive", "--options", options] if "noshare" in options:
                return self._map(name)
            case ["device", "unmap", device]:
                self._unmap(device)
            case _:
                raise AssertionError(words)
        return ""

    def _map(self, name):
        assert not self.cluster.images[name].holder, "the kernel would blocklist the holder for one hour only"
        number = next(self.cluster.numbers)
        self.cluster.images[name].holder = client = f"{self.address}:0/{number}"
        self.cluster.watchers.add(client)
        self.devices[f"/dev/rbd{number}"] = name, client
        folder = f"sys/bus/rbd/devices/{number}"
        self.put({f"{folder}/name": f"{name}\n", f"{folder}/client_addr": f"{client}\n"})
        return f"/dev/rbd{number}\n"

    def _unmap(self, device):
        assert device not in self.mounts.values()
        image, (_, client) = self._image_at(device), self.devices.pop(device)
        image.holder = "" if image.holder == client else image.holder
        shutil.rmtree(self.root / "sys/bus/rbd/devices" / device.removeprefix("/dev/rbd"))
