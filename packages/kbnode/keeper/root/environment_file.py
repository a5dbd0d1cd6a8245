"""Reads NAME=value lines that were written for a shell or for systemd. Nothing is expanded or run."""

import re
from pathlib import Path

from kbvault.errors import OperationFailed

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
# An apostrophe inside a password must not pair up with one on a later line.
_QUOTED_IN_LINE = r"""'[^'\n]*'|"(?:\\.|[^"\\\n])*\""""
_BARE = r"""\\.|[^ \t\n'"\\]"""
_WORD = rf"(?:{_QUOTED})(?:{_QUOTED}|{_BARE})*|(?:{_QUOTED_IN_LINE}|{_BARE})*"
_START = rf"[ \t]*(?:export[ \t]+)?(?P<name>{_NAME})"

_NO_ASSIGNMENT = re.compile(r"[ \t]*[#;].*\n|[^=\n]*\n")
_FOR_A_SHELL = re.compile(rf"{_START}=(?P<word>{_WORD})(?=[ \t]*\n|[ \t]+(?:#|{_NAME}=))", re.DOTALL)
# What a shell would refuse: spaces around `=`, and spaces or a lone quote in a bare value.
_FOR_SYSTEMD = re.compile(
    rf"""{_START}[ \t]*=[ \t]*+(?:(?P<word>{_QUOTED})|(?!['"])(?P<rest>(?:\\.|[^\\\n])*?))[ \t]*\n""",
    re.DOTALL,
)


def read_variables(path: str) -> dict[str, str]:
    """Read each line as a shell does, or as systemd does if a shell would refuse it."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape") + "\n\n"
    except OSError as error:
        raise OperationFailed(
            f"Cannot read {path}: {error.strerror}.", "Put it on this node, or change `environment_file`."
        ) from None
    if "\0" in text:
        raise OperationFailed(f"{path} is not UTF-8 text.", "Save it as UTF-8.")
    variables, position = {}, 0
    while position < len(text):
        if found := _FOR_A_SHELL.match(text, position) or _FOR_SYSTEMD.match(text, position):
            is_word = found["word"] is not None
            variables[found["name"]] = _unquoted(found["word"]) if is_word else _unescaped(found["rest"])
        elif not (found := _NO_ASSIGNMENT.match(text, position)):
            line = text.count("\n", 0, position) + 1  # never its text, which may be a key
            raise OperationFailed(f"{path}, line {line}, is not NAME=value.", "Check its name and quotes.")
        position = found.end()
    return variables


def _unquoted(word: str) -> str:
    def value_of(part: str) -> str:
        if part[0] == '"':
            return _unescaped(part[1:-1], only=r'[\\"$`\n]')
        return part[1:-1] if part[0] == "'" else _unescaped(part)

    return "".join(map(value_of, re.findall(f"{_QUOTED}|{_BARE}", word, re.DOTALL)))


def _unescaped(text: str, only: str = ".") -> str:
    return re.sub(rf"\\({only})", lambda escape: escape[1].replace("\n", ""), text, flags=re.DOTALL)
