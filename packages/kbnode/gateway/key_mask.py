"""Blanks a key in an answer that repeats it, as it is, escaped or in base64, and across chunks."""

import base64
import functools
import re
import string
from contextlib import suppress

from kbwire.services import SHORTEST_KEY

_ENTITIES = {
    "&": "amp",
    "<": "lt",
    ">": "gt",
    '"': "quot",
    "'": "apos",
    "/": "sol",
    "+": "plus",
    "=": "equals",
}
_ESCAPE_CHARACTERS = string.ascii_letters + string.digits + "\\%&#;+/=_-"
_LONGEST_ESCAPE = 12


class KeyMask:
    def __init__(self, key: str) -> None:
        self._pattern = _pattern(key) if key else None
        self._alphabet = (_ESCAPE_CHARACTERS + key + " " * ("+" in key)).encode()
        self._longest = 2 * len(key) * _LONGEST_ESCAPE
        self._held = b""

    def blank(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: b"*" * len(found[0]), data) if self._pattern else data

    def feed(self, chunk: bytes) -> bytes:
        """Hold back a last word that may be the key's start. An event ends its line, and so never waits."""
        data = self.blank(self._held + chunk)
        passed = max(len(data.rstrip(self._alphabet)), len(data) - self._longest)
        self._held = data[passed:]
        return data[:passed]

    def rest(self) -> bytes:
        return self._held


@functools.lru_cache(maxsize=1024)
def _pattern(key: str) -> re.Pattern[bytes]:
    pair = key
    with suppress(ValueError):  # a `user:token` that was encoded by hand
        pair = base64.b64decode(key, validate=True).decode("ascii")
    token = max(pair.split(":", 1), key=len)
    secrets = [secret for secret in dict.fromkeys([key, token]) if len(secret) >= SHORTEST_KEY]
    forms = [*secrets, *(encoded for secret in secrets for encoded in _in_base64(secret))]
    # A plain first character lets the search skip quickly over other text.
    openings = {re.escape(form[0]) for form in forms} | {r"\\", "%", "&", " ", "_", r"\-"}
    choices = "|".join("".join(map(_spellings, form)) for form in forms)
    return re.compile(f"(?=[{''.join(sorted(openings))}])(?:{choices})".encode())


def _in_base64(secret: str) -> list[str]:
    """Return what a secret alone decides of a longer base64 text, for each place at which it can start."""
    return [
        base64.b64encode(bytes(before) + secret.encode()).decode()[
            (before * 4 + 2) // 3 : (before + len(secret)) * 4 // 3
        ]
        for before in range(3)
    ]


def _spellings(character: str) -> str:
    code = "".join(
        f"[{digit}{digit.upper()}]" if digit.isalpha() else digit for digit in f"{ord(character):02x}"
    )
    if character.isalnum():
        return rf"(?:{character}|(?:%|\\u00){code})"
    named = f"|&{_ENTITIES[character]};" if character in _ENTITIES else ""
    swapped = {"+": "|[ -]|%20", "/": "|_"}.get(character, "")  # by a form's decoding, and by base64 for URLs
    return (
        rf"(?:(?:%(?:25){{0,2}}|\\{{1,4}}(?:u00|x)){code}|&#(?:0{{0,3}}{ord(character)}|[xX]0{{0,2}}{code});"
        rf"{named}|\\{{0,7}}{re.escape(character)}{swapped})"
    )
