"""The keys that the gateways hold. Every node gets each one, so that a workspace can move."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state_layout import StateScope
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.errors import ApplyError, NotFoundError, UsageError
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.protocols import Machines
from kbfleet.util.concurrency import each
from kbfleet.util.text import suggest
from kbwire.services import LONGEST_KEY, PRESETS, SHORTEST_KEY, key_file_name


@dataclass(frozen=True)
class StoredKey:
    service: str
    workspace: str  # empty for the whole fleet's
    nodes: tuple[str, ...]
    changed: int


def set_key(config: FleetConfig, machines: Machines, service: str, workspace: str, key: str) -> StoredKey:
    check_names(config, service, workspace)
    key, name = key.strip(), key_file_name(service, workspace)
    is_one_word = re.fullmatch(rf"[!-~]{{{SHORTEST_KEY},{LONGEST_KEY}}}", key)
    if not is_one_word or re.match(r"[\"']|[A-Z_]+=[^=]", key):
        raise UsageError(
            f"This is not a key, which is one word of {SHORTEST_KEY} to {LONGEST_KEY:,} ASCII characters.",
            "Give the key alone, with no quotes, no variable's name and no `Bearer`.",
        )
    _require_workspace(config, machines, workspace)
    try:
        _on_every_node(config, machines, lambda node: node.set_key(name, key))
    finally:
        _take_back_if_gone(config, machines, workspace, name)
    return next(stored for stored in list_keys(config, machines) if _file_name(stored) == name)


def _require_workspace(config: FleetConfig, machines: Machines, workspace: str) -> None:
    """The file may be an old copy, and a key with no workspace would wait for the next of that name."""
    if not workspace:
        return
    state = reach_nodes(config, machines, StateScope.records_of(workspace)).state
    record = state.workspaces.get(workspace)
    if not (record and record.size) and workspace not in state.moves:
        raise NotFoundError(
            f"There is no workspace {workspace} on the nodes, so its key was not set.",
            "If it is new, run `kbfleet apply` first. If it was removed, `kbfleet pull` updates your file.",
        )


def _take_back_if_gone(config: FleetConfig, machines: Machines, workspace: str, name: str) -> None:
    """A removal deletes the keys that it finds once the name is gone, and this key may have come later."""
    try:
        _require_workspace(config, machines, workspace)
    except NotFoundError:
        _on_every_node(config, machines, lambda node: node.move_key(name, ""))
        raise


def check_names(config: FleetConfig, service: str, workspace: str) -> None:
    # Neither is repeated: it may be the key, given in the wrong place.
    if service not in (known := {*PRESETS, *config.services}):
        raise NotFoundError("The fleet file has no such service.", suggest(service, known))
    if workspace and workspace not in config.workspaces:
        raise NotFoundError("The fleet file has no such workspace.", suggest(workspace, config.workspaces))


def list_keys(config: FleetConfig, machines: Machines) -> list[StoredKey]:
    nodes = reach_nodes(config, machines, StateScope.records_of()).nodes
    held = each(lambda node: machines.node(node).facts(()).keys, nodes)

    def describe(name: str) -> StoredKey:
        times = {node: keys[name] for node, keys in held.items() if name in keys}
        service, _, workspace = name.partition("@")
        return StoredKey(service, workspace, tuple(times), int(max(times.values())))

    return [describe(name) for name in sorted({name for keys in held.values() for name in keys})]


def remove_key(config: FleetConfig, machines: Machines, service: str, workspace: str) -> StoredKey:
    name = key_file_name(service, workspace)
    stored = {_file_name(one): one for one in list_keys(config, machines)}
    if name not in stored:
        raise NotFoundError("No node that answers holds such a key.", "See `kbfleet secret list`.")
    _on_every_node(config, machines, lambda node: node.move_key(name, ""))
    return stored[name]


def _file_name(stored: StoredKey) -> str:
    return key_file_name(stored.service, stored.workspace)


def _on_every_node(config: FleetConfig, machines: Machines, change: Callable[[NodeMachine], None]) -> None:
    reach = reach_nodes(config, machines, StateScope.records_of())
    reach.require_quorum()
    each(lambda node: change(machines.node(node)), reach.nodes)
    if reach.unreachable:
        raise ApplyError(
            f"It is done on {', '.join(reach.nodes)} only.",
            list(reach.unreachable.values()),
            "Give the same key, or remove it, once every node answers.",
        )
