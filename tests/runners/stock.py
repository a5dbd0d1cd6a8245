"""scripts/test --stock: one template and one agent from the untrimmed image, booted through firmware."""

import os
import sys

from kbfleet import lab
from kbfleet.config.edit import remove_agent, remove_workspace
from kbfleet.proxmox.token import TOKEN_VARIABLE
from tests.runners.lab import succeeds


def declare_one_agent():
    file = lab.default_fleet_file(lab.status().info)
    file.write_text(remove_agent(remove_workspace(file.read_text(), "labo"), "atelier", "bob"))
    return file


def main():
    if lab.status():
        sys.exit("A lab is running, and these tests need a fresh one. Stop it with `kbfleet lab down`.")
    for name in (TOKEN_VARIABLE, "KBFLEET_SSH_KEY", "KBFLEET_FILE"):
        os.environ.pop(name, None)  # they belong to the developer's own fleet
    passed = False
    try:
        if succeeds("kbfleet", "lab", "up", "--stock"):
            os.environ["KBFLEET_FILE"] = str(declare_one_agent())
            apply = ("kbfleet", "apply", "--yes", "--allow", "firewall", "--allow", "sdn", "--timings")
            pytest = ("pytest", "-v", "--timeout=1800", "--durations=5", "tests/stock")
            passed = succeeds(*apply) and succeeds(*pytest)
    finally:
        lab.stop(keep_logs=not passed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
