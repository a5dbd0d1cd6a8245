"""Packs kbvault with its hash-locked wheels for one Python, so that targets need no package index.

The kb_package role runs this on the controller: python -m kbfleet.ansible.bundle 3.13 x86_64 [--build]
"""

import argparse
import fcntl
import functools
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

import kbvault
from kbfleet.errors import KbfleetError
from kbfleet.resources import cache_folder, render
from kbfleet.util.digests import digest_folder, digest_of, source_files
from kbfleet.util.text import printable

SOURCE = Path(kbvault.__file__).parent
KEPT_BUNDLES = 8


@functools.cache
def package_digest() -> str:
    """The version of what goes onto VMs and hosts. The lock file lies in the source folder."""
    return digest_of(digest_folder(SOURCE), render("kb.j2"))


def build(python: str, machine: str) -> Path:
    def fill(tree: Path) -> None:
        install_wheels(tree / "lib", python, machine, SOURCE / "requirements.lock")
        _add_source(tree)

    return packed("bundles", f"{package_digest()}-py{python}-{machine}", fill)


def packed(cache: str, name: str, fill: Callable[[Path], None]) -> Path:
    """A cached archive of the folder that `fill` makes."""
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
        for old in sorted(folder.glob("*.tar.gz"), key=lambda path: path.stat().st_mtime)[:-KEPT_BUNDLES]:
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


def _add_source(tree: Path) -> None:
    for path in source_files(SOURCE):
        copy = tree / "lib" / "kbvault" / path.relative_to(SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (tree / "kb").write_text(render("kb.j2"))
    (tree / "kb").chmod(0o755)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if entry.mode & 0o100 else 0o644
    # A fixed whole-second time spares each entry an extended header, and bytecode a stale source.
    entry.mode, entry.mtime = mode, 1_700_000_000
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry


def target_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of a target's Python version and processor.

    An untrusted VM chose both, and they go into a path and a command.
    """

    def matching(pattern: str) -> Callable[[str], str]:
        def check(text: str) -> str:
            if not re.fullmatch(pattern, text, re.ASCII):
                raise argparse.ArgumentTypeError("the target gave no usable Python version and processor")
            return text

        return check

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("python", type=matching(r"3\.\d{1,3}"), help="its Python version, such as 3.13")
    parser.add_argument("machine", type=matching(r"\w{1,20}"), help="its processor, such as x86_64")
    return parser


def main() -> None:
    parser = target_parser(__doc__)
    parser.add_argument("--build", action="store_true", help="make the archive, and print its path too")
    options = parser.parse_args()
    answer = {"digest": package_digest(), "release": f"{package_digest()}-py{options.python}"}
    try:
        if options.build:
            answer["archive"] = str(build(options.python, options.machine))
    except KbfleetError as error:
        sys.exit(str(error))
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
