"""Unpacks a release of kb, compiles it, and makes it the current one in a single step."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path("/opt/kbvault")
COMMAND = Path("/usr/local/bin/kb")
LATER = ("kbvault.embedding.", "kbvault.search.semantic.", "kbnode.gateway.")


def precompile(release: Path, package: str) -> None:
    """Users cannot write here, so bytecode not made now would be made again at every start."""
    sys.path.insert(0, str(release / "lib"))
    sys.dont_write_bytecode = False
    for name in (package, *(path.name for path in release.glob("lib/kbguest"))):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if module.name.endswith(".__main__"):
                continue
            try:
                importlib.import_module(module.name)
            except ModuleNotFoundError:
                # Its libraries come later, if at all. The bytecode is written by now.
                if not module.name.startswith(LATER):
                    raise


def point(link: Path, target: Path) -> None:
    new = link.with_name(f".{link.name}.new")
    new.unlink(missing_ok=True)
    new.symlink_to(target)
    new.replace(link)


def main(archive: str, name: str, package: str) -> None:
    os.umask(0o022)
    release, current = HOME / name, HOME / "current"
    previous = current.resolve()  # kept for the processes that still run it
    shutil.rmtree(release, ignore_errors=True)
    release.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", release], check=True)
    precompile(release, package)
    subprocess.run(["sync", "--file-system", release], check=True)
    point(current, release)
    point(COMMAND, current / "kb")
    shutil.rmtree(Path(archive).parent)
    for old in set(HOME.glob("*-py3.*")) - {release, previous}:
        shutil.rmtree(old)


if __name__ == "__main__":
    main(*sys.argv[1:])
