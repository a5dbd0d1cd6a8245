"""Proxmox's property strings, read as values so that its re-printing is never taken for a change."""

import re
from collections.abc import Mapping

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def properties(text: str, default_key: str = "") -> dict[str, str]:
    """Parse `a,b=1` as {default_key: "a", "b": "1"}."""
    parts = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if sign else (default_key, key) for key, sign, value in parts)


def join_properties(values: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in values.items())


def disk_size(drive: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)", properties(drive).get("size", ""))
    return int(float(match[1]) * _UNITS[match[2]]) if match else 0


def tag_set(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^;,\s]+", text.lower()))


def is_on(value: object) -> bool:
    return str(value).lower() in ("1", "on", "yes", "true")
