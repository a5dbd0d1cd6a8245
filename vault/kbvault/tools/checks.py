"""The rules that a new name and new text must pass."""

from collections import Counter
from itertools import takewhile

from kbvault.errors import Forbidden
from kbvault.limits import MAX_NOTE_BYTES
from kbvault.markdown.blocks import iter_blocks
from kbvault.markdown.content_rules import is_binary, runnable_code, secrets
from kbvault.markdown.diff import shared_start
from kbvault.markdown.encoding import decode
from kbvault.paths import names
from kbvault.text.formatting import one_line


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


def check_text(data: bytes, before: str = "") -> None:
    """Judges the whole result, since two harmless writes can add up. What was there already may stay."""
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
