"""Runs on a node, and prints what the gateway has counted and the proxy has refused since a day, in UTC."""

import json
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("KBFLEET_ROOT", "/"))
MOST_DOMAINS = 20  # for an agent and a day; further names are counted together


def usage(fleet: str, first_day: str) -> list[dict[str, Any]]:
    days = defaultdict[tuple[str, str], dict[str, Any]](
        lambda: {
            "tokens": 0,
            "requests": 0,
            "refusals": Counter(),
            "refused_domains": Counter(),
            "models": defaultdict(Counter),
        }
    )
    for file in ROOT.glob(f"var/lib/kb-gateway/{fleet}/*/*.json"):
        for counted in json.loads(file.read_text() or "{}").get("agents", {}).values():
            day = days[file.stem, counted.pop("agent")]
            counted.pop("tasks", None)
            day["refusals"].update(counted.pop("refusals"))
            for model, kinds in counted.pop("models", {}).items():
                day["models"][model].update(kinds)
            day |= {name: day[name] + count for name, count in counted.items()}
    options = [f"--unit=kb-proxy@{fleet}", f"--since={first_day} UTC", "--output=short-unix", "--quiet"]
    journal = subprocess.run(["journalctl", *options], capture_output=True, text=True, errors="replace")
    for words in map(str.split, journal.stdout.splitlines()):
        if len(words) == 6 and words[3] == "TCP_DENIED" and "/" in words[4]:
            names = days[time.strftime("%Y-%m-%d", time.gmtime(float(words[0]))), words[4]]["refused_domains"]
            names[words[5] if words[5] in names or len(names) < MOST_DOMAINS else "others"] += 1
    return [{"day": day, "agent": agent, **use} for (day, agent), use in days.items() if day >= first_day]


if __name__ == "__main__":
    print(json.dumps(usage(*sys.argv[1:])))
