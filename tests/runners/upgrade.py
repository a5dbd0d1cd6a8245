"""scripts/test --upgrade: a lab fleet that the last release built, upgraded by this checkout."""

import os
import subprocess
import sys
import tempfile

from kbfleet.demo import lab
from tests.runners.lab import require_fresh_start, succeeds
from tests.runners.molecule import ROOT

RELEASE = "49dbdf2"


def check_out(folder):
    """Return the PYTHONPATH under which `kbfleet` is the release's. The lab stays this checkout's."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        sys.exit(f"This clone lacks the commit {RELEASE}. Run `git fetch --unshallow`.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return f"{folder}/provisioner{os.pathsep}{folder}/vault"


def main():
    require_fresh_start()
    passed = False
    with tempfile.TemporaryDirectory() as folder:
        released = check_out(folder)
        try:
            if succeeds("kbfleet", "lab", "up"):
                os.environ["KBFLEET_FILE"] = str(lab.default_fleet_file(lab.status().info))
                apply = ("kbfleet", "apply", "--yes", "--allow", "firewall,sdn")
                pytest = ("pytest", "-v", "--timeout=1800", "--durations=3", "tests/upgrade")
                passed = succeeds(*apply, PYTHONPATH=released) and succeeds(
                    *pytest, KBFLEET_RELEASED=released
                )
        finally:
            lab.stop(keep_logs=not passed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
