"""Builds and caches the kernel, the disk images and the package repository."""

import fcntl
import hashlib
import os
import shlex
import shutil
import signal
import struct
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kblab.errors import LabError
from kblab.vms import addresses
from kblab.vms.commands import last_lines, run

RECIPES = Path(__file__).with_name("recipes")
GUEST_SUITE = "trixie"
NODE_SUITES = {"8.4": "bookworm", "9": "trixie"}
DEFAULT_MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
BASE_PACKAGES = (
    "ca-certificates,curl,dbus,e2fsprogs,iproute2,iputils-ping,kmod,libpam-systemd,netbase,"
    "openssh-server,procps,python3,python3-apt,systemd-sysv,tzdata,udev"
)
POOL_PACKAGES = (
    *("cloud-init", "netplan.io", "systemd-resolved", "sudo", "lvm2", "nftables"),  # for the images
    *("python3-fusepy", "conntrack"),
    *("qemu-guest-agent", "nfs-common", "nfs-kernel-server", "git", "acl", "restic", "rsync", "squid", "jq"),
)
# Only a cluster's nodes have these. It has base systems of its own, so that other labs do not fetch them.
CLUSTER_PACKAGES = ("ceph-common",)
# What Debian's genericcloud image adds to the base packages, less its manuals and interactive tools.
STOCK_PACKAGES = (
    "apparmor,apt-utils,cloud-guest-utils,cloud-init,cloud-initramfs-growroot,dosfstools,grub-cloud-amd64,"
    "init,iptables,libnss-myhostname,libnss-resolve,linux-image-cloud-amd64,linux-sysctl-defaults,netplan.io,"
    "polkitd,sudo,systemd-resolved,systemd-timesyncd,unattended-upgrades,uuid-runtime,zstd"
)
DISK_SIZES = {"guest": "3G", "node": "32G"}
HOST_APT_SETTINGS = ("Acquire::http::Proxy", "Acquire::https::Proxy", "Acquire::Check-")

# Mounts and processes end with the step that made them, however it ends.
CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child", "--mount-proc")
MAKE_DISK = """
    base=$1 modules=$2 tree=$3 recipe=$4 size=$5
    cp -a "$base/root" "$tree"
    cp -a "$modules" "$tree/usr/lib/"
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
MAKE_STOCK_DISK = """
    tree=$1 recipe=$2 size=$3
    mount -t devtmpfs dev "$tree/dev"
    mount -t proc proc "$tree/proc"
    mount -t sysfs -o ro sys "$tree/sys"
    env -i PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 chroot "$tree" sh -c "$recipe" stock "$size"
    qemu-img convert -f raw -O qcow2 "$tree/tmp/disk.raw" "$tree.qcow2"
"""


@dataclass(frozen=True)
class Images:
    """Folders of the cache. Every trimmed image boots the kernel of the guests' base system."""

    guest_base: Path
    node_base: Path
    guest_folder: Path
    node_folders: Mapping[addresses.NodeIdentity, Path]

    @property
    def kernel(self) -> Path:
        return self.guest_base / "vmlinux"

    @property
    def bases(self) -> dict[str, Path]:
        """Each base system by its Debian suite. Its `pool` is that suite's package repository."""
        return {base.name.partition("-")[0]: base for base in (self.guest_base, self.node_base)}

    @property
    def guest(self) -> Path:
        return self.guest_folder / "disk.qcow2"

    @property
    def is_stock(self) -> bool:
        """Whether the guest image is the untrimmed one, which has its own boot loader and kernel."""
        return self.guest_folder.name.startswith("stock-")

    @property
    def guest_url(self) -> str:
        return addresses.STOCK_IMAGE_URL if self.is_stock else addresses.IMAGE_URL

    @property
    def nodes(self) -> dict[addresses.NodeIdentity, Path]:
        return {node: folder / "disk.qcow2" for node, folder in self.node_folders.items()}

    @property
    def is_cluster(self) -> bool:
        return len(self.node_folders) > 1

    @property
    def guest_sha256(self) -> str:
        return (self.guest_folder / "disk.sha256").read_text()


def locate(cache: Path, release: str, *, stock: bool = False, cluster: bool = False) -> Images:
    """Where today's recipes put their results. A changed recipe gives a new folder."""
    base = _digest(BASE_PACKAGES, *_pool_packages(cluster), _recipe("base"), _recipe("kernel"))

    def disk(name: str, suite: str, size: str, recipe: str) -> Path:
        return cache / f"{name}-{_digest(base, suite, MAKE_DISK, size, recipe)}"

    stock_recipe = (STOCK_PACKAGES, MAKE_STOCK_DISK, DISK_SIZES["guest"], _recipe("common", "stock"))
    trimmed = disk("guest", GUEST_SUITE, DISK_SIZES["guest"], _recipe("common", "guest"))
    suite = NODE_SUITES[release]
    return Images(
        guest_base=cache / f"{GUEST_SUITE}-{base}",
        node_base=cache / f"{suite}-{base}",
        guest_folder=cache / f"stock-{_digest(base, *stock_recipe)}" if stock else trimmed,
        node_folders={
            node: disk(node.label, suite, DISK_SIZES["node"], _node_recipe(node, cluster))
            for node in (addresses.NODES if cluster else addresses.NODES[:1])
        },
    )


def ensure(
    cache: Path, release: str, say: Callable[[str], None], *, stock: bool = False, cluster: bool = False
) -> Images:
    images = locate(cache, release, stock=stock, cluster=cluster)
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for suite, base in images.bases.items():
            if not base.exists():
                say(f"Building a Debian {suite} base system in {cache} (once)")
                with _building(base) as folder:
                    _build_base(folder, suite, _pool_packages(cluster))
        if stock and not images.guest_folder.exists():
            say("Building the stock guest image (once)")
            with _building(images.guest_folder) as folder:
                _build_stock_disk(folder)
        _build_missing_disks(images, say)
    return images


def _recipe(*names: str) -> str:
    return "".join((RECIPES / f"{name}.sh").read_text() for name in names)


def _pool_packages(cluster: bool) -> tuple[str, ...]:
    return POOL_PACKAGES + (CLUSTER_PACKAGES if cluster else ())


def _node_recipe(node: addresses.NodeIdentity, cluster: bool) -> str:
    values = {
        "NODE_NAME": node.name,
        "NODE_ADDRESS": node.address,
        "CARD_PREFIX": node.card_prefix,
        "CLUSTER_PACKAGES": " ".join(CLUSTER_PACKAGES) if cluster else "",
        "PMXCFS": (RECIPES / "pmxcfs.py").read_text(),
    }
    settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    return settings + _recipe("common", "node")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@contextmanager
def _building(result: Path) -> Iterator[Path]:
    """A folder that takes its final name only once it is complete."""
    folder = result.with_name(f"{result.name.partition('-')[0]}.unfinished")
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


def _bootstrap(suite: str, root: Path, packages: str, *options: str) -> list[str | Path]:
    """The command that installs a Debian system into a folder."""
    apt_settings = [
        line for line in run("apt-config", "dump").splitlines() if line.startswith(HOST_APT_SETTINGS)
    ]
    return [
        *("mmdebstrap", "--mode=root", "--format=directory", "--architectures=amd64"),
        f"--keyring={KEYRING}",
        f"--include={packages}",
        *(f"--aptopt={setting}" for setting in ['Acquire::Languages "none"', *apt_settings]),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        "--dpkgopt=force-unsafe-io",
        *options,
        *(suite, root, f"deb {os.environ.get('KBLAB_MIRROR', DEFAULT_MIRROR)} {suite} main"),
    ]


def _build_base(folder: Path, suite: str, pool_packages: Sequence[str]) -> None:
    root = folder / "root"
    has_kernel = suite == GUEST_SUITE
    recipe = _recipe("kernel", "base") if has_kernel else _recipe("base")
    customize = shlex.join(["sh", "-c", recipe, "base", *pool_packages])
    hook = f'--customize-hook=env -u APT_CONFIG chroot "$1" {customize}'
    _run_steps(folder.parent, {suite: _bootstrap(suite, root, BASE_PACKAGES, "--variant=apt", hook)})
    # Machines that may lose power need dpkg's usual care.
    dpkg_settings = root / "etc/dpkg/dpkg.cfg.d/99mmdebstrap"
    dpkg_settings.write_text(dpkg_settings.read_text().replace("force-unsafe-io\n", ""))
    if has_kernel:
        (root / "usr/lib/modules").rename(folder / "modules")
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


def _build_missing_disks(images: Images, say: Callable[[str], None]) -> None:
    disks = {
        "guest": (images.guest_base, images.guest_folder, _recipe("common", "guest"), DISK_SIZES["guest"]),
        **{
            node.label: (images.node_base, folder, _node_recipe(node, images.is_cluster), DISK_SIZES["node"])
            for node, folder in images.node_folders.items()
        },
    }
    missing = {name: disk for name, disk in disks.items() if not disk[1].exists()}
    if not missing:
        return
    say(f"Building the disk image of the {' and of the '.join(missing)} (once)")
    with ExitStack() as stack:
        trees = {
            name: stack.enter_context(_building(result)) / "disk" for name, (_, result, *_) in missing.items()
        }
        steps: dict[str, Sequence[str | Path]] = {}
        for name, (base, _, recipe, size) in missing.items():
            arguments = (base, images.guest_base / "modules", trees[name], recipe, size)
            steps[name] = ("sh", "-ec", MAKE_DISK, name, *arguments)
        _run_steps(images.guest_base.parent, steps)
        for tree in trees.values():
            tree.with_suffix(".sha256").write_text(_sha256(tree.with_suffix(".qcow2")))


def _build_stock_disk(folder: Path) -> None:
    tree = folder / "disk"
    bootstrap = _bootstrap(GUEST_SUITE, tree, f"{BASE_PACKAGES},{STOCK_PACKAGES}", "--variant=minbase")
    _run_steps(folder.parent, {"stock-system": bootstrap})
    arguments = (tree, _recipe("common", "stock"), DISK_SIZES["guest"])
    _run_steps(folder.parent, {"stock": ("sh", "-ec", MAKE_STOCK_DISK, "stock", *arguments)})
    shutil.rmtree(tree)
    tree.with_suffix(".sha256").write_text(_sha256(tree.with_suffix(".qcow2")))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
