"""Keys and passwords that are written out in a fleet file, of which every node would keep a copy.

One stops every apply, so a value counts only if it has a provider's shape, or is both named like a secret and
looks generated.
"""

import re
from collections.abc import Iterator

from kbfleet.config.document import FleetDocument, in_vars, walk
from kbfleet.config.problems import FileProblem
from kbfleet.errors import Problem
from kbvault.markdown.content_rules import secrets

_ADVICE = (
    "Give an API key to `kbfleet secret set`. For a secret that a role needs, export it and write "
    "\"{{ lookup('env', 'NAME') }}\" in its place. If the file was applied or shared, replace the key."
)
_SECRET_NAME = re.compile(
    r"(?:.*_)?(?:token(?:_value)?|secret|pass(?:word|wd|phrase)?|pwd|psk|credentials?|secret_key_base"
    r"|(?:api|secret|access|private|auth|admin|master|encryption|licen[cs]e|shared)_?key)|.*password"
)
# Any other KIND_key may be one too, unless keys of that kind are public, or only names.
_OPEN_KINDS = re.compile(
    r"(?:^|_)(?:pub|public|publishable|host|peer|ssh|authorized|site|gpg|pgp|apt|rpm|repo|repository|signing"
    r"|cache|sort|partition|primary|routing|object|s3|kms|idempotency|project)_"
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]++)["']?(?:=|: ++)["']?([^\s"',;\[\]{}]++)""")
_FALLBACK = re.compile(r"""\bdefault ?[(=] ?["']([^"']++)""")
# A template, a reference to a secret that is kept elsewhere, a file, or a password's hash.
_NOT_ITSELF = re.compile(r"\{[{%]|\$[{(]|://|\s|^(?:[/~<{]|\.\.?/|arn:|\$\w+(?:\$|$))|\.[a-z]{2,4}$")
_WORD = re.compile(r"(?:(?>(?:[A-Z]?[a-z]{2,}+)+)|[A-Z]++)?[0-9]*+|[a-z0-9]{1,4}|[A-Z0-9]{1,4}")
_BASE64 = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w+/=-]{20,}", re.ASCII)
_FINGERPRINT = re.compile(r"(?:0x)?[0-9A-F]{40}")
_MIN_PASSWORD_LENGTH = 10


def find_keys(document: FleetDocument, text: str) -> Iterator[tuple[FileProblem, str]]:
    """Yield each key with its place, which has no message. Comments count: the nodes get them too."""
    found = set()
    for keys, value in walk(document.data):
        if isinstance(value, str):
            name = next(key for key in reversed(keys) if isinstance(key, str)) if in_vars(keys) else ""
            for key in keys_in(name, value):
                found.add(key)
                yield document.problem(keys, ""), key
    for number, line in enumerate(text.split("\n"), 1):
        for key in (*_shaped_keys(line), *keys_in("", line.partition("#")[2])):
            if not any(key in known or known in key for known in found):
                yield FileProblem(number, ""), key


def key_problems(document: FleetDocument, text: str) -> tuple[Problem, ...]:
    """Say where the keys are, and never what they are."""
    found = list(find_keys(document, text))
    places = (str(_without(place, [key for _, key in found])) for place, _ in found)
    return tuple(
        Problem(f"The fleet file holds a key or a password, which the nodes would keep: {place}.", _ADVICE)
        for place in dict.fromkeys(places)
    )


def replaces_keys(old: str, new: str) -> bool:
    """Check whether a fleet file takes the place of another, which holds keys."""
    return old != new and any(find_keys(FleetDocument(old), old))


def keys_in(name: str, text: str) -> list[str]:
    """List the keys in the value of a variable, which may also be a command or several NAME=VALUE."""
    pairs = [(name, value) for value in (text.strip(), *_FALLBACK.findall(text))] + _ASSIGNMENT.findall(text)
    return [*_shaped_keys(text), *(value for name, value in pairs if _is_key(name, value))]


def is_named_like_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(_snake_case(name)))


def _is_key(name: str, value: str) -> bool:
    if len(value) < _MIN_PASSWORD_LENGTH or not _looks_generated(value):
        return False
    if is_named_like_a_secret(name):
        return True
    name = _snake_case(name)
    is_private = name.rpartition("_")[2] == "key" and not _OPEN_KINDS.search(name)
    return is_private and bool(_BASE64.fullmatch(value)) and not _FINGERPRINT.fullmatch(value)


def _looks_generated(value: str) -> bool:
    if not value.isascii() or _NOT_ITSELF.search(value):
        return False
    return not all(map(_WORD.fullmatch, re.split(r"[\W_]+", value)))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-.]", "_", name).lower()


def _shaped_keys(text: str) -> list[str]:
    return [finding.excerpt for finding in secrets(text)]


def _without(place: FileProblem, keys: list[str]) -> FileProblem:
    """A key may stand where a name should."""
    return FileProblem(place.line, "") if any(key in str(place.keys) for key in keys) else place
