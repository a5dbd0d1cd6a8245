"""Runs on a node: gives a workspace a timer for each of the schedules on standard input, and no other."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(os.environ.get("KBFLEET_ROOT", "/"))
TIMER = """# Installed by kbfleet.
[Timer]
OnCalendar={}
AccuracySec=1s
Persistent=true

[Install]
WantedBy=timers.target
"""


def systemctl(*arguments: str) -> None:
    subprocess.run(["systemctl", "--quiet", *arguments], check=True)


def main(fleet: str, workspace: str, calendars: dict[str, str]) -> None:
    for name, calendar in calendars.items():
        if subprocess.run(["systemd-analyze", "calendar", "--", calendar], capture_output=True).returncode:
            sys.exit(f"workspaces.{workspace}.schedules.{name}: systemd knows no calendar {calendar!r}.")
    units, prefix = ROOT / "etc/systemd/system", f"kb-schedule@{fleet}:{workspace}:"
    wanted = {units / f"{prefix}{name}.timer": TIMER.format(calendar) for name, calendar in calendars.items()}
    for unit in set(units.glob(f"{prefix}*.timer")) - wanted.keys():
        systemctl("disable", "--now", unit.name)
        (ROOT / f"var/lib/systemd/timers/stamp-{unit.name}").unlink(missing_ok=True)
        unit.unlink()
    for unit, text in wanted.items():
        unit.write_text(text)
    if wanted:
        systemctl("enable", "--now", *(unit.name for unit in wanted))  # which also reloads them


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.load(sys.stdin))
