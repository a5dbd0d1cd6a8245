"""kbfleet's part of a text whose rest is the operator's, such as a program's standing instructions."""

import re
from itertools import chain, count

_OPENING, _CLOSING = "<!-- kbfleet: apply rewrites this part{} -->", "<!-- end of kbfleet{} -->"
_PART = re.compile(
    "{}(?:(?!{}).)*?{}(?:\r?\n)?".format(
        _OPENING.format("( [0-9]+|)"), _OPENING.format(r"\1"), _CLOSING.format(r"\1")
    ),
    re.DOTALL,
)


def with_part(text: str, *paragraphs: str) -> str:
    """Return the operator's text with kbfleet's part replaced, added at its end or, if empty, removed."""
    part = "\n\n".join(filter(None, paragraphs))
    # The marks get a number if the part itself quotes them.
    tags = chain([""], (f" {number}" for number in count(2)))
    tag = next(tag for tag in tags if _OPENING.format(tag) not in part and _CLOSING.format(tag) not in part)
    marked = part and f"{_OPENING.format(tag)}\n{part}\n{_CLOSING.format(tag)}\n"
    if found := _PART.search(text):
        return text[: found.start()] + marked + text[found.end() :]
    return text + "\n" * bool(marked and text and not text.endswith("\n")) + marked


def verbatim(text: str) -> str:
    """Outside a fence, Claude Code and Gemini CLI take `@name` for a file to import, and drop comments."""
    if not re.search("@|<!--", text):
        return text
    # Two longer than any inside, since Gemini CLI may pair one with a stray backtick further up.
    fence = "`" * (2 + max(map(len, re.findall("`+", text)), default=1))
    return f"Follow these instructions:\n\n{fence}\n{text}\n{fence}"
