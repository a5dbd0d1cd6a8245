"""The kinds of value in a fleet file, each read as people type it.

A value that is refused is quoted only where it cannot be a secret.
"""

import base64
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pydantic import AfterValidator, BeforeValidator, ValidationInfo, WithJsonSchema

from kbfleet.config.backings import BACKING_PATTERN, parse_backing
from kbfleet.config.problems import quoted
from kbfleet.util.text import suggest
from kbvault.embedding.model_card import TOKENIZER, is_folder_name
from kbvault.embedding.sources import name_problem

MIB = 1024**2
GIB = 1024**3
_UNITS = {"k": 1024, "m": MIB, "g": GIB, "t": 1024**4}
_MAX_SIZE = 1024**5
_JINJA_WORDS = ("true", "false", "none", "not", "True", "False", "None")

PLACEHOLDER = "FILL-IN"

_NAME_PATTERN = r"^[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?$"
_UUID_PATTERN = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_IDENTIFIER_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
_POOL_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}(/[A-Za-z0-9_.-]{1,63}){0,2}$"
_SIZE_PATTERN = r"^([0-9]{1,9}(?:[.,][0-9]{1,3})?)\s*([kmgtKMGT])[iI]?[boBO]?$"
_PORTS_PATTERN = r"^([0-9]{1,5})(?:\s*[-–:]\s*([0-9]{1,5}))?$"


def text_of(value: object) -> str:
    """Return a single value's text, without the spaces and typographic quotes that pasting brings."""
    if isinstance(value, dict | list | tuple):
        raise ValueError("This takes a single value.")
    if value is None:
        raise ValueError("This has no value. Give one, or remove it.")
    return str(value).strip().strip("“”‘’«»\u200b").strip()


def parse_size(value: object) -> int:
    """Parse a size into bytes, rounded up to a whole MiB. Units are always binary, as in Proxmox."""
    text = text_of(value)
    if re.fullmatch(r"[0-9]{1,20}([.,][0-9]{1,3})?", text):
        raise ValueError(f"{text} has no unit. Write {text}M for mebibytes or {text}G for gibibytes.")
    match = re.fullmatch(_SIZE_PATTERN, text)
    if not match:
        raise ValueError(f"{quoted(text)} is not a size. Write a number and a unit, such as 512M or 20G.")
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", match[1]):
        raise ValueError(
            f"The mark in {quoted(text)} may stand for thousands or for decimals. "
            "Write it with no mark, such as 1024M, or with at most two decimals."
        )
    size = int(Decimal(match[1].replace(",", ".")) * _UNITS[match[2].lower()])
    if size > _MAX_SIZE:
        raise ValueError(f"{quoted(text)} is more than 1024T. Check the unit.")
    return -(-size // MIB) * MIB


def format_size(size: int) -> str:
    return f"{size // GIB}G" if size % GIB == 0 else f"{size // MIB}M"


def at_least(minimum: int) -> AfterValidator:
    def check(size: int) -> int:
        if size < minimum:
            raise ValueError(f"{format_size(size)} is too small. Give at least {format_size(minimum)}.")
        return size

    return AfterValidator(check)


def check_name(name: str) -> str:
    if re.fullmatch(_NAME_PATTERN, name):
        return name
    nearest = nearest_name(name)
    raise ValueError(
        f"{quoted(name)} cannot be a host name and a folder. "
        "Use up to 30 lower-case letters, digits and inner hyphens."
        + (f" Did you mean {nearest}?" if nearest else "")
    )


def check_workspace_name(name: str) -> str:
    if not re.fullmatch(_UUID_PATTERN, name.lower()):
        return check_name(name)
    if name != name.lower():
        raise ValueError("Write this UUID in lower case.")
    return name


def nearest_name(text: str) -> str:
    """Return the valid name that looks most like `text`, or nothing."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9]+", "-", letters.casefold())[:30].strip("-")


def check_public_key(line: str) -> str:
    """Check an SSH public key, and return its type and body with no comment."""
    kind, body, *rest = [*line.split(), "", ""]
    if any(word.startswith("AAAA") for word in rest) and body.startswith("AAAA"):
        raise ValueError("This holds two keys. Give each a name and a line of its own.")
    try:
        body = base64.b64encode(base64.b64decode(body, validate=True)).decode()
        load_ssh_public_key(f"{kind} {body}".encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise ValueError("This is not a whole SSH public key. Paste the one line of a .pub file.") from None
    return f"{kind} {body}"


def check_fingerprint(text: str) -> str:
    # openssl prints it after "sha256 Fingerprint=".
    digits = re.sub(r"^.*=|^sha256:|[:\s]", "", text.lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("This is not a SHA-256 fingerprint. `pvenode cert info` on the node prints it.")
    return digits


def check_checksum(text: str) -> str:
    # A whole line of SHA512SUMS ends with the file's name.
    match = re.fullmatch(r"(?:sha(?:256|512):\s*)?([0-9a-f]{64}|[0-9a-f]{128})(?:\s+\S+\.\w+)?", text.lower())
    if not match:
        raise ValueError("This is not a SHA-256 or SHA-512 checksum. Copy it from SHA512SUMS.")
    return match[1]


def check_backing(text: str) -> str:
    return str(parse_backing(text))


def check_pool(text: str) -> str:
    if not re.fullmatch(_POOL_PATTERN, text):
        raise ValueError(
            f"{quoted(text)} is not the name of a pool. Use letters, digits, '-', '_' and '.', "
            "with '/' between at most three levels, as in lab/agents."
        )
    return text


def check_identifier(text: str) -> str:
    if not re.fullmatch(_IDENTIFIER_PATTERN, text):
        raise ValueError(f"{quoted(text)} is not a Proxmox name. Use letters, digits, dots, - and _.")
    return text


def check_port_range(value: object) -> str:
    match = re.fullmatch(_PORTS_PATTERN, text_of(value))
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        raise ValueError(f"{quoted(value)} is not a port. Write 443, or a range such as 8000-8100.")
    return "-".join(dict.fromkeys(str(int(port)) for port in match.groups() if port))


def check_line(text: str) -> str:
    """Check text that will be one line of a configuration file."""
    if not text or not text.isprintable() or len(text) > 1000:
        raise ValueError("This takes one line of at most 1,000 characters.")
    return text


def check_host_path(text: str) -> str:
    if not check_line(text).startswith("/"):
        raise ValueError("This is a path on the node, so it must start with /.")
    return text


def check_schedule(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9*][A-Za-z0-9 *,.:/~_+-]{0,99}", text) or text.count(" ") > 3:
        raise ValueError(
            f"{quoted(text)} is not a systemd calendar event. Write daily, hourly or `Mon..Fri 03:00`."
        )
    return text.lower() if text.isalpha() else text


def check_variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or name in _JINJA_WORDS:
        raise ValueError("This is not an Ansible variable name. Use letters, digits and _, a letter first.")
    if name.startswith(("ansible_", "kbfleet_")):
        raise ValueError("Names that start with ansible_ or kbfleet_ are reserved. Use your role's prefix.")
    return name


def local_path(value: object, folder: Path) -> Path:
    """Resolve a path on this computer. A relative one starts from `folder`."""
    text = text_of(value)
    if not text or re.search(r"[\0-\x1f]", text) or len(text) > 1000:
        raise ValueError("This is not a path. Give one line of at most 1,000 characters.")
    # Under a C locale Python may hold file names as ASCII, while their bytes on disk are UTF-8.
    spellings = [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
    names = [os.path.expanduser(os.fsdecode(each.encode(errors="surrogateescape"))) for each in spellings]
    if re.match(r"~[\w-]*(/|$)", names[0]):
        raise ValueError("The home folder that this path starts from does not exist. Write the full path.")
    return next((folder / name for name in names if os.path.exists(folder / name)), folder / names[0])


def _local_path(value: object, info: ValidationInfo) -> Path:
    return local_path(value, (info.context or {}).get("folder") or Path.cwd())


def _role(value: object, info: ValidationInfo) -> Path:
    """Return a folder as its absolute path, and a Galaxy name as it is."""
    if os.path.isdir(folder := _local_path(value, info)):
        return folder
    if re.fullmatch(r"[\w-]+(\.[\w-]+){1,2}", name := text_of(value), re.ASCII):
        return Path(name)
    raise ValueError(
        f"There is no folder {folder}. Give the role's path from the fleet file's folder, or its Galaxy name."
    )


def check_model(name: str, info: ValidationInfo) -> str:
    """Return a hub name as it is, and a folder as its absolute path."""
    if not is_folder_name(name):
        if problem := name_problem(name):
            raise ValueError(problem)
        return name
    folder = os.path.abspath(_local_path(name, info))
    if re.search(r"\{[{%#]", folder):
        raise ValueError(f"Ansible would read the braces in {folder} as a template. Rename that folder.")
    if not os.path.isfile(os.path.join(folder, TOKENIZER)):
        raise ValueError(f"There is no {TOKENIZER} in {folder}. Give the folder that holds the model.")
    return folder


def one_of(choices: Sequence[str]) -> BeforeValidator:
    """Make a validator of choices. It takes any letter case, and _ or a space for a hyphen."""

    def choose(value: object) -> str:
        word = re.sub(r"[\s_]+", "-", unicodedata.normalize("NFKC", text_of(value)).lower())
        if word not in choices:
            raise ValueError(f"{quoted(value)} is not a choice here. {suggest(word[:64], choices)}")
        return word

    return BeforeValidator(choose)


def as_list(value: object) -> object:
    """Read one value as a list of one."""
    return [value] if isinstance(value, str | dict) else value


def as_words(value: object) -> object:
    """Read `a, b` as `[a, b]`."""
    return [word for word in re.split(r"[,;]", value) if word.strip()] if isinstance(value, str) else value


def without_repeats(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))


def read_with(check: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: check(text_of(value)))


def _schema(pattern: str, *other_types: str) -> WithJsonSchema:
    """Editors read `007` as a number and `no` as false, hence the other types."""
    return WithJsonSchema({"type": ["string", *other_types] if other_types else "string", "pattern": pattern})


def _size(value: object) -> int:
    # The file's values are all text. A number comes from Python, and counts bytes.
    return value if type(value) is int else parse_size(value)


Size = Annotated[int, BeforeValidator(_size), _schema(_SIZE_PATTERN)]
Name = Annotated[str, AfterValidator(check_name), _schema(_NAME_PATTERN, "number", "boolean")]
WorkspaceName = Annotated[
    str,
    AfterValidator(check_workspace_name),
    _schema(f"{_NAME_PATTERN}|{_UUID_PATTERN}", "number", "boolean"),
]
Identifier = Annotated[str, read_with(check_identifier), _schema(_IDENTIFIER_PATTERN, "number")]
Pool = Annotated[str, read_with(check_pool), _schema(_POOL_PATTERN, "number")]
PublicKey = Annotated[str, read_with(check_public_key), _schema(r"^\S+\s+AAAA")]
Fingerprint = Annotated[str, read_with(check_fingerprint), _schema(r"([0-9A-Fa-f]{2}[: ]?){32}", "number")]
Checksum = Annotated[str, read_with(check_checksum), _schema(r"[0-9A-Fa-f]{64}", "number")]
BackingText = Annotated[str, read_with(check_backing), _schema(BACKING_PATTERN)]
PortRange = Annotated[str, BeforeValidator(check_port_range), _schema(_PORTS_PATTERN, "integer")]
Line = Annotated[str, read_with(check_line)]
HostPath = Annotated[str, read_with(check_host_path), _schema("^/")]
Schedule = Annotated[str, read_with(check_schedule)]
Variable = Annotated[str, AfterValidator(check_variable), _schema(r"^(?!ansible_|kbfleet_)[A-Za-z_]\w*$")]
LocalPath = Annotated[Path, BeforeValidator(_local_path), WithJsonSchema({"type": "string"})]
Role = Annotated[Path, BeforeValidator(_role), WithJsonSchema({"type": "string"})]
