"""Does for many workers what systemd does for one: python -m tests.support.worker_pool FOLDER URL COUNT.

Each is a fork with a source address and a home of its own, and writes its process id to `pid` there.
"""

import os
import sys
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from kbguest.tasks import node, worker
from kbvault.store.locations import Locations
from kbwire.programs import ProgramSettings
from kbwire.services import GatewayAgent


def agents(count):
    return tuple(
        GatewayAgent(f"agent-{number}", 70000 + number, f"127.0.0.{number}") for number in range(1, count + 1)
    )


def start(folder, url, agent):
    home = folder / agent.name
    (home / "records").mkdir(parents=True, exist_ok=True)
    if child := os.fork():
        (home / "pid").write_text(str(child))
        return child
    os.environ["HOME"] = str(home)
    node.HTTPConnection = partial(HTTPConnection, source_address=(agent.address, 0))
    settings = ProgramSettings(command="exec sh", queue=url)
    worker.work(
        home / "records", folder / "ready", lambda: settings, Locations(str(folder), str(home / "cache"))
    )
    os._exit(0)


def main(folder, url, count):
    (folder / "ready").touch()
    children = {start(folder, url, agent): agent for agent in agents(count)}
    while True:
        child, status = os.wait()
        assert os.WIFSIGNALED(status) or not status, "a worker failed"
        agent = children.pop(child)
        children[start(folder, url, agent)] = agent


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
