"""A program's output, without what a terminal or a log collector has added to it."""

import re
from collections import Counter

# The escape character, and the ways in which editors, JSON, shells and syslog write it.
_ESCAPE = r"(?:\x1b|\\(?:x1[bB]|u001[bB]|0?33|[eE])|\^\[|<?ESC>?|#033|[␛←\ufffd])"
_CONTROL = re.compile(
    rf"{_ESCAPE}(?:\[[0-9;:?]{{0,40}}[A-HJKSTfhlmsu]|\(B|\]\d{{1,4}};[^\x07\x1b\n\]]{{0,2000}}?"
    rf"(?:\x07|\^G|\\a|\\u0007|{_ESCAPE}\\))|\x1b[=>78M]"
)
_MAY_BE_CONTROL = re.compile(r"\[[0-9;:?]{0,40}[A-HJKSTfhlmsu](?<!\[[A-Ja-l])")
# A clipboard often drops the escape character. Only a reset tells what is left from `rate(x[5m])`.
_BARE_RESET = re.compile(r"\[(?:0{1,2}|39|22)m(?!\])|\[m\[K")
_BARE_COLOUR = re.compile(r"\[(?:\d{1,3}(?:;\d{1,3}){0,10}m(?!\])(?:\[K)?|m\[K)")

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_MOMENT = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_UNIT = r"[\w.-]{1,64} [\w@./()-]{1,64}"
_PREFIX = rf"""
    [^\W\d]{{3,5}}\.?\ [ \d]?\d\ {_CLOCK}\ (?-x:{_UNIT})(?:\[\d+\])?:   # journald and syslog
  | (?-x:{_MOMENT} {_UNIT})\[\d+\]:
  | (?-x:{_MOMENT})(?:\ \d\d[OE]\+?|\ std(?:out|err)\ [FP])?           # docker, kubectl and CI runners
  | \[(?-x:{_MOMENT}|{_CLOCK}|\ *\d+\.\d{{6}}|pod/[\w./-]+)\]:?
  | {_CLOCK}
  | \#\d{{1,3}}\ \d+\.\d{{1,3}}                                        # BuildKit
"""
_SERVICE = r"[A-Za-z][\w.-]{0,80}"
# Each starts at a line break, which is found much faster than the start of a line.
_PREFIXES = re.compile(rf"\n(?:(?:{_PREFIX})(?:\ |(?=\r?\n)|\Z)|\#\#\[(?:error|group|debug)\])+", re.VERBOSE)
_JOB_AND_STEP = re.compile(rf"\n[^\t\n]{{1,100}}\t[^\t\n]{{1,100}}\t\ufeff?(?={_MOMENT})")
_COMPOSE = re.compile(rf"\n({_SERVICE}) {{1,80}}\|(?: |(?=\r?\n)|\Z)")
_REPLICA = re.compile(r"[-_.]\d+$")
_TABLE_RULE = re.compile(r"\n[-: ]{3,}\|[-:| ]{3,}\r?\n")


def plain(text: str) -> str:
    """Remove colour codes, and the prefixes of Compose, journald and CI logs. Every line stays a line."""
    if "\x1b" in text or "]8;" in text or _MAY_BE_CONTROL.search(text):
        text = _CONTROL.sub("", text)
        if _BARE_RESET.search(text):
            text = _BARE_COLOUR.sub("", text)
    text = "\n" + text
    if "\t" in text:
        text = _JOB_AND_STEP.sub("\n", text)
    text = _PREFIXES.sub("\n", text)
    if " |" in text and (names := Counter(_COMPOSE.findall(text))) and not _TABLE_RULE.search(text):
        services = {name for name, lines in names.items() if lines > 1 or _REPLICA.search(name)}
        text = _COMPOSE.sub(lambda found: "\n" if found[1] in services else found[0], text)
        text = _PREFIXES.sub("\n", text)
    return text[1:]
