"""What may be a note, by its path and its text.

The guard enforces the `…_problem` functions, which give the reason for a refusal or None. The tools repeat
them in the `check_…` functions, which raise an error with advice, and also refuse secrets and awkward names.
"""

import posixpath
from collections import Counter
from itertools import takewhile

from kbvault.errors import Forbidden
from kbvault.limits import MAX_DEPTH, MAX_NOTE_BYTES, MAX_PATH_BYTES
from kbvault.markdown.blocks import iter_blocks
from kbvault.markdown.content_rules import Finding, is_binary, runnable_code, secrets
from kbvault.markdown.diff import shared_start
from kbvault.markdown.encoding import codec_of, decode
from kbvault.markdown.skill_rules import skill_code
from kbvault.paths import layout, names
from kbvault.text.formatting import one_line

# No agent can write in these, so the guard has nothing to check there.
PLATFORM_FOLDERS = (layout.WORKSPACE_FOLDER, layout.OBSIDIAN_FOLDER, layout.PLATFORM_STATE)
STALE = "it has changed in the vault"
TOO_LARGE = f"over the limit of {MAX_NOTE_BYTES:,} bytes"


def is_platform(path: str) -> bool:
    return path.partition("/")[0] in PLATFORM_FOLDERS


def is_trash(path: str) -> bool:
    return path.partition("/")[0] == layout.TRASH_FOLDER


def folder_problem(path: str) -> str | None:
    if path == layout.TRASH_FOLDER:
        return None
    return _place_problem(path, MAX_DEPTH - 1)


def path_problem(path: str) -> str | None:
    """Say why a plain file cannot have this path, or return None."""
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


def skill_problem(path: str, data: bytes, before: str) -> Finding | None:
    """Find what a change adds to a `SKILL.md` that agent programs would run or grant."""
    if not names.is_skill_file(path):
        return None
    for text in dict.fromkeys((decode(data).text, data.decode("utf-8-sig", errors="replace"))):
        if added := Counter(skill_code(text)) - Counter(skill_code(before)):
            return next(iter(added))
    return None


def note_problem(path: str, data: bytes | None) -> str | None:
    """Say why a note cannot come into the vault or leave it, or return None.

    `data` is None for a deletion.
    """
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


def check_writable(path: str) -> None:
    """Raise unless agents may change or remove what is at this normalised path."""
    if names.is_platform_path(path):
        raise Forbidden(
            f"{layout.WORKSPACE_FOLDER}/ is written by the platform and read-only. "
            "Write elsewhere, such as memories/."
        )
    if names.is_instruction_file(path):
        raise Forbidden(
            f"Agent programs load {posixpath.basename(path)} as instructions, so it cannot be written in a "
            "shared vault. Use another name, such as skills/conventions.md."
        )


def check_new_name(path: str) -> None:
    if problem := names.name_problem(path):
        raise Forbidden(
            f"{one_line(path, 300)} cannot be used: {problem}. Try {names.suggest_name(path)}; "
            "the exact wording can go in the note's title."
        )


def check_size(size: int) -> None:
    if size > MAX_NOTE_BYTES:
        raise Forbidden(
            f"A note may hold {MAX_NOTE_BYTES:,} bytes at most. Split the text into linked notes."
        )


def check_skill(path: str, data: bytes, before: str) -> None:
    if finding := skill_problem(path, data, before):
        raise Forbidden(f"Refused: {path} would hold {finding}")


def check_text(data: bytes, before: str = "") -> None:
    """Check a note's whole new text, since two harmless writes can add up.

    What was there already may stay.
    """
    check_size(len(data))
    if is_binary(data):
        raise Forbidden("A note cannot hold NUL characters. Write text only.")
    text = decode(data).text
    for rule in (runnable_code, secrets):
        if found := rule(text):
            added = list(Counter(found) - Counter(rule(before)))
            if rule is runnable_code:
                added += rule(_changed_blocks(before, text))
            if added:
                raise Forbidden(f"Refused: the note would hold {added[0]}")


def _changed_blocks(before: str, after: str) -> str:
    """The blocks that a change touches: code that a person put in a note is not for agents to extend."""
    start = shared_start(before, after)
    end = len(after) - shared_start(before[start:][::-1], after[start:][::-1])
    blocks = takewhile(lambda block: block.start <= end, iter_blocks(after))
    touched = [block for block in blocks if block.end > start]
    return after[touched[0].start : touched[-1].end] if touched else ""
