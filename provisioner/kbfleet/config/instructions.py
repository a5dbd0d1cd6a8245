"""An agent's `instructions`."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Tag

from kbfleet.config.base import OTHER_BRANCH, WORD_BRANCH, ConfigModel
from kbfleet.config.encoding import encoding_of, plain_text
from kbfleet.config.secrets import hide_secrets
from kbfleet.config.values import LocalPath
from kbvault.markdown.content_rules import secrets

MAX_BYTES = 32_000
_MAX_FILE_BYTES = 10 * MAX_BYTES  # past the limit in any encoding, with any line endings
_TOO_LONG = f"The instructions are over the limit of {MAX_BYTES:,} bytes. Put the rest in a note."
_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\x7f\ud800-\udfff]")


def instructions_in(file: Path) -> str:
    """Read a file of instructions, which gives the same text however it was saved."""
    try:
        if not file.is_file():
            raise ValueError(f"There is no file {file}. Give its path from the fleet file's folder.")
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(_TOO_LONG)
        content = file.read_bytes()
        text = _checked(content.decode(encoding_of(content)))
    except OSError as error:
        raise ValueError(f"Cannot read {file}: {error.strerror}. Check its rights.") from None
    except UnicodeError:
        raise ValueError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if hide_secrets(text)[1] or any(secrets(text)):
        raise ValueError(f"{file} holds a key or a password, which the VM would get. Take it out.")
    return text


def _checked(text: str) -> str:
    text = plain_text(text).rstrip().lstrip("\n")
    if found := _NOT_TEXT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"Line {line} of the instructions holds U+{ord(found[0]):04X}. Remove it.")
    if len(text.encode()) > MAX_BYTES:
        raise ValueError(_TOO_LONG)
    return text


def _written_out(text: str) -> str:
    return "" if text.strip().lower() == "none" else _checked(text)


def _readable(file: Path) -> Path:
    instructions_in(file)
    return file


class InstructionsFile(ConfigModel):
    file: Annotated[LocalPath, AfterValidator(_readable)]
    """A text file on your computer."""


Instructions = Annotated[
    Annotated[str, AfterValidator(_written_out), Tag(WORD_BRANCH)]
    | Annotated[InstructionsFile, Tag(OTHER_BRANCH)],
    Discriminator(lambda value: OTHER_BRANCH if isinstance(value, dict | InstructionsFile) else WORD_BRANCH),
]
