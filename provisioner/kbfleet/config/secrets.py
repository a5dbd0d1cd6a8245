"""Finding secrets in a fleet file, so that they are refused and never repeated in a message."""

import re
from collections.abc import Iterator

from kbfleet.config.document import FleetDocument, in_vars, walk
from kbfleet.config.problems import FileProblem, Keys

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_TOKEN = re.compile(rf"(![\w.-]{{1,64}}[ =:]{{1,3}}){_UUID}")
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^\n-]*")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*+:[^\s/@]++@")
_SECRET_KEY = re.compile(r"(?i)(.*[_-])?(token([_-]?(id|name|value))?|secret|pass(word|wd)?|api[_-]?key)")

TOKEN_ADVICE = (
    "A token or a password does not belong in this file. Put the token in the variable KBFLEET_TOKEN, or in "
    "a file named by `proxmox.token_file`. If this file was shared, replace the secret."
)
_PRIVATE_KEY_ADVICE = "A private key does not belong in this file. Remove it, and give the .pub file's line."
_URL_ADVICE = "A password does not belong in this file. Take it out of the URL."


def hide_secrets(text: str) -> tuple[str, list[FileProblem]]:
    """Hide the secrets that their shape gives away, in comments too. Returns the text, and their lines."""
    lines, problems = text.split("\n"), []
    for pattern, advice in ((_TOKEN, TOKEN_ADVICE), (_PRIVATE_KEY, _PRIVATE_KEY_ADVICE)):
        for index, line in enumerate(lines):
            if pattern.search(line):
                lines[index] = pattern.sub(r"\1hidden", line)
                problems.append(FileProblem(index + 1, advice))
    return "\n".join(lines), problems


def secret_values(document: FleetDocument) -> Iterator[FileProblem]:
    """Find values that are secrets where they stand, though they would be fair in prose or as a variable."""
    for keys, value in walk(document.data):
        if in_vars(keys) or keys[-1] == "description" or _names_a_workspace(keys):
            continue
        if re.search(_UUID, str(keys[-1])):
            yield FileProblem(document.line_of(keys), TOKEN_ADVICE)
        elif isinstance(value, str) and re.fullmatch(rf"\W*{_UUID}\W*", value):
            yield document.problem(keys, TOKEN_ADVICE)
        elif isinstance(value, str) and _URL_PASSWORD.search(value):
            yield document.problem(keys, _URL_ADVICE)


def _names_a_workspace(keys: Keys) -> bool:
    return keys[0] == "workspaces" and keys[2:] in ((), ("renamed_from",))


def names_a_secret(key: str) -> bool:
    return bool(_SECRET_KEY.fullmatch(key))
