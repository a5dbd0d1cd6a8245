"""Text that has no place in a shared vault. Pure functions, linear in the size of the text.

Where Obsidian's rendering is in doubt, the checks for code err towards refusing.
"""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from kbvault.markdown.blocks import scan_blocks


class Finding(NamedTuple):
    what: str
    advice: str
    excerpt: str  # tells one finding from another; may hold a secret, so never show it

    def __str__(self) -> str:
        return f"{self.what}. {self.advice}"


_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_LONG_NUMBER = re.compile(r"&#0*+([0-9]{0,8})[0-9]*+")
_RUNNABLE = r"dataviewjs|datacore(?:js|ts)x?|js-engine(?:-debug)?|meta-bind-js-view"
_RUNNABLE_FENCE = re.compile(
    rf"^[ \t>*+\d.)-]*+(?:```++|~~~++)[^\S\n]*+(?:{_RUNNABLE})(?![\w-]).{{0,200}}\n?.{{0,200}}"
    rf"|class\s*+=[^<>=]{{0,200}}?language-(?:{_RUNNABLE})",
    re.IGNORECASE | re.MULTILINE,
)
# Dataview trims a code element's text, then looks for its prefix. Padding too long to see past counts too.
_INLINE_SCRIPT = re.compile(
    r"""(?:`|<code\b(?>(?:"[^"]{0,200}+"|'[^']{0,200}+'|[^<>]){0,200})>?|^[ \t>*+\d.)-]*+(?:```|~~~).*+\n)"""
    r"(?:[\s>\ufeff]{0,200}+\$=.{0,200}|[\s>\ufeff]{200})"
    r"|^(?=[ >*+\d.)-]{0,200}?(?:    |\t))[ \t>*+\d.)-]*+\$=.{0,200}",
    re.IGNORECASE | re.MULTILINE,
)
_BARE_PREFIX = re.compile(r"(?<!`)`\$= ?`(?!`)")
_OTHER_TAG = re.compile(r"<(?!code)[^<>]*+>", re.IGNORECASE)
_TEMPLATER_ALWAYS = re.compile(r"[-_]?\s*+(?:[*~]?\+|\*)")
_TEMPLATER_API = re.compile(
    r"\btp\s*+[.\[]|\bapp\.(?:vault|plugins|workspace|commands)|child_process|\b(?:eval|Function|import)\s*+\("
    r"|\brequire\s*+\(|\b(?:window|globalThis|process)\s*+[.\[]"
)

_SECRETS = [
    (name, re.compile(pattern))
    for name, pattern in (
        (
            "a private key",
            r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
            r"(?>(?:[\s>]|\\[rn]|[\w-]++: [^\n]{0,80}){0,200})"
            r"([A-Za-z0-9+/]{40,}+)(?!\.\.\.|…)",
        ),
        ("an AWS access key", r"\b(?:AKIA|ASIA)([A-Z2-7]{16})\b"),
        ("a GitHub token", r"\b(?:gh[pousr]_|github_pat_)(\w{36,255})"),
        ("a GitLab token", r"\bglpat-([\w-]{20,255})"),
        ("a Slack token", r"\bxox[baprs]-([0-9]{8,20}-[\w-]{16,255})"),
        ("an API key", r"\b(?:sk-(?:ant-|proj-)|sk_live_|AIza)([\w-]{24,255})"),
        ("a Proxmox API token", r"@[\w.-]{1,64}![\w.-]{1,64}=([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"),
    )
]
_PLACEHOLDER = re.compile(r"example|your|redacted|placeholder|xxxx|1234567|abcdefg", re.IGNORECASE)
_MIN_DISTINCT_CHARACTERS = 9


def is_binary(data: bytes) -> bool:
    """Whether it holds a NUL. Text in an old encoding is still text, and so is UTF-16 with its mark."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "\0" in data.decode("utf-16", errors="replace")
    return b"\0" in data


def runnable_code(text: str) -> list[Finding]:
    """What would run as code in a reader's Obsidian, through Dataview, Templater and their like."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    rendered = _decoded(text)
    findings = list(dict.fromkeys([*_templater_commands(text), *_templater_commands(rendered)]))
    if _RUNNABLE_FENCE.search(rendered):
        findings += [
            Finding("a code block that an Obsidian plugin runs", "Label the fence `js` instead.", found[0])
            for found in _RUNNABLE_FENCE.finditer(_decoded(_without_examples(text)))
        ]
    for shown in dict.fromkeys([rendered, _OTHER_TAG.sub("", rendered)]):
        findings += [
            Finding("code starting with `$=`, which Dataview runs", "Put a word before the `$=`.", found[0])
            for found in (_INLINE_SCRIPT.finditer(_BARE_PREFIX.sub("`x`", shown)) if "$=" in shown else ())
        ]
    return findings


def secrets(text: str) -> list[Finding]:
    """Credentials of well-known shapes. Placeholders, and prose about keys, pass."""
    return [
        Finding(name, "Every agent and the history would keep it: say where it is stored instead.", found[1])
        for name, pattern in _SECRETS
        for found in pattern.finditer(text)
        if len(set(found[1])) >= _MIN_DISTINCT_CHARACTERS and not _PLACEHOLDER.search(found[1])
    ]


def _decoded(text: str) -> str:
    # html.unescape raises on a number of thousands of digits.
    return html.unescape(_LONG_NUMBER.sub(_shortened, _ESCAPE.sub(r"\1", text)))


def _shortened(number: re.Match[str]) -> str:
    return "&#" + number[1]


def _templater_commands(text: str) -> Iterator[Finding]:
    """Plain `<% %>` is also ERB, EJS and JSP, so it counts only where it reaches for Obsidian or Node."""
    for before_closer in text.split("%>")[:-1]:
        for command in before_closer.split("<%")[1:]:
            if _TEMPLATER_ALWAYS.match(command) or _TEMPLATER_API.search(command):
                yield Finding(
                    "a Templater command, which runs even inside a code block",
                    "Describe it in words, or write `< %` with a space.",
                    command,
                )


def _without_examples(text: str) -> str:
    """Drop the fences that only quote Markdown, unless something in the note could make them no fence."""
    body = 0
    if text.startswith("---"):
        body = text.find("\n---", 3) + 1
    blocks = scan_blocks(text, body)
    if "%%" in text or "$$" in text or "```" in text[:body] or "~~~" in text[:body]:
        return text
    kept, at = [], 0
    for block in blocks:
        if "<" in text[block.start : block.end] and block.kind != "fence":
            break
        is_example = block.kind == "fence" and block.text in ("", "md", "markdown", "text")
        if is_example and not block.nested and text[block.start] in "`~":
            kept.append(text[at : block.start])
            at = block.end
    return "".join([*kept, text[at:]])
