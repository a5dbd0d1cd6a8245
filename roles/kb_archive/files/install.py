"""Installs releases in a home such as /opt/kbvault, where the link `current` names the one in use.

An archive holds `trial`, which must succeed on this machine, and in `bin` the commands that it provides.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = Path("/usr/local/bin")
TRIAL_SECONDS = 600
REASONS = {
    -signal.SIGILL: "the CPU type lacks an instruction. Set `cpu: host`",
    -signal.SIGKILL: "it ran out of memory. Raise `memory`",
    124: f"it hung for {TRIAL_SECONDS} s. Try `cpu: host`",
}


def obstacle(release: Path, arguments: tuple[str, ...]) -> str:
    """Run the trial, which also leaves the bytecode that users could not write."""
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            ["timeout", str(TRIAL_SECONDS), release / "trial", *arguments],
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


def describe(home: Path) -> None:
    """Print this machine's Python, its processor, and the release that is whole on it."""
    release = (home / "current").resolve()
    is_linked = all((COMMANDS / own.name).resolve() == own.resolve() for own in release.glob("bin/*"))
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    print(python, os.uname().machine, release.name if release.is_dir() and is_linked else "none")


def install(home: Path, archive: str, name: str, unit: str, *trial_arguments: str) -> None:
    os.umask(0o022)
    release, previous = home / name, (home / "current").resolve()
    shutil.rmtree(release, ignore_errors=True)
    release.mkdir()
    subprocess.run(["tar", "-xzf", home / "incoming" / archive, "-C", release], check=True)
    shutil.rmtree(home / "incoming")
    if reason := obstacle(release, trial_arguments):
        shutil.rmtree(release)
        sys.exit(f"{home.name} does not run on this machine: {reason}.")
    subprocess.run(["sync", "--file-system", release], check=True)
    point(home / "current", name)
    for command in release.glob("bin/*"):
        point(COMMANDS / command.name, home / "current/bin" / command.name)
    if unit:
        subprocess.run(["systemctl", "try-restart", unit], check=True)
    # With no unit to restart, a session or a task may still run the previous release.
    in_use = {name} if unit else {name, previous.name}
    for old in home.glob("*-py3.*"):
        if old.name not in in_use:
            shutil.rmtree(old)


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe(Path(sys.argv[2]))
    else:
        install(Path(sys.argv[2]), *sys.argv[3:])
