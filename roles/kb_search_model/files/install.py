"""Unpacks a search model with its runtime, and makes it the current one once it has run on this machine."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

HOME = Path("/opt/kbsearch")
KB = Path("/opt/kbvault/current")
TRIAL = """
import pathlib, sys
kb, release = map(pathlib.Path, sys.argv[1:])
sys.path += [str(kb / "lib"), str(release / "lib")]
from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import read_card
Encoder(release / "model", read_card(release / "model")).query("a trial")
"""


def try_out(release: Path) -> None:
    """In a process of its own, which may crash. It leaves the bytecode, which users could not write."""
    command = [sys.executable, "-IS", "-c", TRIAL, str(KB.resolve()), str(release)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        shutil.rmtree(release)
        reasons = {
            -signal.SIGILL: "its CPU type lacks an instruction. Set `cpu: host` for this agent",
            -signal.SIGKILL: "it ran out of memory. Give this agent more `memory`",
        }
        last_words = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        sys.exit(f"The search model does not run on this VM: {reasons.get(done.returncode, last_words)}.")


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
