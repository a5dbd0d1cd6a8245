"""What a task has done with the vault, left as small files on the VM's own disk for the task's worker.

The service, a lone `kb serve` and the `kb` command all leave them. Their folder exists only during a task.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from kbvault.paths import layout
from kbvault.store.locations import Locations
from kbvault.text.error_lines import signatures_of
from kbvault.tools.call import Answer
from kbvault.tools.registry import Tool
from kbvault.tools.session import TASK_READS

Mark = Literal["connected", "answered", "unanswered", "changed", "new-error", "used-fix"]


class TaskMarks:
    def __init__(self, config: Locations) -> None:
        self._folder = Path(config.cache, TASK_READS).parent

    def begin(self) -> None:
        self.end()
        with suppress(OSError):  # with no cache the server cannot work either, and the task will say so
            self._folder.mkdir(parents=True, exist_ok=True)

    def end(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def add(self, mark: Mark) -> None:
        with suppress(OSError):
            (self._folder / mark).touch()

    def has(self, mark: Mark) -> bool:
        return (self._folder / mark).exists()

    def add_call(self, tool: Tool, arguments: dict[str, object], answer: Answer) -> None:
        if not self._folder.exists():
            return
        self.add("unanswered" if answer.is_outage else "answered")
        if answer.outcome != "done":
            return
        if not tool.read_only:
            self.add("changed")
        elif answer.data.get("best_fix") or _is_fix(tool, answer):
            self.add("used-fix")
        elif answer.data.get("match") != "same" and signatures_of(str(arguments.get("query", ""))):
            self.add("new-error")

    def notes_read(self) -> list[str]:
        with suppress(OSError):
            text = (self._folder.parent / TASK_READS).read_text("utf-8", "replace")
            return list(dict.fromkeys(text.splitlines()))
        return []

    @property
    def reached_vault(self) -> bool:
        return self.has("answered") or (self.has("connected") and not self.has("unanswered"))

    @property
    def has_unsaved_lesson(self) -> bool:
        return (self.has("new-error") or self.has("used-fix")) and not self.has("changed")


def _is_fix(tool: Tool, answer: Answer) -> bool:
    return tool.name == "read_note" and layout.kind_of(answer.data.get("path", "")) == "fixes"
