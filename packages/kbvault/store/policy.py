"""What may be a note, by its path and its text.

The `…_problem` functions give the reason for a refusal or None: the guard, sync and import use them. The
`check_…` functions are for the tools, and raise an error with advice. Both find their faults with `_fault`.
"""

import posixpath
from collections import Counter
from collections.abc import Callable
from itertools import takewhile

from kbvault.errors import Forbidden
from kbvault.limits import MAX_DEPTH, MAX_NOTE_BYTES, MAX_PATH_BYTES
from kbvault.markdown.blocks import iter_blocks
from kbvault.markdown.content_rules import Finding, is_binary, runnable_code, secrets
from kbvault.markdown.credentials import REMOVED, credentials
from kbvault.markdown.diff import shared_start
from kbvault.markdown.encoding import Splice, decode
from kbvault.markdown.skill_rules import skill_code
from kbvault.paths import layout, names
from kbvault.text.formatting import one_line

STALE = "it has changed in the vault"
TOO_LARGE = f"over the limit of {MAX_NOTE_BYTES:,} bytes"
_TOO_LARGE = Finding(TOO_LARGE, "A note may hold that much at most: split the text into linked notes.", "")
_BINARY = Finding("binary data", "A note cannot hold NUL characters: write text only.", "")

_Rule = Callable[[str], list[Finding]]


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
    """Say why no note may hold this, whatever it held before."""
    fault = _fault(data, "", [runnable_code])
    return fault.what if fault else None


def addition_problem(path: str, data: bytes, before: str) -> str | None:
    """Say what a new version adds that it may not: a secret, or code in a skill. What was there may stay."""
    fault = _fault(data, before, _addition_rules(path))
    return f"holds {fault.what}" if fault else None


def new_name_problem(path: str, old: str = "") -> str | None:
    """Say why a note or a folder cannot be given this path. `old` is the one that it has, if any."""
    added = _added(secrets, path, old)
    return f"{added[0].what} in its name" if added else None


def change_problem(path: str, data: bytes, *before: bytes | None) -> str | None:
    """Say why this cannot be a note's next version, by every rule.

    `before` is its last version, None for a new note, or for a new conflict copy those of its originals.
    """
    texts = [decode(version).text for version in before if version is not None]
    return (
        note_problem(path, data)
        or (None if texts else new_name_problem(path))
        or addition_problem(path, data, "\n".join(texts))
    )


def rename_problem(old: str, new: str, data: bytes) -> str | None:
    """Say why a note cannot be renamed."""
    if problem := note_problem(old, None) or note_problem(new, data) or new_name_problem(new, old):
        return problem
    fault = _rename_fault(old, new, data)
    return f"holds {fault.what}" if fault else None


def without_new_secrets(data: bytes, before: str) -> bytes:
    """Put a mark in the place of each secret that a new version adds. Every other byte stays."""
    decoded, old = decode(data), {one.value for one in credentials(before)}
    added = (one for one in credentials(decoded.text) if one.value not in old)
    return decoded.spliced(Splice(one.start, one.end, REMOVED) for one in added)


def note_problem(path: str, data: bytes | None) -> str | None:
    """Say why a note cannot come into the vault or leave it, or return None.

    `data` is None for a deletion. Text that is new to the history must pass `change_problem` too.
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
    if problem := new_name_problem(path):
        raise Forbidden(f"Refused: the note would have {problem}. Choose a name without it.")
    if problem := names.name_problem(path):
        raise Forbidden(
            f"{one_line(path, 300)} cannot be used: {problem}. Try {names.suggest_name(path)}; "
            "the exact wording can go in the note's title."
        )


def check_size(size: int) -> None:
    if size > MAX_NOTE_BYTES:
        raise Forbidden(f"Refused: the note would be {_TOO_LARGE}")


def check_rename(old: str, new: str, data: bytes) -> None:
    if fault := _rename_fault(old, new, data):
        raise Forbidden(f"Refused: {new} would hold {fault}")


def check_text(path: str, data: bytes, before: str) -> None:
    """Check a note's whole new text, since two harmless writes can add up. What was there may stay."""
    check_size(len(data))
    if fault := _fault(data, before, [runnable_code, *_addition_rules(path)]):
        raise Forbidden(f"Refused: {path} would hold {fault}")


def _addition_rules(path: str) -> list[_Rule]:
    return [skill_code, secrets] if names.is_skill_file(path) else [secrets]


def _rename_fault(old: str, new: str, data: bytes) -> Finding | None:
    """Text that is harmless under one name is code in a `SKILL.md`."""
    becomes_skill = names.is_skill_file(new) and not names.is_skill_file(old)
    return _fault(data, "", [skill_code] if becomes_skill else [])


def _fault(data: bytes, before: str, rules: list[_Rule]) -> Finding | None:
    """The first thing wrong with a note's bytes, leaving aside what these rules found in it before."""
    if len(data) > MAX_NOTE_BYTES:
        return _TOO_LARGE
    if is_binary(data):
        return _BINARY
    # Obsidian reads UTF-8 whatever the file's first bytes say; other programs believe them.
    text, as_utf8 = decode(data).text, data.decode("utf-8-sig", errors="replace")
    for rule in rules:
        if added := _added(rule, text, before):
            return added[0]
        if as_utf8 != text and len(found := rule(as_utf8)) > len(rule(text)):
            return found[0]
    return None


def _added(rule: _Rule, text: str, before: str) -> list[Finding]:
    found = rule(text)
    if not found or not before:
        return found
    added = list(Counter(found) - Counter(rule(before)))
    return added + rule(_changed_blocks(before, text)) if rule is runnable_code else added


def _changed_blocks(before: str, after: str) -> str:
    """The blocks that a change touches: code that a person put in a note is not for agents to extend."""
    start = shared_start(before, after)
    end = len(after) - shared_start(before[start:][::-1], after[start:][::-1])
    blocks = takewhile(lambda block: block.start <= end, iter_blocks(after))
    touched = [block for block in blocks if block.end > start]
    return after[touched[0].start : touched[-1].end] if touched else ""
