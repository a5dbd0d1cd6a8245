"""scripts/test --lab: the demo, then Molecule and the failure tests on the fleet that it made.

Last come the slow tests that need no VM, among them an apply killed after each of its writes.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from kbfleet.demo import lab
from kbfleet.proxmox.token import TOKEN_VARIABLE
from tests.runners.molecule import failures_in, report_path, run_scenario

INTERRUPTIONS = "tests/provisioner/test_interruptions.py"


def succeeds(*arguments, **environment):
    return subprocess.run([sys.executable, "-m", *arguments], env=os.environ | environment).returncode == 0


def require_fresh_start():
    if lab.status():
        sys.exit("A lab is running, and these tests need a fresh one. Stop it with `kbfleet lab down`.")
    for name in (TOKEN_VARIABLE, "KBFLEET_SSH_KEY", "KBFLEET_FILE"):
        os.environ.pop(name, None)  # they belong to the developer's own fleet


def main():
    require_fresh_start()
    results, reports = [], [report_path(name) for name in ("repair", "default", "vms", "slow", "kills")]
    for report in reports:
        report.unlink(missing_ok=True)

    def stage(name, work):
        print(f"\n=== {name}", flush=True)
        began = time.monotonic()
        results.append((name, work(), time.monotonic() - began))
        return results[-1][1]

    passed = False
    try:
        if stage("demo", lambda: succeeds("kbfleet", "demo", "--keep")):
            file = lab.default_fleet_file(lab.status().info)
            for scenario in ("repair", "default"):
                stage(f"molecule {scenario}", lambda scenario=scenario: run_scenario(scenario, Path(file)))
            pytest = (
                "pytest",
                "-v",
                "--timeout=900",
                "--durations=10",
                f"--junit-xml={report_path('vms')}",
                "tests/vms",
            )
            stage("failures and tasks", lambda: succeeds(*pytest, KBFLEET_FILE=str(file)))
        passed = all(ok for _, ok, _ in results)
    finally:
        lab.stop(keep_logs=not passed)
    parallel = ("pytest", "-q", "-n4", "--dist=worksteal", "--timeout=900")
    slow = (*parallel, f"--junit-xml={report_path('slow')}", "-m", "slow", f"--ignore={INTERRUPTIONS}")
    passed &= stage("slow tests", lambda: succeeds(*slow))
    kills = (*parallel, f"--junit-xml={report_path('kills')}", INTERRUPTIONS)
    passed &= stage("every kill point", lambda: succeeds(*kills, KBFLEET_EVERY_WRITE="1"))
    for name, ok, seconds in results:
        print(f"{'passed' if ok else 'FAILED':<8}{name} ({seconds:.0f} s)")
    # Last, since a CI log may show only its end.
    for failure in (failure for report in reports for failure in failures_in(report)):
        print(f"        {failure}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
