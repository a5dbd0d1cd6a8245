"""Downloaded volumes and the guests' disks."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from kblab.backend import BackendError
from kblab.vms.commands import run

BOOT_SIGNATURE = b"\x55\xaa"


class Disks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "volumes").mkdir(parents=True)

    def volume(self, name: str) -> Path:
        return self._folder / "volumes" / quote(name, safe="")

    def disk(self, vmid: int) -> Path:
        return self._folder / str(vmid) / "disk.qcow2"

    def import_volume(self, vmid: int, volume: str) -> int:
        disk = self._new_disk(vmid)
        run("qemu-img", "convert", "-f", "qcow2", "-O", "qcow2", self.volume(volume), disk)
        return int(json.loads(run("qemu-img", "info", "--output=json", disk))["virtual-size"])

    def clone(self, source: int, vmid: int, *, linked: bool) -> None:
        original, disk = self.disk(source), self._new_disk(vmid)
        if not original.exists():
            raise BackendError(f"VM {source} has no disk")
        if linked and not original.with_name("base.qcow2").exists():
            # A hard link, so that the clone outlives its template, as on LVM-thin.
            disk.with_name("base.qcow2").hardlink_to(original)
            run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", "base.qcow2", disk)
        else:
            run("qemu-img", "convert", "--force-share", "-f", "qcow2", "-O", "qcow2", original, disk)

    def has_boot_sector(self, vmid: int) -> bool:
        disk = self.disk(vmid)
        sector = disk.with_name("first-sector")
        run(
            "qemu-img",
            "dd",
            "--force-share",
            "-f",
            "qcow2",
            "bs=512",
            "count=1",
            f"if={disk}",
            f"of={sector}",
        )
        return sector.read_bytes()[510:512] == BOOT_SIGNATURE

    def resize(self, vmid: int, size: int) -> None:
        run("qemu-img", "resize", "-f", "qcow2", self.disk(vmid), str(size))

    def delete(self, vmid: int) -> None:
        shutil.rmtree(self.disk(vmid).parent, ignore_errors=True)

    def cloud_init_disc(self, vmid: int, files: Mapping[str, str]) -> Path:
        seed = self.disk(vmid).with_name("cidata")
        shutil.rmtree(seed, ignore_errors=True)
        seed.mkdir()
        for name, text in files.items():
            (seed / name).write_text(text, encoding="utf-8")
        disc = seed.with_suffix(".iso")
        run("genisoimage", "-quiet", "-iso-level", "3", "-R", "-V", "cidata", "-o", disc, seed)
        return disc

    def _new_disk(self, vmid: int) -> Path:
        self.delete(vmid)
        self.disk(vmid).parent.mkdir()
        return self.disk(vmid)
