"""Makes the fleet's API token on the node, and keeps it in a file."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from kbfleet.errors import CommandError
from kbfleet.machines.ssh import Shell
from kbfleet.util.text import printable


def create_token(shell: Shell, commands: Sequence[list[str]], file: Path) -> None:
    """Run the `pveum` commands. A pool, user or role that is there already is used as it is."""
    *setup, last = commands
    for command in setup:
        done = shell.run(command, check=False)
        if done.status and "already exists" not in done.stderr:
            raise CommandError(f"`{shlex.join(command[:4])}` failed: {printable(done.stderr)}")
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # first, since a secret is shown only once
    token = json.loads(shell.run([*last, "--output-format", "json"]).stdout)
    with open(file, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as new:
        new.write(f"{token['full-tokenid']}={token['value']}\n")
