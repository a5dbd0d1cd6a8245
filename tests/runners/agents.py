"""scripts/test --agents: the five real programs with no VM, then Claude Code and Codex on lab VMs."""

import subprocess
import sys

from kbfleet.ansible.addons import build
from kbfleet.demo import lab
from kbwire.programs import PROGRAMS
from tests.runners.lab import require_fresh_start, succeeds

PYTHON = "{}.{}".format(*sys.version_info)
# With only loopback, no program can report home, update itself or call a real model.
OFFLINE = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
WITH_NO_VM = ("tests/agents", "--ignore=tests/agents/test_two_vms.py")


def main(arguments):
    """With arguments, which go to pytest, it runs only the tests that need no VM."""
    for name in PROGRAMS:
        build(name, PYTHON, "x86_64")
    pytest = ("pytest", "-v", "--timeout=900")
    command = [*OFFLINE, sys.executable, "-m", *pytest, *WITH_NO_VM, *arguments]
    if (status := subprocess.run(command).returncode) or arguments:
        sys.exit(status)
    require_fresh_start()
    passed = False
    try:
        if succeeds("kbfleet", "demo", "--keep", "--program", "claude-code", "--program", "codex"):
            file = lab.default_fleet_file(lab.status().info)
            passed = succeeds(*pytest, "tests/agents/test_two_vms.py", KBFLEET_FILE=str(file))
    finally:
        lab.stop(keep_logs=not passed)
    sys.exit(not passed)


if __name__ == "__main__":
    main(sys.argv[1:])
