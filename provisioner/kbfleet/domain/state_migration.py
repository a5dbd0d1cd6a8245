"""The way from formats 1 and 2, in which each node's state.json held a copy of the whole state.

Once a node's copy has been taken in, a note replaces it. Its version keeps earlier releases away, and the
node's packet filter reads its subnet, also while /etc/pve is away.
"""

import json
from collections.abc import Mapping
from contextlib import suppress

from kbfleet.domain.paths import note_path
from kbfleet.domain.state import STATE_VERSION, State
from kbfleet.domain.state_layout import refuse_later_release
from kbfleet.errors import KbfleetError


def note_for(state: State) -> str:
    return json.dumps({"version": STATE_VERSION, "subnet": state.subnet})


def is_copy(text: str) -> bool:
    """Check whether a node's state.json holds anything other than a note."""
    with suppress(ValueError, TypeError, KeyError):
        return bool(json.loads(text)["version"] != STATE_VERSION)
    return bool(text)


def parse_copy(text: str, fleet: str, node: str) -> State:
    try:
        data = json.loads(text)
        refuse_later_release(data, f"{note_path(fleet)} on {node}")
        return State.model_validate(data)
    except (ValueError, AttributeError) as error:
        raise KbfleetError(
            f"{note_path(fleet)} on {node} is damaged.",
            "Put back state.json.previous from the same folder, or another node's copy.",
        ) from error


def with_copies(current: State | None, copies: Mapping[str, State]) -> State:
    """Take in some nodes' copies. With no state in the cluster yet, the newest is the base.

    Nothing on a node changed while it was unreachable, so its own copy is never behind on what it hosts.
    It takes no workspace from a node that has it now.
    """
    newest_first = sorted(copies.items(), key=lambda copy: -copy[1].serial)
    state = (current or newest_first[0][1]).model_copy(deep=True)
    state.workspaces = {name: one for name, one in state.workspaces.items() if one.node not in copies}
    state.spares = {name: one for name, one in state.spares.items() if one.node not in copies}
    state.archives = [one for one in state.archives if one.node not in copies]
    for node, own in newest_first:
        hosted = {name: one for name, one in own.workspaces.items() if one.node == node}
        state.workspaces = hosted | state.workspaces
        state.spares |= {name: one for name, one in own.spares.items() if one.node == node}
        state.archives += [one for one in own.archives if one.node == node]
        state.nodes = own.nodes | state.nodes
        state.next_id = max(state.next_id, own.next_id)
        if own.revision > state.revision:
            state.revision, state.fleet_file = own.revision, own.fleet_file
    in_use = {record.volume for record in state.workspaces.values()}
    state.archives = [archive for archive in state.archives if archive.volume not in in_use]
    return state
