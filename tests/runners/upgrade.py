"""scripts/test --upgrade [COMMIT ...]: an earlier release's lab fleet, upgraded by this checkout."""

import os
import shutil
import subprocess
import sys
import tempfile

from kbfleet.config.edit import merge
from kbfleet.demo import lab
from tests.runners.lab import require_fresh_start, succeeds
from tests.runners.molecule import ROOT

FIRST_RELEASE = "49dbdf2"  # it has no gateway and runs no task
RELEASES = ("3d606d1", FIRST_RELEASE)


def check_out(release, folder):
    """Return the PYTHONPATH under which `kbfleet` is the release's. The lab stays this checkout's."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", release], capture_output=True)
    if archive.returncode:
        sys.exit(f"This clone lacks the commit {release}. Run `git fetch --unshallow`.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    shutil.rmtree(f"{folder}/packages/kblab", ignore_errors=True)
    return os.pathsep.join(f"{folder}/{part}" for part in ("provisioner", "packages", "vault"))


def declare_what_it_knows(release, file, info):
    """The lab's file gives atelier a program. A later release also gets a model for it."""
    if release == FIRST_RELEASE:
        text = merge(file.read_text(), ("workspaces", "atelier"), {"defaults": None})
    else:
        service = {"anthropic": {"url": info.model_url, "ca_file": info.model_ca_file}}
        text = merge(file.read_text(), ("services",), service)
        text = merge(text, ("workspaces", "atelier"), {"services": ["anthropic"]})
    file.write_text(text)


def upgrades_from(release):
    print(f"\n=== from {release}", flush=True)
    passed = False
    with tempfile.TemporaryDirectory() as folder:
        released = check_out(release, folder)
        try:
            if succeeds("kbfleet", "lab", "up"):
                info = lab.status().info
                file = lab.default_fleet_file(info)
                declare_what_it_knows(release, file, info)
                apply = ("kbfleet", "apply", "--yes", "--allow", "firewall,sdn", "--file", file)
                pytest = ("pytest", "-v", "--timeout=1800", "--durations=3", "tests/upgrade")
                passed = succeeds(*apply, PYTHONPATH=released) and succeeds(
                    *pytest, KBFLEET_FILE=str(file), KBFLEET_RELEASED=released
                )
        finally:
            lab.stop(keep_logs=not passed)
    return passed


def main():
    require_fresh_start()
    results = {release: upgrades_from(release) for release in sys.argv[1:] or RELEASES}
    for release, passed in results.items():
        print(f"{'passed' if passed else 'FAILED':<8}from {release}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
