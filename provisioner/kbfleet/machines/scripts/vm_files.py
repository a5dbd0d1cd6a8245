"""Runs on a node, and prints the files of some VMs of another node, by their ids."""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    node, *ids = sys.argv[1:]
    folder = Path(os.environ.get("KBFLEET_ROOT", "/"), "etc/pve/nodes", node, "qemu-server")
    files = (path for path in folder.glob("*.conf") if path.stem in ids)
    print(json.dumps({path.stem: path.read_text("utf-8", errors="replace") for path in files}))
