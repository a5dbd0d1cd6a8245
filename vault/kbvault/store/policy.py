"""What may stay in a vault. Pure functions that answer with the reason why not, or None."""

import re

from kbvault.api.keeper.workspace import Timings
from kbvault.limits import MAX_DEPTH, MAX_NOTE_BYTES, MAX_PATH_BYTES
from kbvault.markdown.content_rules import is_binary, runnable_code
from kbvault.markdown.encoding import codec_of
from kbvault.paths import layout, names
from kbvault.store.files import TEMPORARY_PREFIX, split

# No agent can write in these, so the guard has nothing to check there.
PLATFORM_FOLDERS = (layout.WORKSPACE_FOLDER, layout.OBSIDIAN_FOLDER, layout.PLATFORM_STATE)
STALE = "it has changed in the vault"
TOO_LARGE = f"over the limit of {MAX_NOTE_BYTES:,} bytes"

_HELD_OPEN = re.compile(r"\.nfs[0-9a-f]+|\..+\.sw[a-px]|\..+\.kate-swp|#.+#")
_TEMPORARY = re.compile(
    rf"{re.escape(TEMPORARY_PREFIX)}\w+"
    r"|sed\w{6}|XX\w{6}|tmp\w{6,10}|\.tmp\w{6}|\.goutputstream-\w{6}"  # sed, perl, Python, Rust, GNOME
    r"|.+\.(?i:md)\.\w{6,}"  # rsync, patch, write-file-atomic
    r"|4913|.+~"  # Vim
    r"|.+\.(?:tmp|temp|part|crswap)(?:[.-][\w.-]*\d\w*)?|.+\.(?i:md)\.(?:new|bak|orig)|.+___jb_(?:tmp|old)___"
)


def is_platform(path: str) -> bool:
    return path.partition("/")[0] in PLATFORM_FOLDERS


def is_trash(path: str) -> bool:
    return path.partition("/")[0] == layout.TRASH_FOLDER


def grace_period(path: str, timings: Timings) -> float:
    """How long a file that is no note may stay, because honest tools make such files."""
    folder, name = split(path)
    if not name.isprintable() or (folder and folder_problem(folder)):
        return 0.0
    if _HELD_OPEN.fullmatch(name):
        return timings.held_open
    return timings.temporary if _TEMPORARY.fullmatch(name) else 0.0


def folder_problem(path: str) -> str | None:
    if path == layout.TRASH_FOLDER:
        return None
    return _place_problem(path, MAX_DEPTH - 1)


def path_problem(path: str) -> str | None:
    """For a plain file."""
    if problem := _place_problem(path, MAX_DEPTH):
        return problem
    if not names.has_note_suffix(path):
        return "not a Markdown note"
    if names.is_instruction_file(path):
        return "agent programs would load it as instructions"
    return None


def content_problem(data: bytes) -> str | None:
    if len(data) > MAX_NOTE_BYTES:
        return TOO_LARGE
    if is_binary(data):
        return "binary data"
    # Obsidian reads UTF-8 whatever the file's first bytes say; other programs believe them.
    for encoding in dict.fromkeys(("utf-8", codec_of(data))):
        if findings := runnable_code(data.decode(encoding, errors="replace")):
            return findings[0].what
    return None


def note_problem(path: str, data: bytes | None) -> str | None:
    """For a note that comes from outside the vault, or goes out of it. None stands for a deletion."""
    if {"", ".", ".."} & set(path.split("/")) or is_trash(path):
        return "not a path inside the vault"
    if names.is_platform_path(path):
        return f"{layout.WORKSPACE_FOLDER}/ is written by the platform and read-only"
    return path_problem(path) or (content_problem(data) if data is not None else None)


def _place_problem(path: str, deepest: int) -> str | None:
    if is_trash(path) and "/" in path:
        # A deleted note keeps its path, below a folder named for the time of its deletion.
        path, deepest, longest = path.partition("/")[2], deepest + 1, MAX_PATH_BYTES + 64
    elif names.is_platform_path(path):
        return f"poses as {layout.WORKSPACE_FOLDER}/"
    else:
        longest = MAX_PATH_BYTES
    if path.startswith(".") or "/." in path:
        return "a hidden name"
    if not names.is_visible(path):
        return "a name with control characters or invalid UTF-8"
    if path.count("/") > deepest:
        return f"more than {MAX_DEPTH} folders deep"
    if len(path.encode()) > longest:
        return f"a path of over {MAX_PATH_BYTES} bytes"
    return None
