"""scripts/test --collection: the example playbook on a bare lab, from the installed collection.

Its workspace searches by meaning, so this is also a whole apply with `search: hybrid`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kbfleet import Fleet
from kbfleet.config.edit import merge, remove_agent
from kbfleet.demo import lab
from kbfleet.demo.prompts import FIX, MEET_THE_ERROR
from tests.runners.lab import require_fresh_start
from tests.support.collection import install_collection
from tests.support.live import eventually

EXAMPLE = "kbfleet.fleet.first_task"


def play(folder, *arguments):
    """Run a playbook outside the checkout, and return how many of its tasks changed something."""
    command, began = [sys.executable, "-m", "ansible", "playbook", *arguments], time.monotonic()
    done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True)
    print(done.stdout, done.stderr, f"{time.monotonic() - began:.0f} s", flush=True)
    assert done.returncode == 0, "the playbook failed"
    return sum(map(int, re.findall(r" changed=(\d+) ", done.stdout)))


def example_variables(info):
    """The lab serves the API on a port of its own, and has no list of Debian's images."""
    options = ["--host-key", info.host_key, "--url", info.api_url]
    options += ["--image-url", info.image_url, "--checksum", info.image_sha256]
    return {"node": f"{info.ssh_address}:{info.ssh_port}", "init_options": options, "prompt": MEET_THE_ERROR}


def fit_to_the_lab(file, info):
    """One small, slow VM, the scripted model, and a node with a role of the operator's."""
    (tasks := file.parent / "greet/tasks").mkdir(parents=True)
    (tasks / "main.yml").write_text(
        json.dumps([{"copy": {"content": "{{ word }}", "dest": "/root/greeting"}}])
    )
    settings = {
        "nodes": {info.node: {"roles": ["greet"], "vars": {"word": "bonjour"}}},
        "defaults": {"cores": 1, "disk": "6G", "model": "scripted"},
        "limits": {"patience": lab.PATIENCE},
        "services": {"anthropic": {"url": info.model_url, "ca_file": info.model_ca_file}},
        "workspaces": {"main": {"vault_size": "256M", "search": "hybrid"}},
    }
    text = remove_agent(file.read_text(), "main", "planner")
    for key, value in settings.items():
        text = merge(text, (key,), value)
    file.write_text(text)


def prove(folder, info):
    file, example = folder / "fleet.yml", (EXAMPLE, "--extra-vars", json.dumps(example_variables(info)))
    os.environ |= {
        "ANSIBLE_COLLECTIONS_PATH": str(install_collection(folder)),
        "ANTHROPIC_API_KEY": lab.new_model_key(),
        "KBFLEET_FILE": str(file),
        "KBFLEET_SSH_KEY": info.key_file,
        "PWD": str(folder),
        # The token goes under the home folder. Downloads and mirror settings stay where they are.
        "HOME": str(folder),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),
    }
    play(folder, *example, "--tags", "init")
    fit_to_the_lab(file, info)
    play(folder, *example)
    with Fleet.open(file) as fleet:
        (task,) = fleet.tasks.list("main")
        assert (task.outcome, FIX in task.written) == ("done", True), task
        assert fleet.host_of("main").run(["cat", "/root/greeting"]).stdout == b"bonjour"
        with fleet.guest("builder") as builder, builder.mcp() as session:
            session.call("write_note", path="memories/car.md", content="My automobile has a flat tyre.")
            eventually(lambda: "car.md" in session.call("search_notes", query="vehicle puncture").text, 300)
    assert play(folder, *example, "--check", "--diff") == 0, "a second run would change something"
    (inventory := folder / "hosts").write_text(f"#!/bin/sh\nexec {sys.executable} -m kbfleet inventory\n")
    inventory.chmod(0o755)
    assert play(folder, "-i", inventory, "kbfleet.fleet.site") == 0, (
        "the collection's roles changed something"
    )


def main():
    require_fresh_start()
    passed = False
    try:
        with tempfile.TemporaryDirectory() as folder:
            prove(Path(folder), lab.start())
        passed = True
    finally:
        lab.stop(keep_logs=not passed)
    print("The example playbook built a fleet, and its agent finished a task.")


if __name__ == "__main__":
    main()
