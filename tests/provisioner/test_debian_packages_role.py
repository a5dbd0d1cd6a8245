"""The role kb_debian_packages, with this machine's apt confined to a folder, where it only downloads."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from kbfleet.resources import ROLES

APT_GET = shutil.which("apt-get")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not APT_GET, reason="needs apt")]

# Holds the lock on the package lists, as apt-daily.service does, for as long as the file `busy` exists.
BUSY_APT_GET = f"""#!{sys.executable}
import fcntl, pathlib, subprocess, sys
root = pathlib.Path(__file__).parent
with open(root / "calls", "a") as calls, open(root / "var/lib/apt/lists/lock", "w") as lock:
    print(sys.argv[1], file=calls)
    if (root / "busy").exists():
        fcntl.lockf(lock, fcntl.LOCK_EX)
    status = subprocess.call([{APT_GET!r}, *sys.argv[1:]])
if sys.argv[1] == "install":
    (root / "busy").unlink(missing_ok=True)
sys.exit(status)
"""


@pytest.fixture
def root(tmp_path):
    """A system with no package lists yet, whose repository holds the package kb-sample."""
    files = {
        "apt-get": BUSY_APT_GET,
        "apt.conf": f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/status"; APT::Get::Download-Only "1";'
        'APT::Sandbox::User "root";',  # or apt gives folders to its own user, and they outlast the clean-up
        "status": "",
        "etc/apt/sources.list": f"deb [trusted=yes] copy:{tmp_path}/pool ./\n",
        "pool/sample.deb": "data",
        "pool/Packages": "Package: kb-sample\nVersion: 1\nArchitecture: all\nFilename: sample.deb\nSize: 4\n"
        f"SHA256: {hashlib.sha256(b'data').hexdigest()}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "apt-get").chmod(0o755)
    for folder in ("var/lib/apt/lists/partial", "var/cache/apt/archives/partial"):
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path


def install(root, package):
    variables = {"kb_debian_packages_names": [package], "ansible_python_interpreter": sys.executable}
    command = [sys.executable, "-m", "ansible", "adhoc", "localhost", "--extra-vars", json.dumps(variables)]
    environment = {
        "PATH": f"{root}:{os.environ['PATH']}",
        "APT_CONFIG": str(root / "apt.conf"),
        "HOME": str(root),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_ROLES_PATH": str(ROLES),
        "ANSIBLE_PIPELINING": "1",
    }
    return subprocess.run(
        [*command, "--module-name=import_role", "--args=name=kb_debian_packages"],
        env=environment,
        cwd=root,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_the_install_outlasts_a_timer_that_holds_the_package_lists(root):
    (root / "busy").touch()
    result = install(root, "kb-sample")
    assert result.returncode == 0, result.stdout
    assert list(root.glob("var/cache/apt/archives/kb-sample_1_*"))


def test_a_package_that_does_not_exist_fails_at_the_first_attempt(root):
    result = install(root, "kb-absent")
    assert result.returncode != 0
    assert "Unable to locate package kb-absent" in result.stdout
    assert (root / "calls").read_text().split() == ["update", "install"]
