"""Text that has no place in a shared vault. Pure functions, linear in the size of the text.

Where Obsidian's rendering is in doubt, the checks for code err towards refusing.
"""

import html
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kbvault.markdown.credentials import credentials
from kbvault.markdown.encoding import codec_of
from kbvault.markdown.escaping import unescaped
from kbvault.markdown.inert import without_examples, without_formulas


class Finding(NamedTuple):
    what: str
    advice: str
    excerpt: str  # tells one finding from another; may hold a secret, so never show it

    def __str__(self) -> str:
        return f"{self.what}. {self.advice}"


_TEMPLATER = (
    "a Templater command, which runs even inside a code block",
    "Describe it in words, or write `< %` with a space.",
)
_FENCE = (
    "a code block that an Obsidian plugin runs",
    "Label the fence `js` instead. Or quote it in a longer `markdown` fence, unindented, "
    "and above any HTML and any `%%` or `$$` that spans lines.",
)
_INLINE = (
    "code starting with `$=`, which Dataview runs",
    "Put a word before the `$=`. In a formula, write `${}=` instead.",
)

_ENTITY = re.compile(r"&(?:#[0-9]++|#[xX][0-9a-fA-F]++|[a-zA-Z][a-zA-Z0-9]{1,31}+);?")
_LONG_NUMBER = re.compile(r"&#0*+([0-9]{0,8})[0-9]*+")
# Substituting in a long text takes memory for every match at once. These slices cut no escape, and no entity.
_ESCAPES_SLICE = re.compile(r".{1,50000}+\\*+(?:(?<=\\).)?", re.DOTALL)
_ENTITIES_SLICE = re.compile(r".{1,50000}+[^&]*+", re.DOTALL)
_RUNNABLE = r"dataviewjs|datacore(?:js|ts)x?|js-engine(?:-debug)?|meta-bind-js-view"
_RUNNABLE_FENCE = re.compile(
    rf"^[ \t>*+\d.)-]*+(?:```++|~~~++)[^\S\n]*+(?:{_RUNNABLE})(?![\w-]).{{0,200}}\n?.{{0,200}}"
    rf"|class\s*+=[^<>=]{{0,200}}?language-(?:{_RUNNABLE})",
    re.IGNORECASE | re.MULTILINE,
)
# Dataview trims a code element's text, then looks for its prefix.
_INLINE_SCRIPT = re.compile(
    r"""(?:`|<code\b(?>(?:"[^"]{0,200}+"|'[^']{0,200}+'|[^<>]){0,200})>?|^[ \t>*+\d.)-]*+(?:```|~~~).*+\n)"""
    r"[\s>\ufeff]*+\$=.{0,200}"
    r"|^(?=[ >*+\d.)-]{0,200}?(?:    |\t))[ \t>*+\d.)-]*+\$=.{0,200}",
    re.IGNORECASE | re.MULTILINE,
)
_BARE_PREFIX = re.compile(r"(?<!`)`\$= ?`(?!`)")
_OTHER_TAG = re.compile(r"<(?!code)[^<>]*+>", re.IGNORECASE)
_TEMPLATER_COMMAND = re.compile(r"<%(?!>)(.*?)(?=<%(?!>)|%>)", re.DOTALL)
_TEMPLATER_ALWAYS = re.compile(r"<%[-_]?\s*+(?:[*~]?\+|\*)")
# A full stop before a capital, or before no word at all, ends a sentence.
_MEMBER = r"\s*+(?:\[|\.(?!\s++(?:[A-ZÀ-Ý](?:[a-zà-ÿ]++|\b)(?![\w$(\[`]|\.\w)|[`#*>]|- |\d|\Z)))"
_TEMPLATER_API = re.compile(
    rf"\b(?:(?:tp|window|globalThis|process){_MEMBER}|app\.(?:vault|plugins|workspace|commands)"
    r"|(?:eval|Function|import|require)\s*+\()|child_process"
)
# Words side by side are no JavaScript, unless one is a keyword. Nor is a word straight after a string.
_NO_KEYWORD = (
    r"(?!(?:async|await|class|const|delete|do|else|function|in|instanceof|let|new|return|throw|typeof|var"
    r"|void|yield|case|import|export|using)\b)[^\W\d_]++"
)
_PROSE = re.compile(rf"[-_=@!#]?(?: *+{_NO_KEYWORD} ++{_NO_KEYWORD}(?!\S)|`[^`\\{{]*+`(?:\Z|{_NO_KEYWORD}))")


def is_binary(data: bytes) -> bool:
    """Check for a NUL character. Text in an old encoding is still text, and so is UTF-16 with its mark."""
    return b"\0" in data and "\0" in data.decode(codec_of(data), errors="replace")


def runnable_code(text: str) -> list[Finding]:
    """Find what would run as code in a reader's Obsidian, through Dataview, Templater and their like."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    rendered = _decoded(text)
    commands = (command for form in dict.fromkeys([text, rendered]) for command in _templater_commands(form))
    findings = [Finding(*_TEMPLATER, command) for command in dict.fromkeys(commands)]
    if any(sign in rendered for sign in ("```", "~~~", "=")) and _RUNNABLE_FENCE.search(rendered):
        fences = _RUNNABLE_FENCE.finditer(_decoded(without_examples(text)))
        findings += [Finding(*_FENCE, found[0]) for found in fences]
    if any(_inline_scripts(rendered)):
        findings += [
            Finding(*_INLINE, script) for script in _inline_scripts(_decoded(without_formulas(text)))
        ]
    return findings


def secrets(text: str) -> list[Finding]:
    """Find credentials of well-known shapes, each once."""
    advice = "Every agent and the history would keep it: say where it is stored instead."
    return list(dict.fromkeys(Finding(one.what, advice, one.value) for one in credentials(text)))


def _decoded(text: str) -> str:
    if "\\" in text:
        text = "".join(map(unescaped, _ESCAPES_SLICE.findall(text)))
    if "&" in text:
        parts = _ENTITIES_SLICE.findall(text)
        text = "".join(_ENTITY.sub(lambda entity: _character(_shortened(entity[0])), part) for part in parts)
    return text


def _shortened(entity: str) -> str:
    # html.unescape raises on a number of thousands of digits.
    return entity if len(entity) < 10 else _LONG_NUMBER.sub(r"&#\1", entity)


_character = lru_cache(maxsize=256)(html.unescape)


def _inline_scripts(rendered: str) -> Iterator[str]:
    for shown in dict.fromkeys([rendered, _OTHER_TAG.sub("", rendered)]) if "$" in rendered else ():
        if "$=" in shown:
            yield from (found[0] for found in _INLINE_SCRIPT.finditer(_BARE_PREFIX.sub("`x`", shown)))


def _templater_commands(text: str) -> Iterator[str]:
    """Plain `<% %>` is also ERB, EJS and JSP, so it counts only where it reaches for Obsidian or Node."""
    if "<%" not in text or not (_TEMPLATER_ALWAYS.search(text) or _TEMPLATER_API.search(text)):
        return
    may_be_prose = True  # until a command leaves a string or a comment open, for a later one to close
    for found in _TEMPLATER_COMMAND.finditer(text, 0, text.rfind("%>") + 2):
        command = found[1]
        is_prose = may_be_prose and _PROSE.match(command)
        if _TEMPLATER_ALWAYS.match(found[0]) or (not is_prose and _TEMPLATER_API.search(command)):
            yield command
        if not is_prose and ("`" in command or "/*" in command or text[found.end()] == "<"):
            may_be_prose = False
