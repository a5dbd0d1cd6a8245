"""Runs on a node, and prints the length and digest of each key's longest word. The keys stay here."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path

if __name__ == "__main__":
    files = Path(os.environ.get("KBFLEET_ROOT", "") + sys.argv[1]).glob("keys/[!.]*")
    words = [max(re.split(rb"[^\w-]", file.read_bytes()), key=len) for file in files]
    print(json.dumps({hashlib.sha256(word).hexdigest(): len(word) for word in words}))
