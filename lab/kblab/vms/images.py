"""Builds and caches the kernel, the two disk images and the package repository."""

import fcntl
import hashlib
import os
import shlex
import shutil
import signal
import struct
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kblab.errors import LabError
from kblab.vms.commands import last_lines, run

RECIPES = Path(__file__).with_name("recipes")
SUITE = "trixie"
DEFAULT_MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
BASE_PACKAGES = (
    "ca-certificates,curl,dbus,e2fsprogs,iproute2,iputils-ping,kmod,libpam-systemd,netbase,"
    "openssh-server,procps,python3,python3-apt,systemd-sysv,tzdata,udev"
)
POOL_PACKAGES = (
    *("cloud-init", "netplan.io", "systemd-resolved", "sudo", "lvm2", "nftables"),  # for the images
    *("qemu-guest-agent", "nfs-common", "nfs-kernel-server", "git", "acl", "restic", "rsync"),
)
DISK_SIZES = {"guest": "3G", "node": "32G"}
HOST_APT_SETTINGS = ("Acquire::http::Proxy", "Acquire::https::Proxy", "Acquire::Check-")

# Mounts and processes end with the step that made them, however it ends.
CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child", "--mount-proc")
MAKE_DISK = """
    base=$1 tree=$2 recipe=$3 size=$4
    cp -a "$base/root" "$tree"
    mount --bind "$base/pool" "$tree/pool"
    mount -t proc proc "$tree/proc"
    env -i PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 chroot "$tree" sh -c "$recipe"
    umount "$tree/pool" "$tree/proc"
    rmdir "$tree/pool"
    mke2fs -q -t ext4 -E assume_storage_prezeroed=1 -d "$tree" "$tree.raw" "$size" ||
        mke2fs -q -F -t ext4 -d "$tree" "$tree.raw" "$size"
    qemu-img convert -f raw -O qcow2 "$tree.raw" "$tree.qcow2"
    rm -r "$tree" "$tree.raw"
"""


@dataclass(frozen=True)
class Images:
    base: Path
    disks: Path

    @property
    def kernel(self) -> Path:
        return self.base / "vmlinux"

    @property
    def repository(self) -> Path:
        return self.base / "pool"

    @property
    def guest(self) -> Path:
        return self.disks / "guest.qcow2"

    @property
    def node(self) -> Path:
        return self.disks / "node.qcow2"

    @property
    def guest_sha256(self) -> str:
        return (self.disks / "guest.sha256").read_text()


def locate(cache: Path) -> Images:
    """Where today's recipes put their results. A changed recipe gives a new folder."""
    base = _digest(SUITE, BASE_PACKAGES, *POOL_PACKAGES, _recipe("base"))
    disks = _digest(base, MAKE_DISK, str(DISK_SIZES), *map(_recipe, ("common", *DISK_SIZES)))
    return Images(cache / f"base-{base}", cache / f"disks-{disks}")


def ensure(cache: Path, say: Callable[[str], None]) -> Images:
    images = locate(cache)
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not images.base.exists():
            say(f"Building a Debian 13 base system in {cache} (once)")
            with _building(images.base) as folder:
                _build_base(folder)
        if not images.disks.exists():
            say("Building the node and guest images (once)")
            with _building(images.disks) as folder:
                _build_disks(images.base, folder)
    return images


def _recipe(name: str) -> str:
    return (RECIPES / f"{name}.sh").read_text()


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@contextmanager
def _building(result: Path) -> Iterator[Path]:
    """A folder that takes its final name only once it is complete."""
    folder = result.with_name("unfinished")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
        folder.rename(result)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _run_steps(logs: Path, steps: dict[str, Sequence[str | Path]]) -> None:
    """Run the steps side by side, each with its own log."""
    with ExitStack() as stack:
        running = {}
        for name, argv in steps.items():
            log = stack.enter_context((logs / f"{name}.log").open("w"))
            running[name] = subprocess.Popen(
                [*CONTAINED, *argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                umask=0o022,
                start_new_session=True,
            )
            stack.callback(_end, running[name])
        for name, process in running.items():
            if process.wait() != 0:
                log_file = logs / f"{name}.log"
                raise LabError(
                    f"Building the lab's {name} image failed:\n{last_lines(log_file)}",
                    f"The whole log is {log_file}. KBLAB_MIRROR names another Debian mirror.",
                )


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _build_base(folder: Path) -> None:
    root = folder / "root"
    apt_settings = [
        line for line in run("apt-config", "dump").splitlines() if line.startswith(HOST_APT_SETTINGS)
    ]
    customize = shlex.join(["sh", "-c", _recipe("base"), "base", *POOL_PACKAGES])
    mmdebstrap: list[str | Path] = [
        *("mmdebstrap", "--mode=root", "--variant=apt", "--format=directory", "--architectures=amd64"),
        f"--keyring={KEYRING}",
        f"--include={BASE_PACKAGES}",
        *(f"--aptopt={setting}" for setting in ['Acquire::Languages "none"', *apt_settings]),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        "--dpkgopt=force-unsafe-io",
        f'--customize-hook=env -u APT_CONFIG chroot "$1" {customize}',
        *(SUITE, root, f"deb {os.environ.get('KBLAB_MIRROR', DEFAULT_MIRROR)} {SUITE} main"),
    ]
    _run_steps(folder.parent, {"base": mmdebstrap})
    # Machines that may lose power need dpkg's usual care.
    dpkg_settings = root / "etc/dpkg/dpkg.cfg.d/99mmdebstrap"
    dpkg_settings.write_text(dpkg_settings.read_text().replace("force-unsafe-io\n", ""))
    _unpack_kernel((root / "vmlinuz").rename(folder / "vmlinuz"), folder / "vmlinux")
    _index_repository((root / "pool").rename(folder / "pool"))
    (root / "pool").mkdir()


def _unpack_kernel(packed: Path, target: Path) -> None:
    """Take the ELF kernel out of a bzImage, which spares every boot the decompression."""
    image = packed.read_bytes()
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    packed.write_bytes(image[start : start + length - 4])  # the last four bytes are the unpacked size
    run("zstd", "--decompress", "--quiet", "--rm", packed, "-o", target)


def _index_repository(pool: Path) -> None:
    stanzas = []
    for downloaded in sorted(pool.glob("*.deb")):
        package = downloaded.rename(pool / downloaded.name.replace("%3a", "-"))
        stanzas.append(
            run("dpkg-deb", "--field", package)
            + f"Filename: ./{package.name}\nSize: {package.stat().st_size}\nSHA256: {_sha256(package)}\n"
        )
    index = pool / "Packages"
    index.write_text("\n".join(stanzas))
    date = run("date", "--utc", "--rfc-email", "--date=yesterday").strip()
    (pool / "Release").write_text(
        f"Date: {date}\nSHA256:\n {_sha256(index)} {index.stat().st_size} Packages\n"
    )


def _build_disks(base: Path, folder: Path) -> None:
    _run_steps(
        folder.parent,
        {
            name: ("sh", "-ec", MAKE_DISK, name, base, folder / name, _recipe("common") + _recipe(name), size)
            for name, size in DISK_SIZES.items()
        },
    )
    (folder / "guest.sha256").write_text(_sha256(folder / "guest.qcow2"))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
