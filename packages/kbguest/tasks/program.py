"""Runs a task's program, and reads its answer.

It leaves in the task's record `prompt`, `log`, `answer`, `session` and, if it was asked to save, `reminder`.
An agent does one task at a time, so its tokens and its notes are that task's.
"""

import json
import os
import select
import signal
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path
from typing import IO, cast

from kbguest.adapters import Adapter, FinalAnswer, adapter_for
from kbguest.output_files import OutputFile, ends_of
from kbguest.tasks.folders import TaskFolders
from kbvault.paths import layout
from kbvault.server.task_marks import TaskMarks
from kbvault.store.locations import Locations
from kbwire.programs import ProgramSettings
from kbwire.tasks import MAX_LINKS, MAX_RESULT_BYTES
from kbwire.tasks.orders import Ending, Order, Outcome

SAVE = (
    "If this task taught you something that would spare another agent time, such as an error with its cure "
    "or what you tried in vain, save it with write_note, and rate any fix that you used with rate_note; "
    "otherwise answer no."
)
_SAVE_SECONDS = 300
_SAVE_TOKENS = 100_000  # which that turn may use beyond as many as the task did
_COUNT_SECONDS = 1.0
_FIND_SECONDS = 20
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 5  # between asking a program to end and killing it
_SETTLE_SECONDS = 0.25  # for the vault service to write down who deleted or moved a note
_LAST_WORDS = 1500  # characters of the log that stand for the answer of a program that gave none


class ProgramRun:
    def __init__(
        self,
        order: Order,
        folders: TaskFolders,
        settings: ProgramSettings,
        vault: Locations,
        stopped: Callable[[], str],
    ) -> None:
        self._order, self._folders, self._settings, self._stopped = order, folders, settings, stopped
        self._record, self._vault, self._marks = folders.record, vault.vault, TaskMarks(vault)
        self._adapter = adapter_for(settings)
        self._deadline = time.monotonic() + order.timeout
        self._lost_bytes = {"log": 0, "output": 0}

    def why_to_stop(self) -> str:
        return self._stopped() or ("timed out" if time.monotonic() > self._deadline else "")

    def failure(self, text: str) -> Ending:
        if outcome := self.why_to_stop():
            return Ending(cast(Outcome, outcome))
        with suppress(OSError):
            (self._record / "answer").write_text(text, "utf-8", "replace")
            return Ending("failed")
        return Ending("failed", notices=(text,))

    def to_its_end(self) -> Ending:
        if self.why_to_stop():
            return self.failure("")
        self._marks.begin()
        try:
            outcome, without_vault = self._run()
            time.sleep(_SETTLE_SECONDS * self._marks.has("changed"))
            read = tuple(self._marks.notes_read()[:MAX_LINKS])
        finally:
            self._marks.end()
        cause = f"at the limit of {MAX_RESULT_BYTES >> 20} MiB or on a full disk"
        notices = [
            f"The last {size:,} bytes of its {name} were cut, {cause}."
            for name, size in self._lost_bytes.items()
            if size
        ]
        outcome = "failed" if outcome == "done" and self._lost_bytes["output"] else outcome
        return Ending(cast(Outcome, outcome), notices=tuple(notices), read=read, without_vault=without_vault)

    def _run(self) -> tuple[str, bool]:
        """Return the outcome, and whether the program lacked the vault."""
        order, record, adapter = self._order, self._record, self._adapter
        session, text = "", order.prompt
        if order.resume and not self._settings.command:
            session, unheard = _left_by(self._folders.of(order.resume).record, adapter)
            text = unheard + text
        (record / "session").write_text(session or adapter.new_session)
        began, program = time.time(), self._start(text, session, "prompt")
        outcome = self._supervise(program, self.why_to_stop, record / "output")
        answer = _answer_in(record / "output", adapter)
        outcome = outcome or ("done" if answer.succeeded and program.returncode == 0 else "failed")
        if outcome == "failed" and not str(answer.text).strip():
            last_words = ends_of(record / "log")[-_LAST_WORDS:].strip()
            text = f"The program ended with status {program.returncode}.\n{last_words}".strip()
            (record / "answer").write_text(text, "utf-8")
        elif self._settings.command:
            (record / "output").replace(record / "answer")
        else:
            (record / "answer").write_text(str(answer.text), "utf-8", "replace", newline="")
        without_vault = answer.is_stored and not self._marks.reached_vault
        if outcome == "done" and answer.session and not without_vault and self._is_worth_asking(began):
            with suppress(OSError):
                self._ask_to_save(str(answer.session))
        return outcome, without_vault

    def _is_worth_asking(self, began: float) -> bool:
        is_wanted = "save" in self._settings.reminders and self._marks.has_unsaved_lesson
        return is_wanted and not self._stopped() and not _has_edited_notes(self._vault, began)

    def _ask_to_save(self, session: str) -> None:
        """One more turn, of which only the notes and the tokens count."""
        most, deadline = 2 * self._tokens() + _SAVE_TOKENS, time.monotonic() + _SAVE_SECONDS

        def why_to_stop() -> str:
            is_over = time.monotonic() > deadline or self._tokens() > most
            return self.why_to_stop() or ("timed out" if is_over else "")

        self._supervise(self._start(SAVE, session, "reminder"), why_to_stop, None, _COUNT_SECONDS)

    def _start(self, text: str, session: str, file_name: str) -> "subprocess.Popen[bytes]":
        order, settings, adapter = self._order, self._settings, self._adapter
        (self._record / file_name).write_text(text, "utf-8", newline="")
        own = {"KB_TASK": order.id, "KB_RESUME": order.resume, "KB_MODEL": settings.model}
        own |= {"KB_OUT": str(self._folders.out), "PWD": str(self._folders.work)}
        own["KB_CONTEXT_TOKENS"] = str(settings.context_tokens or "")
        own["KB_OUTPUT_TOKENS"] = str(settings.output_tokens or "")
        with (self._record / file_name).open("rb") as prompt:
            return subprocess.Popen(
                adapter.command(text, session),
                stdin=prompt,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self._folders.work,
                env=os.environ | settings.environment | adapter.environment | own,
                start_new_session=True,
            )

    def _supervise(
        self,
        program: "subprocess.Popen[bytes]",
        why_to_stop: Callable[[], str],
        output_file: Path | None,
        every: float = _POLL_SECONDS,
    ) -> str:
        """Wait for the program, and return why it was stopped, if it was."""
        log, output = OutputFile(self._record / "log"), OutputFile(output_file or Path(os.devnull))
        copiers = [
            threading.Thread(target=_copy, args=arguments, daemon=True)
            for arguments in ((program.stdout, log, output), (program.stderr, log))
        ]
        with closing(log), closing(output), open(os.pidfd_open(program.pid), "rb", buffering=0) as exit_of:
            for copier in copiers:
                copier.start()
            outcome = ""
            while not (outcome or select.select([exit_of], [], [], every)[0]):
                outcome = why_to_stop()
            for number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                    os.killpg(program.pid, number)
                with suppress(subprocess.TimeoutExpired):
                    program.wait(_GRACE_SECONDS)
            for copier in copiers:
                copier.join(
                    _GRACE_SECONDS
                )  # a process that left the group may hold the pipe until systemd ends it
        self._lost_bytes["log"] += log.lost_bytes
        self._lost_bytes["output"] += output.lost_bytes
        return outcome

    def _tokens(self) -> int:
        """Return what the task has used so far."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        if gateway := self._settings.gateway:
            with suppress(OSError, HTTPException), direct.open(gateway, timeout=5) as reply:
                return int(json.load(reply)["task_tokens"])
        return 0


def _has_edited_notes(vault: str, since: float) -> bool:
    """Whether the agent wrote a note as a plain file. Another process looks, since a mount may hang."""
    notes = ["-name", "*.md", "!", "-path", f"*/{layout.WORKSPACE_FOLDER}/*"]
    recent = ["-uid", str(os.geteuid()), "-newermt", f"@{since}"]
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["find", "-H", vault, *notes, *recent, "-print", "-quit"]
        return bool(subprocess.run(command, capture_output=True, timeout=_FIND_SECONDS, check=False).stdout)
    return False


def _answer_in(file: Path, adapter: Adapter) -> FinalAnswer:
    try:
        return adapter.answer(ends_of(file), file.parent)
    except (AttributeError, TypeError):  # JSON of another shape than the pinned version's
        return FinalAnswer(False, "")


def _left_by(folder: Path, adapter: Adapter) -> tuple[str, str]:
    """Return an earlier task's session, and its prompt if it ended before its program had stored that.

    The log is written as it comes, so it names the session even if the worker died.
    """
    answer = _answer_in(folder / "log", adapter)
    if answer.is_stored and answer.session:
        return str(answer.session), ""
    return ends_of(folder / "session"), ends_of(folder / "prompt") + "\n\n"


def _copy(source: IO[bytes], *files: OutputFile) -> None:
    while data := os.read(source.fileno(), 65536):
        for file in files:
            file.write(data)
