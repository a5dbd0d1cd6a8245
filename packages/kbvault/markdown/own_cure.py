"""What a note says about an error that it shows, and whether that is a cure."""

import re

from kbvault.markdown.note import Note
from kbvault.markdown.quoted_errors import QuotedError
from kbvault.text.normalize import plain

MAX_CURE_CHARACTERS = 1000
_REMEDY = (
    r"(?:fix(?:es|ed)?|solution|solved|cure|workaround|remedy|resolution|resolved|what work(?:ed|s)|answer"
    r"|correctif|correction|remede|contournement|resolu)"
)
_CURE_HEADING = re.compile(
    rf"(?!.*\b(?:no|not|pas|attempt\w*|tried|failed|tent\w+|essay\w+)\b).*\b{_REMEDY}\b"
)
_STATES_A_CURE = re.compile(
    rf"(?:^|[\n.] ?)[#*\- ]*(?:the |la |le )?{_REMEDY}[* ]*(?::|\n|was\b|is\b)\s*\S"
    r"|\b(?:fixed|solved|cured|resolved|corrigee?|resolue?|reglee?) (?:it )?(?:by|with|en|par|avec)\b"
    r"|\b(?:fixe[sd]|solve[sd]|cure[sd]|clear(?:s|ed)) (?:it|this|that)\b|\bto (?:fix|solve) (?:it|this)"
    r"|\b(?:went|goes) away|\bdid the trick|\bil (?:faut|suffit)|\byou (?:need|have) to"
    # An instruction: a sentence that starts with one of these verbs.
    r"|(?:^|\n|[.:;,`] )(?:[-*] |\d\. )?(?:so |then |just )?(?:(?:re-?)?(?:run|install|start|build|name|move)"
    r"|set|add|use|pass|pin|upgrade|downgrade|update|delete|replace|switch|export|enable|disable|raise|change"
    r"|corriger|(?:re)?lance[rz]|installe[rz]|ajoute[rz]|utilise[rz]|supprime[rz]|remplace[rz]) (?!fail|of )"
    r"(?![^.\n]{0,200}\band it (?:happens|fails|crashes))"  # which is how to meet the error
)
_UNSOLVED = re.compile(
    r"\bno (?:known )?(?:fix|solution|cure|workaround)|\bnot (?:yet )?(?:fixed|solved|resolved)"
    r"|\bun(?:re)?solved|still (?:open|fails|failing|broken)|(?:did ?n[o']t|nothing) (?:help|work)"
    r"|(?::|still) (?:same error|meme erreur)"
    r"|to reproduce|\brepro\b|pas (?:encore )?(?:de (?:solution|correctif)|resolu)|non resolu"
    rf"|{_REMEDY}\W+(?:none|unknown|todo|tbd|not yet|aucune?)\b"
)
_FOR_ONE = re.compile(r"\b(?:for|to|pour|du|de)\b")
_HEADING = re.compile(r"^#.*", re.MULTILINE)
_ITEM = re.compile(r"(?:[-*+]|\d+\.|\|) .*(?:\n(?:[ \t].*|(?=\r?\n[ \t])\r?))*")


def own_cure(note: Note, error: QuotedError, all_errors: list[QuotedError], *, is_a_cure: bool) -> str:
    """Return the part of a note that cures one of its errors, or "". `is_a_cure`: its folder says so."""
    text = note.text
    start, end = _surroundings(note, error, all_errors)
    cure = _cure_section(note, error, all_errors)
    if cure and start <= cure[0] < end:
        rest = text[error.end : end]
    else:
        rest = text[error.end : end] + (f"\n\n{text[cure[0] : cure[1]]}" if cure else "")
    shown = text[error.start : error.end]
    is_displayed = "\n" in shown.strip()
    said = plain(rest if is_displayed else shown + rest)
    before = text[start : error.start]
    if cure:
        is_cured = not _UNSOLVED.search(plain(text[cure[0] : cure[1]])[:80])
    elif is_displayed and not _HEADING.sub("", before + rest).strip():
        is_cured = is_a_cure and bool(_STATES_A_CURE.search(plain(before.lstrip("# \r\n"))))
    else:
        is_cured = (is_a_cure or bool(_STATES_A_CURE.search(said))) and not _UNSOLVED.search(said)
    if not is_cured:
        return ""
    quoted = before + (f"> {error.output.errors[0].line}" if is_displayed else shown) + rest
    if len(quoted) > MAX_CURE_CHARACTERS and (cure or is_displayed) and rest.strip():
        quoted = text[cure[0] : cure[1]] if cure else rest
    quoted = quoted.strip()
    if len(quoted) > MAX_CURE_CHARACTERS:
        return f"{quoted[:MAX_CURE_CHARACTERS].rpartition(' ')[0]} … (read_note has the rest)"
    return quoted


def _surroundings(note: Note, error: QuotedError, all_errors: list[QuotedError]) -> tuple[int, int]:
    """All of a short note about one error; otherwise the error's list item, or its part of a section."""
    text = note.text
    others = [other for other in all_errors if other.start != error.start]
    is_short = len(text) - note.frontmatter.end - (error.end - error.start) < MAX_CURE_CHARACTERS
    if error.start < note.frontmatter.end:
        return error.start, len(text)
    if is_short and not others and not error.is_archived:
        return note.frontmatter.end, len(text)
    if item := _ITEM.match(text, error.start):
        return error.start, max(item.end(), error.end)
    section = next(part for part in note.sections if part.start <= error.start < part.own_end)
    is_first = not any(section.start <= other.start < error.start for other in others)
    following = [other.start for other in others if other.start > error.start]
    return section.start if is_first else error.start, min([section.own_end, *following])


def _cure_section(note: Note, error: QuotedError, all_errors: list[QuotedError]) -> tuple[int, int] | None:
    """The next section that is headed as a cure, unless a section about another error comes first."""
    if error.is_archived and _ITEM.match(note.text, error.start):
        return None
    following = min((other.start for other in all_errors if other.start >= error.end), default=len(note.text))
    for part in note.sections:
        if part.start <= error.start:
            continue
        heading = plain(part.heading[:200])
        if _CURE_HEADING.match(heading) and note.text[part.body : part.end].strip():
            # `Solution` cures all that its section shows; `Solution for the disk`, only the last.
            return None if following < part.start and _FOR_ONE.search(heading) else (part.start, part.end)
        if any(part.start <= other.start < part.own_end for other in all_errors):
            break
    return None
