"""One running keeper: its parts, its threads, and the few things that need several parts at once."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from kbvault.api.keeper.workspace import Timings, Workspace
from kbvault.errors import LockTimeout
from kbvault.keeper.filesystem.prepare import prepare_vault
from kbvault.keeper.sandbox.control.editor import Editor
from kbvault.keeper.sandbox.guard.guard import Guard
from kbvault.keeper.sandbox.guard.inspector import Inspector
from kbvault.keeper.sandbox.guard.pending import PendingPaths
from kbvault.keeper.sandbox.guard.quarantine import Quarantine
from kbvault.keeper.sandbox.guard.watcher import Watcher
from kbvault.keeper.sandbox.history.commits import Author, History
from kbvault.keeper.sandbox.history.recorder import Recorder
from kbvault.keeper.sandbox.history.tracked import TrackedNotes
from kbvault.keeper.sandbox.jobs import JOBS, Job
from kbvault.keeper.sandbox.publish.publisher import Publisher
from kbvault.keeper.sandbox.publish.status import write_status
from kbvault.keeper.sandbox.publish.tasks import TaskLog
from kbvault.keeper.sandbox.publish.usage import UsageLog
from kbvault.store.files import VaultDir
from kbvault.store.lock import vault_lock

if TYPE_CHECKING:
    from kbvault.keeper.sandbox.publish.memory import MemoryJob

log = logging.getLogger(__name__)
_STOP_SECONDS = 20.0


class Keeper:
    def __init__(self, workspace: Workspace, timings: Timings | None = None) -> None:
        self.workspace = workspace
        self.timings = timings = timings or Timings()
        self.started = int(time.time())
        self.stopping = threading.Event()
        self.crashed = False
        self.job_failures: dict[str, str] = {}
        self._threads: list[threading.Thread] = []
        self._one_editor = threading.RLock()

        self.vault = vault = VaultDir(workspace.vault)
        prepare_vault(workspace, vault)
        self.history = History(workspace.state / "history.git")
        self.history.open()
        self.pending = PendingPaths(timings)
        self.watcher = Watcher(vault, self.pending)
        self.publisher = Publisher(vault, workspace.gid)
        self.tasks = TaskLog(workspace, self.publisher)
        self.usage = UsageLog(workspace, vault, timings, self.watcher.spool_changed)
        self.quarantine = Quarantine(vault, workspace.state / "quarantine", workspace.quarantine_size)
        self.recorder = Recorder(self.history, workspace.history_size, timings, self.usage.claimant)
        self.tracked = TrackedNotes(workspace, self.history, self.recorder)
        inspector = Inspector(
            workspace, vault, timings, self.pending, self.tracked, self.quarantine, self.watcher.drain
        )
        self.guard = Guard(vault, timings, self.pending, self.tracked, inspector, self.recorder)

    @cached_property
    def memory(self) -> "MemoryJob":
        """Made by its own job, so that the guard does not wait for it at the start."""
        from kbvault.keeper.sandbox.publish.memory import MemoryJob

        return MemoryJob(self)

    def start(self, jobs: Sequence[Job] = JOBS) -> None:
        # Servers reload the settings when a journal starts, so these go first.
        self._run_once(JOBS[0])
        self.watcher.recover()
        for part in (self.watcher, self.guard, self.recorder, self.quarantine):
            self.spawn(type(part).__name__, part.run)
        for job in jobs:
            self.spawn(job.name, partial(self._repeat, job))

    def spawn(self, name: str, loop: Callable[[threading.Event], None]) -> None:
        """Run a loop until the keeper stops. If it fails the keeper stops, for systemd to start it afresh."""

        def run() -> None:
            try:
                loop(self.stopping)
            except Exception:
                log.exception("%s failed", name)
                self.crashed = True
                self.stopping.set()

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        self.stopping.set()
        for part in (self.watcher, self.guard, self.recorder, self.quarantine):
            part.wake()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        try:
            # The evidence of who wrote what lives only in memory.
            self.catch_up(sweep=False)
            self.quarantine.store_held()
            with self.guard.lock:
                self.tracked.save()
        finally:
            self.watcher.close()
            write_status(self, running=False)

    def catch_up(self, *, sweep: bool = True) -> None:
        """Bring the guard and the history up to this instant."""
        self.watcher.drain()
        self.guard.catch_up(sweep=sweep)

    @contextmanager
    def editing(self, author: Author, *, insist: bool = False) -> Iterator[Editor]:
        """Change notes under the vault's lock; on the way out, the changes are committed.

        Raises `LockTimeout` if a guest keeps the lock, unless `insist` says to go ahead without it.
        """
        editor = Editor(self.vault, self.tracked, author)
        with self._one_editor:
            try:
                with ExitStack() as stack:
                    with suppress(*([LockTimeout] if insist else [])):
                        self._take_lock(stack)
                    self.catch_up()
                    yield editor
            finally:
                if editor.announced:
                    self.catch_up()
                for key in editor.announced:
                    self.tracked.expected.pop(key, None)

    def _take_lock(self, stack: ExitStack) -> None:
        try:
            stack.enter_context(vault_lock(self.vault, self.timings.lock))
        except BlockingIOError:  # a guest keeps its delegation on the lock's file
            raise LockTimeout("A VM will not let go of the vault's lock. Try again in two minutes.") from None

    def _repeat(self, job: Job, stop: threading.Event) -> None:
        self._run_once(job)
        while not stop.wait(job.every):
            self._run_once(job)

    def _run_once(self, job: Job) -> None:
        try:
            job.run(self)
        except Exception as error:
            if self.job_failures.get(job.name) != str(error):
                log.exception("the job %s failed", job.name)
            self.job_failures[job.name] = str(error)
        else:
            self.job_failures.pop(job.name, None)
