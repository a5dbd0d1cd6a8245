"""Unpacks a release of an add-on, and makes it the current one once it has run on this machine."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

TRIAL_SECONDS = 600
REASONS = {
    -signal.SIGILL: "the CPU type lacks an instruction. Set `cpu: host`",
    -signal.SIGKILL: "it ran out of memory. Raise `memory`",
    124: f"it hung for {TRIAL_SECONDS} s. Try `cpu: host`",
}


def obstacle(release: Path) -> str:
    """Run the trial, which also leaves the bytecode that users could not write."""
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            ["timeout", str(TRIAL_SECONDS), release / "trial"],
            env={"HOME": home, "PATH": "/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    last_words = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
    return REASONS.get(done.returncode, last_words) if done.returncode else ""


def point(link: Path, target: Path | str) -> None:
    new = link.with_name(f".{link.name}.new")
    new.unlink(missing_ok=True)
    new.symlink_to(target)
    new.replace(link)


def main(archive: Path, name: str) -> None:
    os.umask(0o022)
    home = archive.parents[1]
    release, previous = home / name, (home / "current").resolve()  # kept for a task that still runs it
    shutil.rmtree(release, ignore_errors=True)
    release.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", release], check=True)
    shutil.rmtree(archive.parent)
    if reason := obstacle(release):
        shutil.rmtree(release)
        sys.exit(f"{home.name} does not run on this machine: {reason}.")
    subprocess.run(["sync", "--file-system", release], check=True)
    for command in release.glob("bin/*"):
        point(Path("/usr/local/bin", command.name), home / "current/bin" / command.name)
    point(home / "current", name)
    for old in set(home.glob("*-py3.*")) - {release, previous}:
        shutil.rmtree(old)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
