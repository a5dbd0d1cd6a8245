"""The API token, read from the environment or a file and never shown."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from kbfleet.config.encoding import encoding_of, plain_text
from kbfleet.errors import UsageError

TOKEN_VARIABLE = "KBFLEET_TOKEN"


@dataclass(frozen=True)
class Token:
    user: str
    name: str
    secret: str = field(repr=False)


def read_token(file: Path | None) -> Token:
    if text := os.environ.get(TOKEN_VARIABLE):
        return _parse(text, TOKEN_VARIABLE)
    if file is None:
        raise UsageError(
            "There is no Proxmox token.",
            f"Set {TOKEN_VARIABLE} to USER@REALM!NAME=SECRET, or put that in the file named by "
            "`proxmox.token_file`. `kbfleet token` prints the commands that make a token.",
        )
    try:
        data = file.read_bytes()
    except OSError as error:
        # The path is not repeated: it may be the token itself, pasted in the wrong place.
        raise UsageError(
            f"The file named by `proxmox.token_file` cannot be read: {error.strerror}.",
            f"Put USER@REALM!NAME=SECRET in it, or set {TOKEN_VARIABLE}.",
        ) from None
    return _parse(plain_text(data.decode(encoding_of(data), errors="replace")), str(file))


def _parse(text: str, source: str) -> Token:
    match = re.fullmatch(r"(?:PVEAPIToken=)?([^\s!=]+@[\w.-]+)!([\w.-]+)=([!-~]+)", text.strip(), re.ASCII)
    if not match:
        raise UsageError(
            f"{source} does not hold a Proxmox token.",
            "Write it on one line as USER@REALM!NAME=SECRET, in single quotes if a shell reads it.",
        )
    return Token(*match.groups())
