"""scripts/test --stock: one template and one agent from the untrimmed image, booted through firmware."""

import os
import sys

from kbfleet.config.edit import remove_agent, remove_workspace, set_value
from kbfleet.demo import lab
from tests.runners.lab import require_fresh_start, succeeds

PATIENCE = 10  # emulated on busy cores, this image takes minutes to boot


def declare_one_agent():
    file = lab.default_fleet_file(lab.status().info)
    text = remove_agent(remove_workspace(file.read_text(), "labo"), "atelier", "bob")
    file.write_text(set_value(text, ["limits", "patience"], PATIENCE))
    return file


def main():
    require_fresh_start()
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
