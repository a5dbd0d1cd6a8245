"""Unpacks a search model with its runtime, and makes it the current one once it has run on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path("/opt/kbsearch")
KB = Path("/opt/kbvault/current")


def try_out(release: Path) -> None:
    """This also leaves the bytecode, which users could not write."""
    sys.path += [str(KB.resolve() / "lib"), str(release / "lib")]
    try:
        from kbvault.meaning.encoder import Encoder
        from kbvault.meaning.model import read_card

        Encoder(release / "model", read_card(release / "model")).query("a trial")
    except Exception as error:
        sys.exit(
            f"The search model does not run on this VM: {error}. It needs a `cpu` of x86-64-v2 or later."
        )


def main(archive: str, name: str) -> None:
    os.umask(0o022)
    release, link = HOME / name, HOME / ".current.new"
    shutil.rmtree(release, ignore_errors=True)
    release.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", release], check=True)
    shutil.rmtree(Path(archive).parent)
    try_out(release)
    subprocess.run(["sync", "--file-system", release], check=True)
    link.unlink(missing_ok=True)
    link.symlink_to(release)
    link.replace(HOME / "current")
    subprocess.run(["systemctl", "try-restart", "kbvault.service"], check=True)
    for old in set(HOME.glob("*-py3.*")) - {release}:
        shutil.rmtree(old)


if __name__ == "__main__":
    main(*sys.argv[1:])
