"""Waits for one task and does it, as the main process of a systemd unit.

It then exits: systemd ends whatever the task left running, and starts the next worker with the settings and
the release of that moment. The node hands a running task out again, so a worker that is killed loses nothing
that its successor could still send.

A task's record holds `begun` from just before its program starts, and `ending` once its results are whole.
"""

import json
import signal
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from kbguest.output_files import ends_of
from kbguest.tasks import inputs
from kbguest.tasks.folders import TaskFolders, remove
from kbguest.tasks.node import LogSender, TaskGone, TaskService
from kbguest.tasks.program import ProgramRun
from kbguest.tasks.repository import StepFailed
from kbguest.tasks.results import PARTS, TaskResults
from kbvault.store import state_files
from kbvault.store.locations import Locations
from kbvault.store.lock import try_lock
from kbwire.programs import ProgramSettings
from kbwire.tasks.orders import MAX_NOTICES, Ending, Order

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_READY_SECONDS = 0.5
_LONGEST_NOTICE = 1000


def work(records: Path, ready: Path, read_settings: Callable[[], ProgramSettings], vault: Locations) -> None:
    """`ready` is a file that apply removes while it changes this VM's program, and then makes anew."""
    stopping, readiness = threading.Event(), _readiness(ready)
    with (records / "worker.lock").open("wb") as only_one:
        while _readiness(ready) == readiness:
            is_able = readiness and _is_mounted(vault) and try_lock(only_one.fileno())
            if is_able and TaskFolders(records, "").has_room():
                settings = read_settings()
                service = TaskService(settings.queue, stopping)
                if order := service.take(_BOOT_ID.read_text().strip()):
                    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
                    Assignment(order, TaskFolders(records, order.id), service, stopping).do(settings, vault)
                    return
            else:
                stopping.wait(_READY_SECONDS)


class Assignment:
    def __init__(
        self, order: Order, folders: TaskFolders, service: TaskService, stopping: threading.Event
    ) -> None:
        self._order, self._folders, self._service, self._stopping = order, folders, service, stopping
        self._record = folders.record
        self._record.mkdir(exist_ok=True)
        (self._record / "log").touch()
        self._log = LogSender(service, order, self._record / "log")

    def do(self, settings: ProgramSettings, vault: Locations) -> None:
        with closing(self._log), suppress(TaskGone):
            self._log.flush()  # which tells whether it has been cancelled
            saved = self._record / "ending"
            if saved.exists():
                ending = Ending.from_dict(json.loads(saved.read_bytes()))
            else:
                ending = self._with_results(self._run(settings, vault))
                with suppress(OSError):  # a full disk must not keep the outcome back
                    state_files.replace(saved, ending.to_json().encode(), durable=True)
            self._send(ending)
        if not self._stopping.is_set():
            self._shrink()

    def _stopped(self) -> str:
        if self._log.is_cancelled:
            return "cancelled"
        return "interrupted" if self._stopping.is_set() or self._log.is_gone else ""

    def _run(self, settings: ProgramSettings, vault: Locations) -> Ending:
        if self._order.is_from_earlier_boot or (self._record / "begun").exists():
            return Ending("cancelled" if self._log.is_cancelled else "interrupted")
        run = ProgramRun(self._order, self._folders, settings, vault, self._stopped)
        try:
            inputs.prepare(self._order, self._folders, self._service, settings.gateway, run.why_to_stop)
            (self._record / "begun").touch()
            self._folders.sync()
            return run.to_its_end()
        except (StepFailed, OSError) as error:
            return run.failure(f"The task could not be run. {str(error).rstrip('.')}.")

    def _with_results(self, ending: Ending) -> Ending:
        results = TaskResults(self._folders)
        results.gather()
        self._folders.sync()
        notices = [
            notice.encode(errors="replace").decode()[:_LONGEST_NOTICE]
            for notice in (*ending.notices, *results.notices)
        ]
        outcome = "failed" if ending.outcome == "done" and not results.are_whole else ending.outcome
        return replace(ending, outcome=outcome, notices=tuple(notices[:MAX_NOTICES]), commit=results.commit)

    def _send(self, ending: Ending) -> None:
        for part in PARTS:
            if self._log.is_gone:
                return
            if (self._record / part).exists():
                self._service.upload(self._order, part, self._record / part)
        while not self._service.end(self._order, replace(ending, log_bytes=self._log.flush())):
            pass

    def _shrink(self) -> None:
        """Keep only what a later task needs to resume this one."""
        remove(self._folders.out)
        for name in (*PARTS, "output"):
            (self._record / name).unlink(missing_ok=True)
        with suppress(OSError):
            state_files.replace(self._record / "log", ends_of(self._record / "log").encode())


def _readiness(ready: Path) -> int:
    return ready.stat().st_mtime_ns if ready.exists() else 0


def _is_mounted(vault: Locations) -> bool:
    """Asking the vault itself would hang on a dead mount."""
    return not vault.require_mount or f" {vault.vault} " in Path("/proc/self/mounts").read_text()
