"""Text that looks like code for a plugin, and that Obsidian is sure not to run.

Obsidian's parser is not CommonMark's. Where the two could disagree, the text is left for the rules to judge.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from kbvault.markdown.blocks import Block, iter_blocks

_EXAMPLE_LABELS = ("", "md", "markdown", "text", "txt", "plaintext")
_SPANNING = ("%%", "$$")  # a comment or a formula may run over blank lines and fences
_LINE_MARKS = r"[ \t>*+\d.)-]*+"
_SPANNING_LINE = re.compile(r"^.*?(?:%%|\$\$).*+", re.MULTILINE)
_QUOTED_MARK = re.compile(r"(?<!\S)`(?:%%|\$\$)`(?!`)")
_MAY_OPEN_BLOCK = re.compile(
    rf"(?:^|%%|\$\$){_LINE_MARKS}<|(?:%%|\$\$){_LINE_MARKS}(?:```|~~~)", re.MULTILINE
)
_ONE_LINE_COMMENT = re.compile(r"<!--[^<>`~\n]*-->[ \t]*+\n?")
_ITEM_OPENING = re.compile(r"^([ \t>]*+(?:[-*+]|\d{1,9}[.)]) {1,3})\$(?==)", re.MULTILINE)
_INDENT_BEFORE_PREFIX = re.compile(rf"^{_LINE_MARKS}(?=\$=)", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[ \t]*+\n")
_CODE_SPAN = re.compile(r"(`++)([^`\n]++)\1(?!`)")
# What starts before a code span and ends inside it could take its first backtick away.
_CLOSERS = {"<": ">", "[": "]", "](": ")"} | {mark: mark for mark in ("$", "|", "*", "_", "~~", "==")}
_OPENER = re.compile("|".join(map(re.escape, _CLOSERS)))
_TAKES_BACKTICK = re.compile(r"\\\Z|://|@|www\.|mailto:")  # an escape or an address, in the word before


def without_examples(text: str) -> str:
    """Drop the fences that only quote Markdown."""
    kept, at = [], 0
    for block in _sure_blocks(text, max(text.rfind("```"), text.rfind("~~~"))):
        if _is_plain_fence(text, block) and block.text.lower() in _EXAMPLE_LABELS:
            kept.append(text[at : block.start])
            at = block.end
    return "".join([*kept, text[at:]])


def without_formulas(text: str) -> str:
    """Set each `$=` that is sure to be in prose apart from the backtick or the indent before it."""
    text = _ITEM_OPENING.sub(r"\1x", text)
    last = max((line.start() for line in _INDENT_BEFORE_PREFIX.finditer(text)), default=-1)
    kept, at = [], 0
    for block in _sure_blocks(text, last):
        source = text[block.start : block.end]
        if block.kind == "prose" and "$=" in source:
            kept += [text[at : block.start], _INDENT_BEFORE_PREFIX.sub("", source)]
            at = block.end
        elif _is_plain_fence(text, block) and block.end < len(text):
            kept += [text[at : block.end], "x\n"]
            at = block.end
    paragraphs = _BLANK_LINE.split("".join([*kept, text[at:]]))
    return "\n\n".join(_with_spans_ended(one) if "$=" in one else one for one in paragraphs)


def _is_plain_fence(text: str, block: Block) -> bool:
    return block.kind == "fence" and not block.nested and text[block.start] in "`~"


def _sure_blocks(text: str, last: int) -> Iterator[Block]:
    """Yield the blocks up to `last` that Obsidian reads as CommonMark does, if it shows them at all."""
    body = text.find("\n---", 3) + 1 if text.startswith("---") else 0
    if "```" in text[:body] or "~~~" in text[:body]:
        return
    maybe_open = _unpaired(text[:body])
    for block in takewhile(lambda block: block.start <= last, iter_blocks(text, body)):
        source = text[block.start : block.end]
        if block.kind == "fence":
            # A comment that ends inside a fence lays the rest of it bare.
            if maybe_open and (block.nested or any(mark in source for mark in maybe_open)):
                return
            yield block
            continue
        if _MAY_OPEN_BLOCK.search(source) and not _ONE_LINE_COMMENT.fullmatch(source):
            return
        if block.kind == "math" and ("```" in source or "~~~" in source):
            return
        if block.kind != "math" or source.count("$$") != 2 or "%%" in source or maybe_open:
            maybe_open |= (unpaired := _unpaired(source))
            if not unpaired and not (maybe_open and block.nested):
                yield block


def _unpaired(source: str) -> set[str]:
    """Find the marks that some line has an odd number of."""
    if "%%" not in source and "$$" not in source:
        return set()
    lines = (_QUOTED_MARK.sub("", line[0]) for line in _SPANNING_LINE.finditer(source))
    return {mark for line in lines for mark in _SPANNING if line.count(mark) % 2}


def _with_spans_ended(paragraph: str) -> str:
    """Put a letter after each code span, up to the first backtick whose part is in doubt."""
    kept, at, closers = [], 0, {*_SPANNING, "-->"}
    last = paragraph.rfind("$=")
    while (tick := paragraph.find("`", at, last)) >= 0 and (span := _CODE_SPAN.match(paragraph, tick)):
        before, code = paragraph[at:tick], span[2]
        closers.update(map(_CLOSERS.__getitem__, _OPENER.findall(before)))
        if _TAKES_BACKTICK.search(before.rpartition(" ")[2]) or any(map(code.__contains__, closers)):
            break
        kept += [before, span[0], "x"]
        at = span.end()
    return "".join([*kept, paragraph[at:]])
