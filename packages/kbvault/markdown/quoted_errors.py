"""The errors that a note shows: in code blocks, pasted as they are, or quoted in a sentence."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kbvault.markdown.note import Note
from kbvault.text import logs, normalize
from kbvault.text.error_lines import (
    LOCATED,
    MARK,
    SPAN,
    Output,
    is_alarming,
    is_quoted_error,
    read_output,
    read_query,
    without_introduction,
)
from kbvault.text.signatures import CLASS, MAX_LINE_CHARACTERS

MAX_QUOTED_ERRORS = 200
_FENCE = re.compile(r"(````{0,9}+|~~~~{0,9}+)([\w {}.=\"-]{0,100}+)\r?\n")
_BLANK_LINE = re.compile(r"\n\r?\n")
_FENCE_MARGIN = re.compile(r"[ \t>]*(?:[-*+] +|\d+\. +)?")
_SHELLS = re.compile(r"shell|(?:ba|z)?sh")
_OUTPUTS = re.compile(rf"|te?xt|plain\w*|console|log|output|pytb|none|{_SHELLS.pattern}")
_QUOTES = ("`", '"', "«", "“")
# Without one of these a text shows no error. Most have none, and so cost next to nothing.
_SIGNS = (*_QUOTES, ":", "~~~", "\n    ", "\n\t", "\n>", "Exception", " line ")
_LINE_MARGIN = re.compile(r"^[ \t>]*(?:#+ +|[-*+] +(?:\[.\] +)?|\d+\. +)?(?:\*\*[^*\n]{1,30}\*\*:? +)?")
_QUOTE_MARGIN = re.compile(r"\n[ \t]*(?:> ?)+")
_LABELS = re.compile(r"[^\sA-Z:][^\s:]*:(?: \S+:? |\d+:)")  # `program: message`
_CODE_ENDS = re.compile(r"` | line \d+\.?`")  # inline code, so the line is a sentence that quotes an error
_MARKUP = ("#", "- ", "* ", "|", "`")
# A sentence that names an error to set it apart, or to send its reader elsewhere.
_DISOWNED = re.compile(  # `@` stands for the error
    r"(?:be|not|n't) confused?|confondre|not (?:the same (?:as|error)|this (?:error|one)|for @|related)"
    r"|(?:does|will|wo) ?(?:not|n't) (?:apply|cover|fix|help|solve)(?: to| with| for)?\W*@|not about @"
    r"|(?:this|it|that)(?: is not|'s not| isn't)\W*(?:the (?:fix|cure)|@)|\b(?:not|pas) @|unlike|as opposed"
    r"|(?:is|'s|are|has) (?:unrelated|(?:a |an)?(?:different|other|separate) (?:error|problem|issue|cause))"
    r"|unrelated to|differ(?:s|ent)? from|@ instead|(?:instead of|rather than) @|see also|nothing to do with"
    r"|^\W*(?:un)?related\W*(?:@|$|errors|notes)|contrairement|rien a voir|voir aussi|est une? autre"
    r"|ne (?:corrige|concerne|s'applique) pas"
)
_SENTENCE_END = re.compile(r"(?<=[.!?;]) ")


class QuotedError(NamedTuple):
    output: Output
    start: int  # in the note's text
    end: int
    is_archived: bool = False


def quoted_errors(note: Note, *, is_issue: bool = False) -> list[QuotedError]:
    """List the errors of a note. What an issue displays counts even if it has no word of trouble."""
    errors = (error for error in _by_section(note, is_issue) if error.output.errors)
    return list(islice(errors, MAX_QUOTED_ERRORS))


def sets_apart(text: str) -> bool:
    """Check whether a text names an error only to say that it is another one."""
    return bool(_DISOWNED.search(normalize.plain(SPAN.sub("@", text))))


def _by_section(note: Note, is_issue: bool) -> Iterator[QuotedError]:
    text = note.text
    yield from _mentioned(text, 0, note.frontmatter.end)
    for section in note.sections:
        own = text[section.start : section.own_end]
        if not (is_issue or any(sign in own for sign in _SIGNS)):
            continue
        if section.depth > 1 and sets_apart(section.heading[:200]):
            continue
        displayed: list[QuotedError] = []
        prose, at = [], section.start
        has_fences = "```" in own or "~~~" in own
        for start, end, language, body in _fences(text, at, section.own_end) if has_fences else ():
            prose.append((at, start))
            lead, at = text[max(at, start - 300) : start].rstrip().rpartition("\n")[2], end
            if len(displayed) < MAX_QUOTED_ERRORS and (output := _in_fence(body, language, is_issue)):
                displayed += [] if _is_disowned(lead) else [QuotedError(output, start, end)]
        prose.append((at, section.own_end))
        displayed += islice(
            (one for span in prose for one in _pasted(text, *span, is_issue)), MAX_QUOTED_ERRORS
        )
        # Beside an error that is displayed, one that a sentence quotes is mentioned in passing.
        if not any(error.output.is_printed and error.output.errors[0].tells for error in displayed):
            displayed += islice((one for span in prose for one in _mentioned(text, *span)), MAX_QUOTED_ERRORS)
        for error in sorted(displayed, key=lambda error: error.start):
            yield error._replace(is_archived=section.level == "archived")


def _in_fence(body: str, language: str, is_issue: bool) -> Output | None:
    is_output = bool(_OUTPUTS.fullmatch(language))
    may_be_any = is_issue and is_output
    if not may_be_any and not (is_alarming(body) or (is_output and LOCATED.search(body[:300]))):
        return None
    if (not is_output or _SHELLS.fullmatch(language)) and ": " not in body:
        return None  # only source, or commands
    output = read_output(body, marked_only=not is_output, or_any_line=may_be_any)
    errors = [one for one in output.errors if is_output or len(one.words) > 2]
    return output._replace(errors=errors) if errors else None


def _fences(text: str, at: int, end: int) -> Iterator[tuple[int, int, str, str]]:
    """Yield the span, the language and the plain text of each fenced block."""
    while found := _FENCE.search(text, at, end):
        start = max(text.rfind("\n", max(at - 1, 0), found.start()) + 1, at)
        at = found.start()
        if not _FENCE_MARGIN.fullmatch(text, start, at):
            at = found.end()
            continue
        close = text.find(found[1], found.end(), end)
        body = text[found.end() - 1 : end if close < 0 else close]
        if ">" in text[start:at]:
            body = _QUOTE_MARGIN.sub("\n", body)
        elif start < at:
            body = body.replace("\n" + " " * (at - start), "\n")
        at = end if close < 0 else min(close + len(found[1]), end)
        yield start, at, found[2].strip().lower(), logs.plain(body)


def _paragraphs(text: str, at: int, end: int) -> Iterator[tuple[int, str]]:
    for gap in _BLANK_LINE.finditer(text, at, end):
        yield at, text[at : gap.start()]
        at = gap.end()
    yield at, text[at:end]


def _pasted(text: str, start: int, end: int, is_issue: bool) -> Iterator[QuotedError]:
    """Output outside a fence: indented, in a block quote, or among the note's own lines."""
    for at, paragraph in _paragraphs(text, start, end):
        is_set_off = paragraph.lstrip("\r\n").startswith(("    ", "\t", ">"))
        if not (is_issue or is_set_off or ":" in paragraph or " line " in paragraph or "Exc" in paragraph):
            continue
        body = logs.plain(_QUOTE_MARGIN.sub("\n", "\n" + paragraph))
        lines = [line for raw in body.split("\n") if (line := raw.strip()) and not line.startswith(_MARKUP)]
        first = next((number for number, line in enumerate(lines) if _opens_output(line)), None)
        if first and _is_disowned(lines[first - 1]):
            continue
        if first is not None:
            kept = [line for line in lines if is_set_off or not line.endswith(".") or _opens_output(line)]
            output = read_output("\n".join(kept))
        elif is_issue and len(lines) == 1 and len(lines[0]) < MAX_LINE_CHARACTERS and is_alarming(body):
            output = read_output(body)._replace(is_printed=is_set_off)  # or else the writer's own words
        else:
            continue
        if output.errors:
            yield QuotedError(
                output, at + len(paragraph) - len(paragraph.lstrip()), at + len(paragraph.rstrip())
            )


def _opens_output(line: str) -> bool:
    if line.startswith(("Warning:", "Error: `")):
        return False  # a writer's own labels
    opening = " ".join(line[:200].split(" ", 5)[:5])
    if any(sign in opening for sign in (":", "ERR", "FATAL", "Exception", "error ")):
        mark = MARK.search(opening)
        if mark and opening.count(" ", 0, mark.start()) < 2 and "`" not in opening[: mark.start()]:
            return True
    elif " line " not in line:
        return False
    is_located = LOCATED.match(line) and not _CODE_ENDS.search(line)
    return bool(is_located or (_LABELS.match(line) and is_alarming(line)))


def _mentioned(text: str, at: int, end: int) -> Iterator[QuotedError]:
    lead = ""
    for line in text[at:end].split("\n"):
        if ": " in line or any(quote in line for quote in _QUOTES):
            for output in _in_sentences(line[:2000], lead):
                yield QuotedError(output._replace(is_printed=True), at, at + len(line))
        at += len(line) + 1
        lead = "" if line.startswith("#") or (line[:1] in "-*|" and line[1:2] == " ") else line[-200:]


def _in_sentences(line: str, lead: str) -> Iterator[Output]:
    """`lead` is the line before, in which a sentence may have begun."""
    line = _LINE_MARGIN.sub("", logs.plain(line) if "[" in line else line)
    spans = [found for found in SPAN.finditer(line) if is_quoted_error(found[found.lastindex or 0])]
    for found in spans:
        before, after = (
            SPAN.sub("@", part) for part in (f"{lead} {line[: found.start()]}", line[found.end() :])
        )
        sentence = f"{_SENTENCE_END.split(before)[-1]}@{_SENTENCE_END.split(after)[0]}"
        if not sets_apart(sentence):
            yield read_query(found[found.lastindex or 0])
    for sentence in () if spans or ": " not in line else _SENTENCE_END.split(line):
        if ": " not in sentence or not is_alarming(sentence):
            continue
        mark = MARK.search(sentence)
        is_named = mark and (CLASS.search(mark[0]) or (not mark.start() and mark[0] != "Warning:"))
        error = sentence[mark.start() :] if mark and is_named else without_introduction(sentence)
        is_error = ": " in error and (is_named or (error != sentence and is_alarming(error)))
        if is_error and not sets_apart(sentence.removesuffix(error) + "@"):
            yield read_query(error)


def _is_disowned(lead: str) -> bool:
    """Whether the line before a displayed error says that it is not the note's own."""
    return not lead.startswith("#") and sets_apart(f"{_SENTENCE_END.split(lead[-300:])[-1]}: @")
