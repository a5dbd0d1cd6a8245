"""Running a tool: whatever happens, the result is an answer in plain words that fits."""

import errno
import sqlite3
from collections.abc import Callable, Mapping
from importlib import import_module

from kbvault.errors import BadRequest, Declined, LockTimeout, Unavailable, VaultError
from kbvault.index.database import is_corruption
from kbvault.store.files import ChangedMeanwhile
from kbvault.tools.arguments import checked_arguments, closest
from kbvault.tools.call import Answer, Call, Outcome
from kbvault.tools.registry import TOOLS, Tool
from kbvault.tools.seen import Unseen

_NOTICE_CHARS = 160
_CUT = "\n… (cut to fit)"
_FULL = "The vault's disk is full, so nothing was changed. Tell the operator to grow it."
_LOST = "The vault's mount is stale or unreachable. Try again in a minute; if it lasts, tell the operator."
_DENIED = "Permission denied{where}. Check its owner and mode, or tell the operator."
_EXPLANATIONS = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.ESTALE: _LOST,
    errno.EIO: _LOST,
    errno.ENOTCONN: _LOST,
    errno.ETIMEDOUT: _LOST,
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
    errno.EROFS: "The vault is mounted read-only, so nothing was changed. Tell the operator.",
    errno.ENOTDIR: "A file or a link stands where a folder should be{where}. Use another path.",
    errno.ELOOP: "A link stands where a folder should be{where}. Use another path.",
}


def run_tool(call: Call, name: str, arguments: Mapping[str, object]) -> Answer:
    max_chars = call.max_chars
    call.max_chars -= _NOTICE_CHARS
    try:
        answer = _run(call, name, arguments)
    except (VaultError, OSError, sqlite3.Error) as error:
        answer = failure(error, call)
    if not call.freshness.complete:
        left = f", {call.freshness.notes_left:,} notes to go" if call.freshness.notes_left else ""
        answer.text = (
            f"Partial answer: the index is still catching up{left}. Ask again shortly.\n{answer.text}"
        )
        answer.data["partial"] = True
    if len(answer.text) > max_chars:
        answer.text = answer.text[: max_chars - len(_CUT)] + _CUT
    return answer


def failure(error: Exception, call: Call | None = None) -> Answer:
    outcome: Outcome = "failed"
    if isinstance(error, ChangedMeanwhile):
        text = "Not written: another program is changing this note. Read it again, then retry."
        outcome = "declined"
    elif isinstance(error, OSError):
        where = f" at {error.filename!r}" if error.filename else ""
        general = "The vault could not be used{where}: {reason}. Try again, or tell the operator."
        text = _EXPLANATIONS.get(error.errno or 0, general).format(where=where, reason=error.strerror)
    elif isinstance(error, sqlite3.Error):
        cache = f" in {call.indexed_vault.config.cache}" if call else ""
        text = f"The search index{cache} cannot be used: {error}. Make room there, or try again."
    else:
        text = str(error)
        if isinstance(error, Declined | BadRequest):
            outcome = "declined" if isinstance(error, Declined) else "bad request"
    version = {"version": error.version} if isinstance(error, Unseen) else {}
    return Answer(text, {"error": text, **version}, outcome, _is_outage(error))


def _is_outage(error: Exception) -> bool:
    if isinstance(error, OSError):
        return _EXPLANATIONS.get(error.errno or 0) == _LOST
    return isinstance(error, Unavailable | sqlite3.Error) and not isinstance(error, LockTimeout)


def tool_named(name: str) -> Tool:
    if name not in TOOLS:
        meant = closest(name, TOOLS)
        raise BadRequest(f"There is no tool {name[:50]!r}. Use {meant or 'one of ' + ', '.join(TOOLS)}.")
    return TOOLS[name]


def _run(call: Call, name: str, arguments: Mapping[str, object]) -> Answer:
    tool = tool_named(name)
    checked = checked_arguments(tool, arguments)
    function: Callable[..., Answer] = getattr(import_module(tool.module), name)
    try:
        return function(call, **checked)
    except sqlite3.Error as error:
        # Safe for writes too: once they have changed a note, they let no index error out.
        if not is_corruption(error):
            raise
        call.indexed_vault.rebuild_index()
        return function(call, **checked)
