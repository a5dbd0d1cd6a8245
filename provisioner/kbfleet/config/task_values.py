"""What a task is given, as people type it in a command or in a schedule."""

import re
from datetime import timedelta

from kbvault.text.spans import span_seconds
from kbwire.tasks import LONGEST_TASK_DAYS, MAX_PROMPT_BYTES
from kbwire.tasks.orders import Repository

_REMOTE = re.compile(r"([A-Za-z0-9-]+):/?(\w[\w.~/+-]{0,499})(?:@(\w[\w.@/+-]{0,199}))?", re.ASCII)


def check_prompt(prompt: str) -> str:
    if not prompt.strip():
        raise ValueError("The prompt is empty. Say what the agent should do.")
    if len(prompt.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise ValueError(
            f"The prompt is over the limit of {MAX_PROMPT_BYTES:,} bytes. Put the rest in a note or a file."
        )
    if re.search("[\0\ud800-\udfff]", prompt):
        raise ValueError("The prompt is not text in UTF-8. Save it as UTF-8.")
    return prompt


def time_limit(timeout: str | timedelta) -> int:
    seconds = int(timeout.total_seconds()) if isinstance(timeout, timedelta) else span_seconds(timeout)
    if not seconds or not 0 < seconds <= LONGEST_TASK_DAYS * 86400:
        raise ValueError(
            f"{str(timeout)[:100]!r} cannot be a time limit. "
            f"Write 90s, 30m or 2h, up to {LONGEST_TASK_DAYS}d."
        )
    return seconds


def remote_repository(text: str) -> Repository:
    if not (found := _REMOTE.fullmatch(text.strip())) or ".." in found[2].split("/"):
        raise ValueError(
            f"{text[:100]!r} is not SERVICE:PATH or SERVICE:PATH@REF, such as forge:acme/site.git@main."
        )
    return Repository(service=found[1].lower(), path=found[2], ref=found[3] or "")
