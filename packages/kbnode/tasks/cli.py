"""`kb tasks`: the commands that run on the node. Each imports only what it needs."""

import argparse
import sys
from importlib.util import find_spec

from kbnode import relay
from kbnode.tasks.places import TaskPlaces
from kbnode.tasks.relay import connect
from kbvault.command import DONE
from kbvault.errors import BadRequest, OperationFailed, Unavailable
from kbwire.errors import Refused, WireError


def serve(options: argparse.Namespace) -> int:
    sys.path += [options.libraries] if options.libraries else []
    if not find_spec("aiohttp"):
        raise Unavailable("The task service is installed only where a workspace has a `program`.")
    from kbnode.tasks import daemon

    daemon.run(TaskPlaces(options.fleet))
    return DONE


def call(options: argparse.Namespace) -> int:
    try:
        relay.join(connect(TaskPlaces(options.fleet), options.operation))
    except OperationFailed as error:
        relay.reply_with(error)
    return DONE


def take_turn(options: argparse.Namespace) -> int:
    from kbnode import calls
    from kbwire.tasks.messages import TakeTurn

    fleet, _, rest = options.schedule.partition(":")
    workspace, _, name = rest.partition(":")
    if not (places := TaskPlaces(fleet)).has_queue(workspace):
        raise BadRequest(f"This node has no queue for {options.schedule}.")
    try:
        task = calls.call(connect(places, TakeTurn.operation), TakeTurn(workspace, name))
    except WireError as error:
        raise (BadRequest if isinstance(error, Refused) else OperationFailed)(
            f"{error} {error.hint}"
        ) from None
    print(f"Queued {task.id}." if task else "This turn is skipped, since the last task is unfinished.")
    return DONE
