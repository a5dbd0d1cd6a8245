"""Whether a text may stand straight under another, or needs a blank line to stay a block of its own."""

import re

from kbvault.markdown.blocks import THEMATIC_BREAK
from kbvault.markdown.encoding import NEWLINE

_LOOKED_AT = 20_000  # characters, on each side
_RULER = re.compile(r"(?=.*\|)[ \t|:]*+-[ \t|:-]*+$")
_UNDERLINE = re.compile(r" {0,3}(?:=++|-++)[ \t]*+$")
_PIPE = re.compile(r"\[\[[^\[\]]*+\]\]|\\.|(\|)")
_BLOCK_ID = re.compile(r"(?:^|\s)\^[A-Za-z0-9-]++\s*+$")
_KINDS = {
    "indented": r"\t|  ",
    "heading": r" ?#{1,6}(?:\s|$)",
    "fence": r" ?(?:```|~~~)",
    "callout": r" ?>\s*+\[!",
    "quote": r" ?>",
    "item": r" ?(?:[-+*]|1[.)])\s++\S",
    "later_item": r" ?(?:[-+*]|[0-9]{1,9}[.)])(?:\s|$)",  # which cannot interrupt a paragraph
    "comment": r" ?<!--.*-->\s*+$",
    "html": r" ?<(?:[!?]|/?[A-Za-z][A-Za-z0-9-]*+(?:[\s/>]|$))",
    "row": r" ?\|",
    "apart": r" ?(?:\$\$\s*+$|\[[^\[\]]++\]:)",  # math, or the definition of a link or a footnote
}
_KIND = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
_STARTS_ITS_OWN = {"heading", "fence", "comment"}
# What may come straight after a block: more of the same, or what cannot be taken for more of it.
_MAY_FOLLOW = {
    "prose": {"prose", "item", "quote", "callout", *_STARTS_ITS_OWN},
    "list": {"item", "later_item", "indented", *_STARTS_ITS_OWN},
    "quote": {"quote", *_STARTS_ITS_OWN},
    "table": {"row", "ruler", "heading"},
    "apart": {"apart", *_STARTS_ITS_OWN},
    "html": set(),
}
_OPENS = {"item": "list", "later_item": "list", "callout": "quote", "row": "table", "ruler": "table"}


def needs_blank_line(text: str, at: int, addition: str) -> bool:
    """Check whether `addition`, put under the line that ends at `at`, would fuse with the block there."""
    tail = NEWLINE.sub("\n", text[max(at - _LOOKED_AT, 0) : at]).removesuffix("\n").split("\n")
    above, below = _until_blank(tail[::-1])[::-1], _until_blank(NEWLINE.split(addition[:_LOOKED_AT]))
    block = _open_block(above)
    if not block or not below:
        return False
    kind = _opening_kind(below)
    if block == "table" and kind == "prose" and not above[-1].lstrip().startswith("|"):
        return not any(_PIPE.findall(below[0]))  # its rows have no pipe at their edges
    if block == "prose" and kind == "ruler":
        return "|" not in above[-1]
    if block == "prose" and kind == "prose":
        return bool(_BLOCK_ID.search(above[-1]))  # which counts only at the end of its block
    return kind not in _MAY_FOLLOW[block]


def _until_blank(lines: list[str]) -> list[str]:
    return lines[: next((number for number, line in enumerate(lines) if not line.strip(" \t")), len(lines))]


def _kind(line: str) -> str:
    if THEMATIC_BREAK.fullmatch(line) or _UNDERLINE.match(line):
        return "rule"
    if _RULER.match(line):
        return "ruler"
    found = _KIND.match(line)
    return str(found.lastgroup) if found else "prose"


def _open_block(lines: list[str]) -> str:
    """The kind of block that a next line of prose would belong to, or "" if there is none."""
    block = ""
    for line in lines:
        kind = _kind(line)
        if block == "html":
            break  # only a blank line ends it
        if _UNDERLINE.match(line) and not THEMATIC_BREAK.fullmatch(line):
            block = "list" if line.strip() == "-" else block or "prose"  # it may underline nothing
        elif kind in ("rule", *_STARTS_ITS_OWN):
            block = ""
        elif kind in ("prose", "indented"):
            block = block or ("list" if kind == "indented" else "prose")
        else:
            block = _OPENS.get(kind, kind)
    return block


def _opening_kind(lines: list[str]) -> str:
    """A line further down can make a heading or a table's head of the first."""
    kind = _kind(lines[0])
    if kind in ("prose", "row"):
        if len(lines) > 1 and _kind(lines[1]) == "ruler":
            return "table"
        after = next((line for line in lines if _kind(line) not in ("prose", "row", "indented")), "")
        if _UNDERLINE.match(after):
            return "underlined"
    return kind
