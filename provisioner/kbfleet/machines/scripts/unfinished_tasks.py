"""Runs on a node, and prints the agent of each task that a program has begun and that has not ended.

It reads the keeper's log, for when the task service does not answer or is not installed yet.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(os.environ.get("KBFLEET_ROOT", "/"))


def unfinished(log: Path) -> dict[str, str]:
    agents: dict[str, str] = {}
    with suppress(FileNotFoundError), log.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # a line that a power cut left half written
                entry = json.loads(line)
                if entry["event"] == "finish":
                    agents.pop(entry["id"], None)
                elif entry.get("timeout"):  # a task that is only recorded has none
                    agents[entry["id"]] = entry["agent"]
    return agents


if __name__ == "__main__":
    print(json.dumps(unfinished(ROOT / sys.argv[1].lstrip("/") / "tasks.jsonl")))
