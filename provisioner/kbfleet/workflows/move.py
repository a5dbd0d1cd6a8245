"""Moves a workspace that is not on shared storage to another node.

In order: destroy its VMs, back its vault up, archive it, make the new vault, restore, make the new VMs. Each
stage but the backup and the restore is an ordinary change, planned when its turn comes. The nodes record the
backup, so that a move that stopped anywhere goes on from there when it is run again.
"""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kbfleet.ansible.variables import read_digests
from kbfleet.changes import Change
from kbfleet.config.edit import set_value
from kbfleet.config.values import format_size
from kbfleet.domain.state import MoveRecord
from kbfleet.engine import pipeline
from kbfleet.engine.cluster_state import ReachableNodes, reach_nodes
from kbfleet.engine.connections import Connections
from kbfleet.engine.events import Event, Progress, Report, StepOutcome
from kbfleet.engine.observe import observe
from kbfleet.engine.plan.move import has_left, join_ends, move_hint, without_workspace
from kbfleet.engine.plan.requests import Apply, MoveIn, MoveOut, MoveStage
from kbfleet.engine.plan.steps import Plan
from kbfleet.engine.revisions import FleetFile, revised
from kbfleet.engine.session import PLATFORM, FleetSession, open_session
from kbfleet.errors import ApplyError, KbfleetError, NotFoundError, Problem, UsageError, problems_in
from kbfleet.util.text import suggest
from kbfleet.vaults import Vaults


class WantedMove(NamedTuple):
    workspace: str
    node: str
    backup: Path | str | None


def preview(path: Path, connections: Connections, move: WantedMove) -> Plan:
    """Plan what is left of a move, at both ends. It writes nothing."""
    reach = reach_nodes(FleetFile.read(path).config, connections.machines)
    return _Stages(path, connections, reach, move).plan(wait_idle=False)


def carry_out(
    file: FleetFile,
    connections: Connections,
    vaults: Vaults,
    move: WantedMove,
    allow: Collection[str],
    reviewed: Plan | None,
    progress: Progress,
) -> Report:
    """Carry a move out, or finish one. The workspace's lock and the platform's are held throughout."""
    name = move.workspace
    with open_session(file.config, connections, progress) as session:
        session.acquire(pipeline.locks_of(session, file.config, name))
        session.acquire([PLATFORM])
        stages = _Stages(file.path, connections, session.read(), move)
        plan = stages.plan(wait_idle=True)
        planning = time.monotonic() - session.began
        progress(Event("plan", "planned", seconds=planning, plan=plan))
        plan.vet(allow, reviewed)
        try:
            reports = list(stages.run(session, vaults, allow, progress))
        except (KbfleetError, OSError) as error:
            raise ApplyError(f"The move of {name} stopped.", problems_in(error), stages.hint()) from error
    outcomes = tuple(outcome for report in reports for outcome in report.outcomes)
    warnings = tuple(warning for report in reports for warning in report.warnings)
    return Report(outcomes, plan.notices, warnings, planning, time.monotonic() - session.began)


class _Stages:
    """What is left of a move, going by the state that the nodes held when it began or was taken up again."""

    def __init__(self, path: Path, connections: Connections, reach: ReachableNodes, move: WantedMove) -> None:
        name, node, backup = move
        self._connections, self._reach, self._state = connections, reach, reach.state
        self._name, self._node = name, node
        self._before = FleetFile.read(path)
        self._check_names()
        self._config = revised(self._before, reach.state, Change(Apply(name), self._edit)).config
        record = reach.state.moves.get(name)
        self._backup = Path(backup or (record.backup if record else f"{name}-moved.tar")).absolute()
        self._leaving = not has_left(reach.state, name, node)
        self._restoring = self._leaving or bool(record and record.sha256 is not None)
        self._backing_up = self._leaving

    def plan(self, *, wait_idle: bool) -> Plan:
        name, config, digests = self._name, self._config, read_digests(self._config)
        observed = observe(config, self._connections, self._reach, ask_guests=False, wait_idle=wait_idle)
        departure = None
        if self._leaving:
            record, source = self._state.moves.get(name), observed.nodes.get(self._state.node_of(name))
            # While the old keeper runs, notes may have been written since the backup.
            running = source is not None and name in source.facts.keepers
            self._backing_up = running or record is None or record.sha256 is None
            request = MoveOut(name, archive=True)
            departure = pipeline.plan_for(config, self._connections, observed, request, digests)
            observed = without_workspace(observed, name)
        arrival = pipeline.plan_for(config, self._connections, observed, MoveIn(name), digests)
        plan = join_ends(departure, arrival, self._state, name)
        if self._restoring:
            notice = f"The notes and history of {name} travel in the backup {self._backup}, which is kept."
            plan = replace(plan, notices=(*plan.notices, notice), problems=plan.problems + self._problems())
        return plan

    def run(
        self, session: FleetSession, vaults: Vaults, allow: Collection[str], progress: Progress
    ) -> Iterator[Report]:
        def without_plans(event: Event) -> None:
            if event.plan is None:  # the whole move's has been shown
                progress(event)

        def apply(request: MoveStage, edit: Callable[[str], str] = self._edit) -> Report:
            return pipeline.carry_out_in(session, self._before, Change(request, edit), allow, without_plans)

        name = self._name
        # With no VM and nobody's sync, nothing is written after the backup or before the restore.
        if self._backing_up:
            # The file keeps the old node until there is a backup. Even so, an old copy catches up.
            yield apply(MoveOut(name), edit=lambda text: text)
            self._record(session, None)
            yield _as_step(f"backup {name}", partial(self._back_up, vaults), progress)
            self._record(session, _sha256(self._backup))
        if self._leaving:
            yield apply(MoveOut(name, archive=True))
        if self._restoring:
            yield apply(MoveIn(name, vault_only=True))
            yield _as_step(f"restore {name}", partial(self._restore, vaults), progress)
            with session.changing() as state:
                del state.moves[name]
        yield apply(MoveIn(name))

    def hint(self) -> str:
        where = f"The notes are safe in {self._backup}." if self._backup.exists() else "No note is lost."
        return f"{where} {move_hint(self._name, self._node, str(self._backup))}"

    def _check_names(self) -> None:
        name, node, state = self._name, self._node, self._state
        config = self._before.caught_up(state).config
        if node not in config.nodes:
            raise NotFoundError(f"The fleet has no node {node}.", suggest(node, config.nodes))
        if name not in config.workspaces:
            raise NotFoundError(f"The fleet file has no workspace {name}.", suggest(name, config.workspaces))
        record, move = state.workspaces.get(name), state.moves.get(name)
        if move and move.sha256 is not None:
            if record and record.volume != move.volume and record.node != node:
                raise UsageError(
                    f"{name} is half-way to {record.node}.", move_hint(name, record.node, move.backup)
                )
        elif record is None:
            raise NotFoundError(f"There is no workspace {name} on the nodes.", "Run `kbfleet apply`.")
        elif record.node == node and not any(archive.workspace == name for archive in state.archives):
            raise UsageError(f"{name} is on {node} already.")

    def _problems(self) -> tuple[Problem, ...]:
        """List what is wrong with the backup and the fleet file, which lie on this computer."""
        backup, record, found = self._backup, self._state.moves.get(self._name), []
        if not self._backing_up:
            if record and _sha256(backup) != record.sha256:
                found.append(
                    Problem(
                        f"{backup} is not the backup that this move wrote to {record.backup}.",
                        "Name a copy of that with `--backup`. To give the move up, take the workspace out "
                        "with `kbfleet workspace remove`: its old vault stays archived.",
                    )
                )
        elif os.path.lexists(backup) and not (record and record.backup == str(backup)):
            found.append(Problem(f"{backup} exists already.", "Name a new file with `--backup`."))
        elif not _is_writable(backup.parent):
            found.append(Problem(f"Cannot write to {backup.parent}.", "Name another place with `--backup`."))
        if not _is_writable(folder := self._before.path.resolve().parent):
            found.append(Problem(f"Cannot write the fleet file in {folder}.", "Check the folder's rights."))
        return tuple(found)

    def _edit(self, text: str) -> str:
        """Name the new node, and the vault's real size: it may be larger than the file says."""
        keys, record = ["workspaces", self._name], self._state.workspaces.get(self._name)
        declared = self._before.with_text(text).config.workspaces[self._name]
        if record and record.size > declared.vault_size:
            text = set_value(text, [*keys, "vault_size"], format_size(record.size))
        return set_value(text, [*keys, "node"], self._node)

    def _record(self, session: FleetSession, sha256: str | None) -> None:
        volume = self._state.workspaces[self._name].volume
        record = MoveRecord(node=self._node, volume=volume, backup=str(self._backup), sha256=sha256)
        with session.changing() as state:
            state.moves[self._name] = record

    def _back_up(self, vaults: Vaults) -> list[str]:
        vaults.backup(self._name, self._backup, overwrite=True)
        return []

    def _restore(self, vaults: Vaults) -> list[str]:
        name, backup, warnings = self._name, self._backup, []
        try:
            result = vaults.restore_backup(name, backup, release_tasks=True)
        except UsageError:
            if self._leaving:
                raise
            # An earlier attempt left notes there, and so may an operator have since.
            kept = backup.with_stem(f"{backup.stem}-replaced-{time.time_ns()}")
            vaults.backup(name, kept)
            warnings.append(f"The new vault was not empty. What it held is in {kept}.")
            result = vaults.restore_backup(name, backup, replace=True, release_tasks=True)
        return warnings + [f"{note.path} is only in {backup}: {note.reason}." for note in result.left_out]


def _as_step(subject: str, work: Callable[[], list[str]], progress: Progress) -> Report:
    """Do work that no plan holds, and that returns its warnings."""
    began = time.monotonic()
    progress(Event(subject, "started"))
    warnings, seconds = work(), time.monotonic() - began
    progress(Event(subject, "done", seconds=seconds))
    return Report((StepOutcome(subject, "done", seconds=seconds),), warnings=tuple(warnings))


def _is_writable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK)


def _sha256(path: Path) -> str:
    """Return the file's SHA-256, or nothing if there is no such file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
