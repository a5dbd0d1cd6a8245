"""Keeps a task's report in the vault's spool up to date, from a thread: a dead mount blocks its writer."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import replace

from kbvault.errors import VaultError
from kbvault.paths.layout import SPOOL_FOLDER
from kbvault.store.files import VaultDir
from kbwire import task_reports
from kbwire.task_reports import TaskReport

_RETRY_SECONDS = 0.25


class Reporter:
    def __init__(self, vault: str, task_id: str) -> None:
        self._vault = vault
        self._report = TaskReport(task_id, "queued")
        self._path = f"{SPOOL_FOLDER}/{task_reports.report_name(task_id)}"
        self._began: float | None = None
        self._last_written = time.monotonic()
        self._changed = threading.Event()
        self.was_heard = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)
        self._thread.start()

    @property
    def is_given_up(self) -> bool:
        """Whether the keeper has heard nothing for so long that it takes the task for interrupted."""
        return time.monotonic() - self._last_written > task_reports.SILENCE_SECONDS

    def begin(self) -> None:
        self._began, self._report = time.monotonic(), replace(self._report, state="running")
        self._changed.set()

    def tell_of_missing_vault(self) -> None:
        self._report = replace(self._report, without_vault=True)

    def end(self, outcome: str, tokens: int, answer: str, patience: float) -> None:
        """Report the end, and wait for the keeper to record it, so that the next task's notes are its own."""
        limit = task_reports.MAX_SUMMARY_CHARACTERS
        summary = answer if len(answer) <= limit else answer[: limit - 1] + "…"
        self._report = replace(self._report, state=outcome, tokens=tokens, summary=summary)
        self._changed.set()
        self._thread.join(patience)

    def _keep_reporting(self) -> None:
        while True:
            self._changed.clear()
            report, wait = self._report, _RETRY_SECONDS
            with suppress(OSError, VaultError), VaultDir(self._vault) as vault:
                self._write(vault, report)
                if report.state in task_reports.OUTCOMES:
                    while vault.status(self._path):
                        time.sleep(_RETRY_SECONDS)
                    return
                wait = task_reports.HEARTBEAT_SECONDS
            self._changed.wait(wait)

    def _write(self, vault: VaultDir, report: TaskReport) -> None:
        seconds = None if self._began is None else round(time.monotonic() - self._began)
        descriptor = vault.open(self._path, os.O_WRONLY | os.O_CREAT)
        with open(descriptor, "wb") as file:
            file.write(replace(report, seconds=seconds).to_bytes())
            file.truncate()
        self._last_written = time.monotonic()
        self.was_heard.set()
