"""What the archives for nodes and VMs share: the cache, locked wheels and scripts."""

import fcntl
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from kbfleet.errors import KbfleetError
from kbfleet.resources import cache_folder
from kbfleet.util.text import printable

KEPT_ARCHIVES = 8


def packed(cache: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Return a cached archive of the folder that `fill` makes."""
    folder = cache_folder(cache)
    archive = folder / f"{name}.tar.gz"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Ansible asks for each host at once
        if not archive.exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                tree = Path(scratch, "tree")
                fill(tree)
                with tarfile.open(Path(scratch, "archive"), "w:gz", compresslevel=3) as tar:
                    tar.add(tree, ".", filter=_owned_by_root)
                Path(scratch, "archive").rename(archive)
        archive.touch()
        for old in sorted(folder.glob("*.tar.gz"), key=lambda path: path.stat().st_mtime)[:-KEPT_ARCHIVES]:
            old.unlink()
    return archive


def install_wheels(target: Path, python: str, machine: str, lock: Path) -> None:
    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
    command += ["--target", str(target), "--python-version", python]
    command += ["--python-platform", f"{machine}-manylinux_2_36", "--only-binary", ":all:"]
    command += ["--require-hashes", "--no-deps", "--link-mode", "copy", "-r", str(lock)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise KbfleetError(
            f"Could not fetch the wheels for Python {python} on {machine}: {printable(done.stderr)}",
            "This computer needs a package index; UV_DEFAULT_INDEX names a mirror.",
        )
    shutil.rmtree(target / "bin", ignore_errors=True)


def add_scripts(tree: Path, scripts: dict[str, str]) -> None:
    for path, text in scripts.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text(text)
        (tree / path).chmod(0o755)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if entry.mode & 0o100 else 0o644
    # A fixed whole-second time spares each entry an extended header, and bytecode a stale source.
    entry.mode, entry.mtime = mode, 1_700_000_000
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry
