"""Which lines of a program's output report its error."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from kbvault.text import error_words as vocabulary
from kbvault.text import logs, normalize
from kbvault.text.signatures import CLASS, CODE, Signature, signature_of

MAX_ERROR_LINES = 24  # of one output: half from each end
_MAX_CHARACTERS, _MAX_LINE_CHARACTERS = 100_000, 1200
_FEW_LINES = 3
_WORDS_OF_A_SENTENCE = 7
_WRAPPED = 55  # a paragraph that is wrapped has lines of more characters

_LEVEL = r"error|erreur|fatal|panic|exception|critical|severe|fail(?:ed|ure)?|warn(?:ing)?"
# What only a program writes: a level or an exception's name as a label, or an errno.
MARK = re.compile(
    rf"""(?<![\w.-])(?:(?i:{_LEVEL})(?:\[\w+\]|\ [A-Z]*\d+(?:\ \(\w+\))?)?\ ?:(?!:)(?=\ |\w+:|$)
    |(?:\w+(?:\.|::)){{0,10}}[A-Z]\w*(?:Error|Exception|Warning)(?:\ \[\w+\])?:(?!:)
    |(?:ERROR|FATAL|CRITICAL|SEVERE|FAILED|ERR!)(?![\w=,])|\[Errno\ -?\d+\]|\[(?:error|emerg|crit)\]
    |[A-Z]{{2,5}}-\d{{4,5}}:)
    |^(?:[A-Z][a-z]+\ error\b[\w ]{{0,30}}:|Exception\ in\ |E:\ |E\ \ |[a-z]+\ error\ |error\ )""",
    re.VERBOSE,
)
_LABELLED = re.compile(r"\S: |^\W*\[|[`'‘\"]\S+['’`\"]|(?<!\w)/\w+/")
# A message about a line of a file is an error, whatever its words.
LOCATED = re.compile(
    r"^(?:(?:\w+: )?\S+(?:\.\w+:\d+|:\d+:\d+|: line \d+|:\(\S{1,40}\)): \S|.* at \S+ line \d+\b)",
    re.MULTILINE,
)
_NAME_ALONE = re.compile(r"(?:[a-z_]\w*\.)+[A-Z]\w+: \S|(?:\w+\.)*\w+(?:Error|Exception)$")
_WARNING = re.compile(r"(?i:\bwarn(?:ing)?\b|\bavertissement\b)|[a-z]Warning\b|^W: ")
_FRAME = re.compile(
    r"""at\ \S+(?:\ \[as\ \w+\])?(?:\ ?\(.*\))?(?:\ ~?\[.*\]|\ \{)?$|at\ (?:new|async)\ |File\ ["']
    |\#\d+\ |from\ \S+:\d|\.\.\.\ ?<?\d|\d+:\ +(?:0x|\S+$)|Traceback\ \(|goroutine\ \d|-->[ ]
    |\S+:\d+:?(?:\ \+0x\w+|\ in\ \S+|\ \w+Error)?$
    |on\ \S+\ line\ \d|\d+:\ .*\{$|In\ file\ included|(?:\S+:\ )+[Ii]n\ (?:function|member|instantiation)""",
    re.VERBOSE,
)
_SOURCE = re.compile(
    r""">?\ ?\d+\ *[|│]|LINE\ \d+:                  # shown with its line number
    |[$>+#]\ |//|--\ |/?\*[ ]                       # a command that is echoed, or a comment
    |(?:raise|throw|return|except|catch|import|def|echo|print)\b(?!:)
    |(?:const|let|var|if)\ |(?:self|this|console)\.|[\w.\[\]]+\ [+:]?=\ |[\w.]+\(.*\);?$|\}|.*[{;]$
    |\w+:\ (?:\[(?!\w).*|'[^']*'),?$|'.*',?$           # a field of an object that is dumped
    """,
    re.VERBOSE,
)
_POINTER = re.compile(r"[\s|]*(?:-+ +)*~*+\^[~^-]*")
_REMARK = re.compile(
    r"""(?:\S+:\ +|[=\[]\ ?|[a-z]+\ )?(?:hint|help|note|notice|tip|usage|info|debug|astuce)[:\]]
    |(?-i:INFO|DEBUG|TRACE)\b
    |(?:please|try|see|run|use(?!\ of)|to|if|for\ more|you\ (?:can|may|might|should)|make\ sure
      |did\ you|consider|check(?!\ fail)|re-?run|learn|read\ more|this\ (?:is|may|can|usually)|and|or)[ ]""",
    re.VERBOSE | re.IGNORECASE,
)
_NESTED = re.compile(r"note: (\S+: .*)")
_BECAUSE = re.compile(r"(?:caused by|cause|reason|details?|symbol|because)\s*:\s*", re.IGNORECASE)
_CODE_ALONE = re.compile(r"code [A-Z_]+")
_MARGIN = re.compile(r"^(?:\[ERROR\]|[a-z]+ (?:error|ERR!)(?!:)|remote:|E(?=  )|[│|╰─>×✖✘❌╷╵])?\s*")
_PERSONAL = re.compile(
    r"\b(?:i|we|my|our|how|why|what|when|after|fails|crashes|breaks|gets?|getting|fix|je|mon|comment|quand)\b|\?$"
)
_FIRST_PERSON = re.compile(
    r"\b(?:I|[Ww]e|[Mm]y|[Oo]ur|[Jj]e|[Mm]on|fails|failing|crashes)\b|^(?:How|Why|What|Any)\b"
)
_INTRODUCTION = re.compile(
    r".*?\b(?:with|gets?|got|getting|gives?|gave|says?|said|saying|throws?|threw|raises?|prints?|shows?|sees?"
    r"|seeing|hit|hitting|fix|solve|about|avec|donne|affiche|obtiens)"
    r"(?: (?:this|the|an?|l'|cette) ?(?:error|erreur))? ?:? +",
    re.IGNORECASE,
)
# Inline code, or words in quotation marks. The last group that matched holds them.
SPAN = re.compile(r"``(.{6,600}?)``|`([^`]{1,600})`|[\"“«]([^\"“”«»]{1,600})[\"”»]")
_LETTERS = bytes(byte if chr(byte).isalpha() or byte in b"'" else 32 for byte in range(128)) + b" " * 128
_ALARMS = frozenset(
    word.encode() for word in (vocabulary.TROUBLE - vocabulary.WEAK) | {"warning", "warn", "errno"}
)
_ALARMING = re.compile(
    r"(?:not|n't) (?:be |been |yet )?(?:\w+ed|found|exist|match|set|an?|valid|in|have|known|\w+ble)\b"
    r"|could not|can not|^no \w|no (?:such|\w+ (?:\w+ )?(?:named|found|left|to|for|available))"
    r"|has no|out of|too \w|already (?:in use|\w+ed)|must (?:be|not|have)|is required"
    r"|expected .{0,80}(?:found|got|but)|multiple def|(?:already|file) exists|\w expected"
)
_HINTS = ("no", "n't", "out of", "too ", "already", "must", "required", "expected", "multiple", "exists")


class Output(NamedTuple):
    """The error lines of one run, the likeliest cause first."""

    errors: list[Signature]
    is_excerpt: bool  # so a line that it lacks may well have been printed
    is_printed: bool  # by a program, for sure; otherwise these may be someone's own words


def signatures_of(text: str) -> list[Signature]:
    """List the errors that a query or a command's output holds, the main one first."""
    output = read_query(text)
    return output.errors if output.is_printed else []


@lru_cache(maxsize=1)  # a search asks for the verdict, and again for the ranking
def read_query(text: str) -> Output:
    """Read a query, which may be a whole output, one line of it, or a sentence around that line."""
    text = logs.plain(both_ends(text).lstrip("\ufeff")).strip()
    if "```" in text and "\n" in text:
        text = "\n".join(text.split("```")[1::2]) or text
    if "\n" in text:
        output = read_output(text, or_any_line=True)
        is_prose = is_report(text) or all(_is_sentence(one.line) for one in output.errors)
        return output._replace(is_printed=False) if is_prose and not _is_marked(output) else output
    text = text[:_MAX_LINE_CHARACTERS]
    for found in SPAN.finditer(text):
        before, span = text[: found.start()], found[found.lastindex or 0]
        is_introduced = not before or _PERSONAL.search(before.lower()) or _INTRODUCTION.fullmatch(before)
        if (MARK.search(span) and not MARK.search(before)) or (is_introduced and is_quoted_error(span)):
            text = span
            break
    line = without_introduction(text)
    is_typed = _PERSONAL.search(line.lower())
    looks_printed = _LABELLED.search(line) or (line[:1].isupper() and line.endswith((".", ")")))
    is_printed = (
        MARK.search(line)
        or LOCATED.match(line)
        or (is_alarming(line) and (line.count(": ") > 1 or (looks_printed and not is_typed)))
    )
    signature = signature_of(line)
    return Output([signature] if signature.words or is_printed else [], True, bool(is_printed))


def read_output(text: str, *, marked_only: bool = False, or_any_line: bool = False) -> Output:
    """Find the error lines of a plain output. `marked_only` suits a text that is mostly something else."""
    lines = [line for raw in both_ends(text).split("\n") if (line := raw[:_MAX_LINE_CHARACTERS].strip())]
    found: dict[str, bool] = {}  # whether each is given as the cause of those before it
    others, is_awaited, is_cause, is_unexplained = [], False, False, False
    for number, line in enumerate(lines):
        body = _MARGIN.sub("", line)
        if pointer := _POINTER.match(line):
            body = line = line[pointer.end() :].strip() if line.count(" ", pointer.end()) > 2 else ""
        elif is_unexplained and line.startswith(("> ", "│ ")) and not _FRAME.match(body):
            is_awaited = not body[:1].isdigit()  # a headline's details hang under it
        elif _FRAME.match(body) or _is_source(lines, number):
            continue
        if because := _BECAUSE.match(body):
            body = line = body[because.end() :]
            is_awaited, is_cause = bool(found) or not marked_only, because[0].lower().startswith("caused")
        if nested := _NESTED.search(body):
            body = line = nested[1]
        if not body or (_REMARK.match(body) and not is_awaited):
            continue
        is_first_in_margin = line != body and not found and MARK.match(line)
        is_marked = MARK.search(body) or _NAME_ALONE.match(body) or LOCATED.match(body) or is_first_in_margin
        if not (is_marked or is_awaited) and _is_prose(lines, number):
            continue
        if is_marked or is_awaited or (not marked_only and is_alarming(body)):
            found.setdefault(without_introduction(line), is_cause)
            is_headline = line.endswith(":") or _CODE_ALONE.fullmatch(body)
            is_awaited, is_cause = bool(is_headline) and not marked_only, False
            is_unexplained = not marked_only and (bool(is_marked) or line[0] not in ">│")
        else:
            others.append(line)
            is_unexplained = False
    errors = _ordered(found)
    if or_any_line and not errors and len(others) <= _FEW_LINES:
        return Output([one for one in map(signature_of, others) if one.words], True, False)
    return Output(errors, len(lines) <= max(len(errors), _FEW_LINES - 1), bool(errors))


def is_report(text: str) -> bool:
    """Check whether a text of several lines has a person's account in it, and not only output."""
    return "\n" in text and bool(_FIRST_PERSON.search(both_ends(text)))


def is_alarming(text: str) -> bool:
    """Check whether a text has a word of trouble. It is quick, as every note is asked."""
    folded = normalize.plain(text)
    return (
        not _ALARMS.isdisjoint(folded.encode("ascii", "replace").translate(_LETTERS).split())
        or (("error" in folded or "exception" in folded) and bool(CLASS.search(text)))
        or (any(hint in folded for hint in _HINTS) and bool(_ALARMING.search(folded)))
    )


def is_quoted_error(span: str) -> bool:
    """Check whether what a sentence quotes is an error, rather than a name, a command or code."""
    if " " not in span.strip() or not is_alarming(span):
        return False
    is_command = " -" in span and not _LABELLED.search(span)
    return bool(MARK.search(span) or CODE.search(span)) or not (_SOURCE.match(span) or is_command)


def without_introduction(line: str) -> str:
    """Drop the `it fails with` before an error."""
    mark = MARK.search(line)
    found = _INTRODUCTION.match(line)
    if not found or ": " in found[0][:-3] or line[0] in "[{":
        return line
    rest = line[found.end() :]
    is_error_next = mark.start() >= found.end() if mark else re.match(r"\S+: ", rest)
    return rest if is_error_next else line


def _is_marked(output: Output) -> bool:
    lines = (one.line for one in output.errors)
    return any(MARK.search(line) or LOCATED.match(line) or _NAME_ALONE.match(line) for line in lines)


def _is_sentence(line: str) -> bool:
    return line.count(" ") >= _WORDS_OF_A_SENTENCE and not _LABELLED.search(line)


def both_ends(text: str, length: int = _MAX_CHARACTERS) -> str:
    """Cut the middle out of a text that is too long: an error stands at one end of a trace."""
    half = length // 2
    return text if len(text) <= length else f"{text[:half]}\n{text[-half:]}"


def _is_source(lines: list[str], number: int) -> bool:
    line = lines[number]
    if (mark := MARK.search(line)) and not re.search(r"""["'(|]|^[#/]""", line[: mark.start()]):
        return False
    is_pointed_at = number + 1 < len(lines) and _POINTER.match(lines[number + 1]) and not mark
    follows_frame = number and lines[number - 1].startswith('File "') and not _NAME_ALONE.match(line)
    return bool(is_pointed_at or follows_frame or _SOURCE.match(line))


def _is_prose(lines: list[str], number: int) -> bool:
    """Whether a line is a person's, or part of a paragraph in which a program explains itself."""
    if ": " in lines[number]:
        return False
    near = lines[max(number - 1, 0) : number + 2]
    is_wrapped = any(
        len(first) > _WRAPPED and first[-1] not in ".:!)" and ": " not in first and second[0].islower()
        for first, second in pairwise(near)
    )
    return is_wrapped or bool(_FIRST_PERSON.search(lines[number]))


def _ordered(found: dict[str, bool]) -> list[Signature]:
    """A program reports the cause before its consequences, unless it says `Caused by`."""
    lines = list(found)
    if len(lines) > 4 * MAX_ERROR_LINES:
        del lines[2 * MAX_ERROR_LINES : -2 * MAX_ERROR_LINES]
    lines = [line for line in reversed(lines) if found[line]] + [line for line in lines if not found[line]]
    distinct: dict[tuple[str, ...], Signature] = {}
    for one in map(signature_of, [line for line in lines if not _is_warning(line)] or lines):
        distinct.setdefault(one.words, one)
    errors = sorted(distinct.values(), key=lambda one: -one.tells)
    if len(errors) > MAX_ERROR_LINES:
        del errors[MAX_ERROR_LINES // 2 : -MAX_ERROR_LINES // 2]
    return errors


def _is_warning(line: str) -> bool:
    warning, mark = _WARNING.search(line), MARK.search(line)
    return bool(warning and (not mark or warning.start() < mark.end()))
