"""The keeper as a process: builds its parts, and runs them. No part imports this module."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from kbnode import relay
from kbnode.keeper.filesystem.prepare import prepare_vault
from kbnode.keeper.sandbox import jobs
from kbnode.keeper.sandbox.control.backup import Backups
from kbnode.keeper.sandbox.control.editor import Editing
from kbnode.keeper.sandbox.control.history import HistoryOperations
from kbnode.keeper.sandbox.control.operations import Operations
from kbnode.keeper.sandbox.control.purge import Purger
from kbnode.keeper.sandbox.control.quarantine import QuarantineOperations
from kbnode.keeper.sandbox.control.server import ControlServer
from kbnode.keeper.sandbox.control.sync import SyncOperations
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.guard.inspector import Inspector
from kbnode.keeper.sandbox.guard.pending import PendingPaths
from kbnode.keeper.sandbox.guard.quarantine import Quarantine
from kbnode.keeper.sandbox.guard.watcher import Watcher
from kbnode.keeper.sandbox.history.commits import History
from kbnode.keeper.sandbox.history.live_notes import LiveNotes
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.authors import AuthorsJob
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.keeper.sandbox.publish.ratings import RatingsJob
from kbnode.keeper.sandbox.publish.review import ReviewJob
from kbnode.keeper.sandbox.publish.status import StatusReporter
from kbnode.keeper.sandbox.publish.task_runs import TaskRuns
from kbnode.keeper.sandbox.publish.tasks import TaskLog
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.sandbox.threads import Job, Threads
from kbnode.keeper.sandbox.timings import Timings
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed
from kbvault.store.files import VaultDir
from kbvault.store.lock import try_lock

if TYPE_CHECKING:
    from kbnode.keeper.sandbox.publish.memory import MemoryJob


class Keeper:
    def __init__(self, workspace: Workspace, timings: Timings) -> None:
        self.workspace, self.timings, self.threads = workspace, timings, Threads()
        self.vault = vault = VaultDir(workspace.vault)
        prepare_vault(workspace, vault)
        self.history = History(workspace.state / "history.git")
        self.history.open()
        self.pending = PendingPaths(timings)
        self.watcher = watcher = Watcher(vault, self.pending)
        self.publisher = Publisher(vault, workspace.gid)
        self.tasks = TaskLog(workspace, self.publisher)
        self.usage = usage = UsageLog(workspace, vault, timings, watcher.spool_changed)
        self.quarantine = quarantine = Quarantine(
            vault, workspace.state / "quarantine", workspace.quarantine_size
        )
        self.recorder = recorder = Recorder(self.history, workspace.history_size, timings, usage.claimant)
        self.tracked = tracked = TrackedNotes(workspace, self.history, recorder, usage.reported_writes())
        inspector = Inspector(
            workspace, vault, timings, self.pending, tracked, quarantine, watcher.drain, recorder.content
        )
        self.guard = guard = Guard(vault, timings, self.pending, tracked, inspector, recorder, watcher.drain)
        self.ratings = RatingsJob(
            vault, self.history, recorder, tracked, guard, self.publisher, self.threads.stopping
        )
        guard.on_caught_up.append(self.ratings.catch_up)
        self.review = ReviewJob(
            workspace, vault, tracked, usage, self.ratings, self.publisher, self.threads.stopping
        )
        self.editing = Editing(vault, tracked, guard, timings.lock)
        self.task_runs = TaskRuns(self.tasks, usage, self.history, partial(guard.catch_up, sweep=False))
        self.status = StatusReporter(
            workspace, vault, tracked, recorder, guard, quarantine, usage, watcher, self.threads.job_failures
        )
        self._loops = (watcher, guard, recorder, quarantine)

    def operations(self) -> Operations:
        workspace, vault, history, tracked = self.workspace, self.vault, self.history, self.tracked
        guard, editing, notes = self.guard, self.editing, LiveNotes(vault, tracked)
        usage, tasks = self.usage, self.tasks
        return Operations(
            workspace.state,
            self.status,
            HistoryOperations(workspace, history, tracked, guard, editing, notes),
            QuarantineOperations(tracked, guard, editing, self.quarantine),
            Purger(
                history,
                tracked,
                guard,
                editing,
                self.quarantine,
                usage,
                tasks,
                notes,
                self.ratings,
                self.review,
            ),
            Backups(
                workspace, vault, history, self.recorder, guard, editing, usage, tasks, notes, self.ratings
            ),
            SyncOperations(vault, history, self.recorder, guard, editing, notes, workspace.entrances),
            tasks,
            self.task_runs,
            usage,
            self.review,
        )

    @cached_property
    def memory(self) -> "MemoryJob":
        """Made by its own job, so that the guard does not wait for it at the start."""
        return self.new_memory_job()

    def new_memory_job(self) -> "MemoryJob":
        from kbnode.keeper.sandbox.publish.memory import MemoryJob

        parts = self.tracked, self.history, self.usage, self.publisher
        return MemoryJob(self.workspace, self.vault, self.timings, *parts, self.threads.stopping)

    def jobs(self) -> list[Job]:
        workspace, publisher = self.workspace, self.publisher
        authors = AuthorsJob(self.history, self.recorder, self.tracked, publisher, self.threads.stopping)
        presence = self.usage, self.watcher, self.task_runs
        return [
            Job("workspace", 30, partial(jobs.publish_workspace, workspace, publisher, self.tasks)),
            Job("presence", 1, partial(jobs.publish_presence, workspace, publisher, *presence)),
            Job("memory", 1, lambda: self.memory.turn()),
            Job("authors", 1, authors.turn),
            Job("ratings", 1, self.ratings.turn),
            Job("review", 1, self.review.turn),
            Job("housekeeping", 3600, self.keep_house),
            Job("status", 5, self.status.write),
        ]

    def keep_house(self) -> None:
        self.usage.collect()
        jobs.empty_old_trash(self.vault, self.quarantine, self.timings.trash)
        if self.recorder.full:  # its oldest versions may have aged enough to go
            self.guard.use_freed_room()
        self.tracked.save()

    def start(self) -> None:
        # Servers reload the settings when a journal starts, so these are published first.
        self.threads.run_once(self.jobs()[0])
        self.watcher.recover()
        for part in self._loops:
            self.threads.spawn(type(part).__name__, part.run)
        for job in self.jobs():
            self.threads.repeat(job)

    def stop(self) -> None:
        self.threads.stopping.set()
        for part in self._loops:
            part.wake()
        self.threads.join()
        try:
            # The evidence of who wrote what lives only in memory.
            self.guard.catch_up(sweep=False)
            self.quarantine.store_held()
            self.tracked.save()
        finally:
            self.watcher.close()
            self.status.write(running=False)


def serve(workspace: Workspace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    os.umask(0o022)
    with running(workspace) as keeper:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: keeper.threads.stopping.set())
        keeper.threads.stopping.wait()
    return int(keeper.threads.crashed)


@contextmanager
def running(workspace: Workspace, timings: Timings | None = None) -> Iterator[Keeper]:
    socket_path = relay.keeper_socket(workspace.name)
    socket_path.parent.mkdir(parents=True, exist_ok=True)
    workspace.state.mkdir(parents=True, exist_ok=True)
    with (workspace.state / "keeper.lock").open("wb") as only_one:
        if not try_lock(only_one.fileno()):
            raise OperationFailed(f"Another keeper is already running for {workspace.name}.")
        keeper = Keeper(workspace, timings or Timings())
        control = ControlServer(workspace, keeper.operations(), socket_path)
        keeper.start()
        keeper.threads.spawn("control", control.run)
        try:
            yield keeper
        finally:
            keeper.threads.stopping.set()
            control.wake()
            keeper.stop()
