"""scripts/test --operations: the gateway, the proxy, a bastion and day-two changes on the demo's fleet."""

import sys

from kbfleet.demo import lab
from tests.runners.lab import require_fresh_start, succeeds


def main():
    require_fresh_start()
    passed = False
    try:
        if succeeds("kbfleet", "demo", "--keep"):
            pytest = ("pytest", "-v", "--timeout=900", "--durations=10", "tests/operations")
            passed = succeeds(*pytest, KBFLEET_FILE=str(lab.default_fleet_file(lab.status().info)))
    finally:
        lab.stop(keep_logs=not passed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
