"""Text that must stay text inside a note."""

import re
from urllib.parse import quote

from kbvault.paths import names

# What could start code, HTML, a comment, a link, a tag, a heading, a rule or a table cell.
_MARKUP = re.compile(r"[\\`~<>\[\]&#$%|]|^[-=*_+]")
# Obsidian's plugins look at the rendered text, where escapes are gone, so these get a space instead.
_OPENS_CODE = re.compile(
    r"<(?=%)|\$(?==)|``(?=`)|~~(?=~)|&(?=#|[lg]t|\w+;)|language(?=-(?:data|js|meta))", re.IGNORECASE
)
_ESCAPED = re.compile(r"\\([!-/:-@\[-`{-~])")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inline(text: str) -> str:
    """Write someone's text on one line, as text and never as markup."""
    plain = " ".join(_CONTROL.sub(" ", text).split())
    return _MARKUP.sub(r"\\\g<0>", _OPENS_CODE.sub(r"\g<0> ", plain))


def note_link(path: str) -> str:
    """Link to a note, whatever its name holds."""
    if names.name_problem(path) or inline(path) != path:
        return f"[{inline(path)}](/{quote(path, errors='replace')})"
    return f"[[{path[:-3]}]]"


def unescaped(text: str) -> str:
    """Take out Markdown's backslash escapes."""
    return "".join(_ESCAPED.split(text))
