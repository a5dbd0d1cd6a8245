"""Running the programs that the lab is built on."""

import subprocess
from pathlib import Path

from kblab.backend import BackendError


def run(*argv: str | Path, text: str = "") -> str:
    """Run a program with `text` as its input, and return its output."""
    result = subprocess.run(argv, input=text, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        command = " ".join(map(str, argv))
        raise BackendError(f"command '{command}' failed: {result.stderr.strip()}")
    return result.stdout


def last_lines(log: Path, count: int = 15) -> str:
    try:
        return "\n".join(log.read_text(errors="replace").splitlines()[-count:])
    except FileNotFoundError:
        return ""


def new_ssh_key(path: Path) -> str:
    """Write a private key, and return its public half."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)
    return path.with_suffix(".pub").read_text().strip()
