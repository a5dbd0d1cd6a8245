"""The fleet's state in the cluster filesystem, read and changed through a node that has quorum."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import STATE_VERSION, State
from kbfleet.domain.state_layout import ARCHIVES, HEAD, WHOLE, WORKSPACES, StateScope, files_of, state_in
from kbfleet.domain.state_migration import is_copy, note_for, parse_copy, with_copies
from kbfleet.errors import (
    NO_QUORUM,
    UNCHANGED,
    DeadlineError,
    HostKeyError,
    KbfleetError,
    PreflightError,
    Problem,
    SshError,
)
from kbfleet.machines.protocols import Machines
from kbfleet.machines.state_files import NodeStanding
from kbfleet.util.concurrency import each
from kbwire import __version__


@dataclass(frozen=True)
class ReachableNodes:
    """The nodes that can be worked with, why the others cannot, and the state as it was read."""

    nodes: tuple[str, ...]
    unreachable: Mapping[str, Problem]
    answering: frozenset[str]  # also those that have no quorum
    quorate: bool  # if not, the state may be out of date
    state: State
    scope: StateScope
    commit: str
    files: Mapping[str, str] = field(repr=False)

    def require_quorum(self) -> None:
        if not self.quorate:
            raise PreflightError(f"{UNCHANGED}, because:", [NO_QUORUM])


class ClusterState:
    def __init__(self, config: FleetConfig, machines: Machines) -> None:
        self._fleet, self._declared = config.name, sorted(config.nodes)
        self._machines = machines
        answers = each(self._look, self._declared)
        self._quorate = any(isinstance(one, NodeStanding) and one.quorate for one in answers.values())
        self._unreachable = {node: one for node, one in answers.items() if isinstance(one, Problem)}
        standings = {node: one for node, one in answers.items() if isinstance(one, NodeStanding)}
        self._answering = frozenset(standings)
        for node in [node for node, one in standings.items() if self._quorate and not one.quorate]:
            del standings[node]
            self._unreachable[node] = Problem(f"Node {node} has no quorum.", "See `pvecm status` there.")
        if not standings:
            raise PreflightError("No node can be reached.", list(self._unreachable.values()))
        self.nodes = tuple(standings)
        self._notes = {node: one.note for node, one in standings.items()}
        self._source = machines.node(max(standings, key=lambda node: standings[node].commits)).state_files

    @property
    def is_migrating(self) -> bool:
        return any(map(is_copy, self._notes.values()))

    def kept_open(self) -> AbstractContextManager[None]:
        return self._source.kept_open()

    def read(self, scope: StateScope = WHOLE) -> ReachableNodes:
        if self.is_migrating:  # someone may have changed the copies since, or taken them in
            self._notes = each(lambda node: self._machines.node(node).state_files.look().note, self.nodes)
        reach = self._read(scope)
        is_new = HEAD not in reach.files
        awaited = self._declared if is_new else reach.state.awaited
        texts = {node: text for node, text in self._notes.items() if node in awaited and is_copy(text)}
        if texts and reach.scope != WHOLE:
            return self.read()
        if copies := {node: parse_copy(text, self._fleet, node) for node, text in texts.items()}:
            reach = replace(reach, state=with_copies(None if is_new else reach.state, copies))
        # A node stays awaited until its copy is seen to be gone, so that an interruption loses nothing.
        known = {*awaited, *(reach.state.nodes if is_new else ())}
        reach.state.awaited = sorted(known - (self._notes.keys() - copies.keys()))
        return reach

    def read_again(self, earlier: ReachableNodes) -> ReachableNodes:
        is_current = not self.is_migrating and self._source.read([])[0] == earlier.commit
        return earlier if is_current and not earlier.state.awaited else self.read(earlier.scope)

    def commit(self, read: ReachableNodes, state: State) -> None:
        """Put `state` in the place of what was read."""
        read.require_quorum()
        stamps = {"version": STATE_VERSION, "release": __version__, "serial": read.state.serial + 1}
        files = dict.fromkeys(read.files, "") | files_of(
            state.model_copy(update=stamps | {"unread": read.state.unread})
        )
        changed = {path: text for path, text in files.items() if text != read.files.get(path)}
        records = {path for path in changed if path.startswith((WORKSPACES, ARCHIVES))}
        assert read.scope.workspaces is None or records <= set(read.scope.paths), "an unread record would go"
        if not self._source.commit(read.commit, changed):
            raise KbfleetError(
                "Someone else changed the fleet at the same moment, through nodes that you do not reach.",
                "Run the command again.",
            )
        note = note_for(state)
        due = [node for node, text in self._notes.items() if text != note]
        each(lambda node: self._machines.node(node).state_files.write_note(note), due)
        self._notes = dict.fromkeys(self.nodes, note)

    def _read(self, scope: StateScope) -> ReachableNodes:
        while True:
            commit, files = self._source.read(scope.paths, scope.large_folders)
            state = state_in(commit, files, scope, self._fleet)
            wider = scope.widened(*state.unread.unsettled) if scope.to_plan else scope
            if wider == scope:
                return ReachableNodes(
                    self.nodes, self._unreachable, self._answering, self._quorate, state, scope, commit, files
                )
            scope = wider

    def _look(self, node: str) -> NodeStanding | Problem:
        try:
            standing = self._machines.node(node).state_files.look()
        except (SshError, HostKeyError, DeadlineError) as error:
            return Problem(error.message, error.hint)
        if not standing.mounted:
            hint = "Check that it is a Proxmox node, and see `systemctl status pve-cluster` there."
            return Problem(f"/etc/pve is not mounted on {node}.", hint)
        return standing


def reach_nodes(config: FleetConfig, machines: Machines, scope: StateScope = WHOLE) -> ReachableNodes:
    return ClusterState(config, machines).read(scope)
