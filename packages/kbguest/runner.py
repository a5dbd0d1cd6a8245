"""Runs one task, as the main process of its systemd unit.

Its folder holds `task.json` from the provisioner, `cancelled` if it was, and from here `prompt`, `log`,
`answer`, `session` and, if it was asked to save, `reminder`. An agent does one task at a time, so its
tokens and its notes are that task's.
"""

import json
import os
import signal
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import IO

from kbguest.adapters import Adapter, FinalAnswer, adapter_for
from kbguest.capped_log import CappedLog
from kbguest.reporter import Reporter
from kbvault.paths import layout
from kbvault.server.task_marks import TaskMarks
from kbvault.store.locations import Locations
from kbvault.store.lock import try_lock
from kbwire.programs import WORK_FOLDER, ProgramSettings, TaskOrder
from kbwire.task_reports import SILENCE_SECONDS, task_key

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
_SETTLE_SECONDS = 1.5  # for the vault service to write down what the program's sessions used
_STOPPING_SECONDS = 15  # for the last report, while the VM shuts down
_LAST_WORDS = 1500  # characters of the log that stand for the answer of a program that gave none


class TaskRunner:
    def __init__(self, folder: Path, settings: ProgramSettings, locations: Locations) -> None:
        self._folder, self._settings, self._vault = folder, settings, locations.vault
        self._marks = TaskMarks(locations)
        self._task = TaskOrder.from_dict(json.loads((folder / "task.json").read_bytes()))
        self._is_stopping = False

    def run(self) -> None:
        try:
            (self._folder / "log").touch(exist_ok=False)
        except FileExistsError:
            return  # the same id never runs twice
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_stopping", True))
        self._reporter = Reporter(self._vault, self._task.id)
        with (self._folder.parent / "queue.lock").open("wb") as queue:
            while not (outcome := self._stopped()) and not (
                self._reporter.was_heard.is_set() and try_lock(queue.fileno())
            ):
                time.sleep(_POLL_SECONDS)
            outcome, tokens, answer = (outcome, 0, "") if outcome else self._work()
            with suppress(OSError):  # a full disk must not keep the outcome back
                (self._folder / "answer").write_text(answer, errors="replace")
            patience = _STOPPING_SECONDS if self._is_stopping else SILENCE_SECONDS
            self._reporter.end(outcome, tokens, answer, patience)

    def _stopped(self) -> str:
        if (self._folder / "cancelled").exists():
            return "cancelled"
        return "interrupted" if self._is_stopping or self._reporter.is_given_up else ""

    def _work(self) -> tuple[str, int, str]:
        self._reporter.begin()
        self._tokens_before = self._tokens_by_day()
        try:
            self._marks.begin()
            outcome, answer = self._run_program()
        except OSError as error:
            outcome, answer = "failed", f"The task could not be run: {error}."
        self._marks.end()
        with suppress(OSError):
            (self._folder / "output").unlink()
        time.sleep(_SETTLE_SECONDS)
        return outcome, self._tokens(), answer

    def _run_program(self) -> tuple[str, str]:
        task, folder, adapter = self._task, self._folder, adapter_for(self._settings)
        session, text = "", task.prompt
        if task.resume and not self._settings.command:
            earlier = folder.parent / task_key(task.resume)
            if not (earlier / "prompt").exists():
                return "failed", f"Task {task.resume} left no session on this VM, so it cannot be resumed."
            session, unheard = _left_by(earlier, adapter)
            text = unheard + text
        (folder / "session").write_text(session or adapter.new_session)
        began, deadline = time.time(), time.monotonic() + task.timeout
        program = self._start(adapter, text, session, "prompt")
        outcome = self._supervise(program, deadline)
        answer = _answer_in(folder / "output", adapter)
        outcome = outcome or ("done" if answer.succeeded and program.returncode == 0 else "failed")
        text = str(answer.text).strip()
        if outcome == "failed" and not text:
            last_words = (folder / "log").read_text("utf-8", "replace")[-_LAST_WORDS:].strip()
            text = f"The program ended with status {program.returncode}.\n{last_words}".strip()
        if answer.is_stored and not self._marks.reached_vault:
            self._reporter.tell_of_missing_vault()
        elif outcome == "done" and answer.session and self._is_worth_asking(began):
            with suppress(OSError):
                self._ask_to_save(adapter, str(answer.session), deadline)
        return outcome, text

    def _is_worth_asking(self, began: float) -> bool:
        is_wanted = "save" in self._settings.reminders and self._marks.has_unsaved_lesson
        return is_wanted and not self._stopped() and not _has_edited_notes(self._vault, began)

    def _ask_to_save(self, adapter: Adapter, session: str, deadline: float) -> None:
        """One more turn, of which only the notes and the tokens count."""
        most = 2 * self._tokens() + _SAVE_TOKENS
        program = self._start(adapter, SAVE, session, "reminder")
        self._supervise(program, min(deadline, time.monotonic() + _SAVE_SECONDS), most)

    def _start(self, adapter: Adapter, text: str, session: str, file_name: str) -> "subprocess.Popen[bytes]":
        task, settings, workplace = self._task, self._settings, Path.home() / WORK_FOLDER
        workplace.mkdir(exist_ok=True)
        (self._folder / file_name).write_text(text, encoding="utf-8")
        own = {"KB_TASK": task.id, "KB_RESUME": task.resume, "KB_MODEL": settings.model}
        own["KB_CONTEXT_TOKENS"] = str(settings.context_tokens or "")
        own["KB_OUTPUT_TOKENS"] = str(settings.output_tokens or "")
        with (self._folder / file_name).open("rb") as prompt:
            return subprocess.Popen(
                adapter.command(text, session),
                stdin=prompt,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=workplace,
                env=os.environ | settings.environment | adapter.environment | own,
                start_new_session=True,
            )

    def _supervise(self, program: "subprocess.Popen[bytes]", deadline: float, most_tokens: int = 0) -> str:
        """Wait for the program, and return why it was stopped, if it was."""
        log, output = CappedLog(self._folder / "log"), CappedLog(self._folder / "output")
        copiers = [
            threading.Thread(target=_copy, args=arguments, daemon=True)
            for arguments in ((program.stdout, log, output), (program.stderr, log))
        ]
        for copier in copiers:
            copier.start()
        outcome = ""
        while not outcome and program.poll() is None:
            time.sleep(_COUNT_SECONDS if most_tokens else _POLL_SECONDS)
            is_over = time.monotonic() > deadline or (most_tokens and self._tokens() > most_tokens)
            outcome = self._stopped() or ("timed out" if is_over else "")
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(program.pid, number)
                program.wait(_GRACE_SECONDS)
        for copier in copiers:
            copier.join(1)  # a process that left the group may hold the pipe until systemd ends it
        log.close()
        output.close()
        return outcome

    def _tokens(self) -> int:
        """Return what the task has used so far."""
        before, now = self._tokens_before, self._tokens_by_day()
        if before is None or now is None:
            return 0
        return max(0, sum(count - before.get(day, 0) for day, count in now.items()))

    def _tokens_by_day(self) -> dict[str, int] | None:
        if not self._settings.gateway:
            return None
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, HTTPException), direct.open(self._settings.gateway, timeout=5) as reply:
            return dict(json.load(reply)["tokens"])
        return None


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
        return adapter.answer(file.read_text("utf-8", "replace"), file.parent)
    except (AttributeError, TypeError):  # JSON of another shape than the pinned version's
        return FinalAnswer(False, "")


def _left_by(folder: Path, adapter: Adapter) -> tuple[str, str]:
    """Return an earlier task's session, and its prompt if it ended before its program had stored that.

    The log is written as it comes, so it names the session even if the runner died.
    """
    answer = _answer_in(folder / "log", adapter)
    if answer.is_stored and answer.session:
        return str(answer.session), ""
    given = (folder / "session").read_text() if (folder / "session").exists() else ""
    return given, (folder / "prompt").read_text("utf-8") + "\n\n"


def _copy(source: IO[bytes], *logs: CappedLog) -> None:
    while data := os.read(source.fileno(), 65536):
        for log in logs:
            with suppress(OSError):  # on a full disk, the program must still be read from
                log.write(data)
