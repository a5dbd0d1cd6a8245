"""Tasks: their limits, and the records that pass between the operator, the task service and a VM."""

import hashlib
import re

TASKS_PORT = 7782
SERVICE_UID = 69_999  # below the ids that a fleet hands out, and fixed, so that a keeper can know it

MAX_PROMPT_BYTES = 100_000  # some programs take it as one argument, which Linux limits to 128 KiB
MAX_INPUT_BYTES = MAX_RESULT_BYTES = 256 << 20
MAX_WAITING = 10_000
MAX_SUMMARY_CHARACTERS = 4000  # of an answer, in a listing and in the vault
MAX_LINKS = 50
MAX_FILES = 100_000
LONGEST_TASK_DAYS = 7
SILENCE_SECONDS = 180.0  # after which the node takes a running task for interrupted

ID = re.compile(r"[A-Za-z0-9][\w.:@/-]{0,99}", re.ASCII)
WITHHELD = "(Withheld, since it holds"  # opens what stands for a text with a secret
DELETED = "Its results were deleted"  # opens the notice of that
_TITLE_CHARACTERS = 120


def folder_name(task_id: str) -> str:
    """Name a task's folder on its VM. Its id may hold characters that a folder's name cannot."""
    return hashlib.sha256(task_id.encode(errors="replace")).hexdigest()[:32]


def title_of(prompt: str) -> str:
    line = prompt.strip().splitlines()[0]
    start = line[:_TITLE_CHARACTERS]
    return line if start == line else (start.rpartition(" ")[0] or start) + "…"
