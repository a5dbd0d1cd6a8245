"""`kb program remind`: a program runs it after a command, and hears whether a note holds that error.

It delays every failed command, so it imports next to nothing, and never touches the vault's mount.
Whatever goes wrong, it says nothing and exits 0.
"""

import json
import os
import re
import signal
import socket
import time

from kbvault.server import wire
from kbvault.store.locations import load_locations

KNOWN_ERROR = "A note in the shared vault holds this same error: search_notes with the error's text finds it."
_DEADLINE_MS = 300
_MAX_EVENT_BYTES = 8 << 20
_ROLLOUT_BYTES = 4 << 20
_GEMINI_FAILURE = (
    r"\nExit Code: -?[1-9]\d*(\n(Signal|Background PIDs|Process Group PGID): .*)*(\n</\w+>)?\s*\Z"
)


def remind(*, is_quiet: bool) -> None:
    """With `is_quiet`, the error is only recorded."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    try:
        signal.setitimer(signal.ITIMER_REAL, int(os.environ.get("KB_REMINDER_MS") or _DEADLINE_MS) / 1000)
        with open(0, "rb") as source:
            event = json.loads(source.read(_MAX_EVENT_BYTES).decode(errors="replace"), strict=False)
        output = failed_output(event)
        if output.strip() and _is_known(output, str(event.get("session_id"))) and not is_quiet:
            said = {"hookEventName": event["hook_event_name"], "additionalContext": KNOWN_ERROR}
            wire.write_all(1, wire.line_of({"hookSpecificOutput": said}))
    finally:
        os._exit(0)


def failed_output(event: dict[str, object]) -> str:
    """Return what a command printed, or nothing if it succeeded."""
    match event:
        case {"is_interrupt": True}:
            return ""
        # Claude Code. The plugins for Hermes and OpenClaw send the same.
        case {"hook_event_name": "PostToolUseFailure", "error": str(text)}:
            return re.sub(r"\AExit code \d+\n?", "", text)
        case {"hook_event_name": "AfterTool", "tool_response": {"llmContent": str(text)}}:  # Gemini CLI
            failure = re.search(_GEMINI_FAILURE, text)
            return text[: failure.start()].partition("Output: ")[2] if failure else ""
        case {"hook_event_name": "PostToolUse", "tool_response": str(text)} if text.strip():  # Codex
            return "" if _codex_status(event) == 0 else text
    return ""


def _codex_status(event: dict[str, object]) -> int | None:
    """Codex gives a hook no status. It writes one in its session's file, from another thread."""
    item = b'"id":' + json.dumps(event.get("tool_use_id")).encode()
    for pause in (0, 0.005, 0.02):
        time.sleep(pause)
        try:
            with open(str(event.get("transcript_path")), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _ROLLOUT_BYTES))
                _, found, rest = file.read().rpartition(item)
        except OSError:
            return None
        if found and (status := re.search(rb',"exit_code":(-?\d+)', rest.partition(b"\n")[0])):
            return int(status[1])
    return None


def _is_known(output: str, session: str) -> bool:
    config = load_locations()
    with socket.socket(socket.AF_UNIX) as service:
        service.connect(config.socket)
        service.sendall(wire.error_check(config.vault, session, output))
        service.shutdown(socket.SHUT_WR)
        return service.recv(len(wire.KNOWN)) == wire.KNOWN
