"""`kb gateway`, which systemd runs on a node."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from kbnode.tasks.places import TaskPlaces
from kbvault.command import DONE
from kbvault.errors import Unavailable


def run(options: argparse.Namespace) -> int:
    sys.path += [options.libraries] if options.libraries else []
    if not find_spec("aiohttp"):
        raise Unavailable("The gateway is installed only on the nodes of a fleet that has `services`.")
    from kbnode.gateway import daemon

    tasks = TaskPlaces(options.fleet) if options.fleet else None
    daemon.run(Path(options.settings), Path(options.exports), Path(options.state), tasks)
    return DONE
