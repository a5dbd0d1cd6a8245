"""What people type that YAML does not take: normalized where the meaning is plain, else explained."""

import re
import unicodedata

from ruamel.yaml.error import MarkedYAMLError

from kbfleet.config.problems import FileProblem, Unreadable

_ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_BLANK = f"[ \t{_ODD_SPACES}]"
_AS_SPACES = str.maketrans(dict.fromkeys(_ODD_SPACES, " "))
# The part of a line that is structure. Spaces inside a value, as French has them, are left alone.
_STRUCTURE = re.compile(rf"({_BLANK}*+)((?>(?:-{_BLANK}++)*)(?:[\w.-]++{_BLANK}*+:{_BLANK}++)?)")
_BEFORE_COMMENT = re.compile(rf"""("(?>(?:[^"\\]|\\.)*)"?|'[^']*+'?)|[{_ODD_SPACES}](?=# )""")
# The URL of a page of Proxmox ends with colons, which YAML would take for those of a key.
_BROWSER_URL = re.compile(r"^([ \t]+url:[ \t]+(?i:https)://[^\s#]++)(#v1\S*:)(?=\s|$)", re.MULTILINE)
_OPENS_TEXT_BLOCK = re.compile(r"[|>][-+1-9]{0,2}\s*(#.*)?")
# YAML forbids the controls, and would take the separators for the end of a line.
_FORBIDDEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")

_STRAY_LINES = {
    "<<<<<<< ": "A merge conflict starts here. Resolve it.",
    "```": "This is a Markdown fence, pasted with the text. Remove the line.",
}
_ADVICE = {
    "nesting depth": "It is nested too deep. Flatten it.",
    "mapping values are not allowed": "Check this line's indentation and the colon of the line above. "
    "Text that holds `: ` needs quotes.",
    "expected ':'": "Write `key: value`, with a space after the colon.",
    "expected key": "Line this key up with its neighbours. If a value starts with a quote, quote all of it.",
    "expected ',' or": "Close the bracket, or add the comma that is missing.",
    "cannot start any token": "Put text that starts with @, % or ` in quotes.",
    "alphabetic or numeric": 'Put text that starts with * or & in quotes, as in "*.example.org".',
    "escape": "In double quotes a backslash starts an escape. Use single quotes.",
    "hex": "In double quotes a backslash starts an escape. Use single quotes.",
    "end of stream": "Close the quote.",
}


def check_characters(text: str) -> None:
    problems = [
        FileProblem(number, f"This line holds the invisible character {_named(found[0])}. Remove it.")
        for number, line in enumerate(text.split("\n"), 1)
        if (found := _FORBIDDEN.search(line))
    ]
    if problems:
        raise Unreadable(*problems)


def normalize(text: str) -> str:
    """Normalize the spacing and browser URLs of a fleet file.

    Every line stays in its place, and can grow only at its start.
    """
    return _BROWSER_URL.sub(lambda url: url[1] + url[2].replace(":", "_"), _normalize_spacing(text))


def _normalize_spacing(text: str) -> str:
    """Make the structure's non-breaking spaces plain, and its tabs too if no line is indented otherwise."""
    if not re.search(f"[\t{_ODD_SPACES}]", text):
        return text
    lines = text.split("\n")
    only_tabs = not any(line.startswith(" ") and _is_content(line) for line in lines)
    normalized = []
    text_block_margin = None
    for line in lines:
        indent, lead, rest = _split(line)
        if line.startswith("\t") and (only_tabs or not _is_content(line)):
            indent = indent.replace("\t", "  ")
        if text_block_margin is not None and (len(indent) > text_block_margin or not line.strip()):
            normalized.append(indent.translate(_AS_SPACES) + lead + rest)
            continue
        text_block_margin = len(indent) if lead and _OPENS_TEXT_BLOCK.fullmatch(rest) else None
        if not _is_content(line):
            indent = indent.replace("\t", " ")
        if not lead.startswith(("description", "instructions")):
            rest = _BEFORE_COMMENT.sub(lambda found: found[1] or " ", rest)
        content = rest.rstrip(_ODD_SPACES + " ")
        normalized.append((indent + lead.replace("\t", " ")).translate(_AS_SPACES) + content.ljust(len(rest)))
    return "\n".join(normalized)


def explain_syntax(error: MarkedYAMLError, text: str) -> list[FileProblem]:
    """Put the parser's complaint in other words. It never quotes the file, which may hold a secret."""
    lines = text.split("\n")
    problem = error.problem or ""
    opened_earlier = any(sign in problem for sign in ("expected ':'", "expected ',' or", "end of stream"))
    mark = (error.context_mark if opened_earlier else None) or error.problem_mark
    number = min(mark.line + 1 if mark else 1, len(lines))
    tabbed = [index for index, line in enumerate(lines, 1) if "\t" in _split(line)[0]]
    if number in tabbed:
        return [
            FileProblem(index, "A tab indents this line, and spaces others. Use spaces.") for index in tabbed
        ]
    if strays := [
        FileProblem(index, advice)
        for index, line in enumerate(lines, 1)
        for start, advice in _STRAY_LINES.items()
        if line.startswith(start)
    ]:
        return strays
    advice = next((words for sign, words in _ADVICE.items() if sign in problem), "Check the indentation.")
    return [FileProblem(number, f"This is not valid YAML ({problem}). {advice}")]


def _split(line: str) -> tuple[str, str, str]:
    """The indentation, the dashes and key that follow it, and the rest."""
    found = _STRUCTURE.match(line)
    assert found, "the pattern also matches nothing at all"
    return found[1], found[2], line[found.end() :]


def _is_content(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _named(character: str) -> str:
    return f"U+{ord(character):04X} ({unicodedata.name(character, 'a control').lower()})"
