"""The kinds of value in a fleet file, each read as people type it."""

import base64
import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

MIB = 1024**2
GIB = 1024**3
_UNITS = {"k": 1024, "m": MIB, "g": GIB, "t": 1024**4}


def parse_size(value: object) -> int:
    """Bytes, rounded up to a whole MiB. Units are binary however they are spelt, as in Proxmox."""
    match = re.fullmatch(r"(\d{1,9}(?:[.,]\d{1,3})?)\s*([kmgt])(?:i?[bo])?", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size. Write a number and a unit, such as 512M or 20G.")
    size = int(Decimal(match[1].replace(",", ".")) * _UNITS[match[2]])
    return -(-size // MIB) * MIB


def format_size(size: int) -> str:
    return f"{size // GIB}G" if size % GIB == 0 else f"{size // MIB}M"


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?", name):
        raise ValueError(
            f"{name!r} cannot be a host name and a folder. "
            "Use up to 30 lower-case letters, digits and inner hyphens."
        )
    return name


def check_public_key(line: str) -> str:
    """The key's type and body, with no comment."""
    kind, body, *_ = [*line.split(), "", ""]
    try:
        blob = base64.b64decode(body, validate=True)
    except ValueError:
        blob = b""
    if not kind or not blob.startswith(len(kind).to_bytes(4) + kind.encode()):
        raise ValueError("This is not an SSH public key. Paste the one line of a .pub file.")
    return f"{kind} {body}"


def check_fingerprint(text: str) -> str:
    digits = text.replace(":", "").lower()
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("This is not a SHA-256 fingerprint. `pvenode cert info` on the node prints it.")
    return digits


def check_checksum(text: str) -> str:
    digits = text.lower().removeprefix("sha256:").removeprefix("sha512:")
    if not re.fullmatch(r"[0-9a-f]{64}|[0-9a-f]{128}", digits):
        raise ValueError("This is not a SHA-256 or SHA-512 checksum. Copy it from SHA512SUMS.")
    return digits


def check_backing(text: str) -> str:
    part = r"[A-Za-z0-9_][\w.+-]*"
    if not re.fullmatch(rf"loop|lvm-thin:{part}/{part}|zfs:{part}(/{part})*", text, re.ASCII):
        raise ValueError("Write loop, lvm-thin:GROUP/POOL (lvm-thin:pve/data) or zfs:DATASET (zfs:rpool).")
    return text


def check_identifier(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a Proxmox name. Use letters, digits, dots, - and _.")
    return text


def check_port_range(value: object) -> str:
    match = re.fullmatch(r"([0-9]{1,5})(?:\s*[-:]\s*([0-9]{1,5}))?", str(value))
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        raise ValueError(f"{value!r} is not a port. Write 443, or a range such as 8000-8100.")
    return "-".join(str(int(port)) for port in match.groups() if port)


Size = Annotated[int, BeforeValidator(parse_size)]
Name = Annotated[str, AfterValidator(check_name)]
Identifier = Annotated[str, AfterValidator(check_identifier)]
PublicKey = Annotated[str, AfterValidator(check_public_key)]
Fingerprint = Annotated[str, AfterValidator(check_fingerprint)]
Checksum = Annotated[str, AfterValidator(check_checksum)]
Backing = Annotated[str, AfterValidator(check_backing)]
PortRange = Annotated[str, BeforeValidator(check_port_range)]
