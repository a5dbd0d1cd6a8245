"""The small languages inside parameter values. A parser raises ValueError with Proxmox's complaint."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from typing import Any

from kblab.api.params import Rule, Rules, verify_options

_UNITS = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10}
_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_BOOLEAN_WORDS = {"on": "1", "yes": "1", "true": "1", "off": "0", "no": "0", "false": "0"}

Format = Callable[[str], object]


def matching(pattern: str, complaint: str) -> Format:
    """`complaint` may hold {} for the value."""

    def check(value: str) -> None:
        if not re.fullmatch(pattern, value):
            raise ValueError(complaint.format(value))

    return check


def split_list(value: str) -> list[str]:
    return [item for item in re.split(r"[,;\s]+", value) if item]


def list_of(item_format: Format) -> Format:
    return lambda value: [item_format(item) for item in split_list(value)]


def ip_address(value: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address(value)
    except ValueError:
        raise ValueError("value does not look like a valid IP address") from None


def ip_network(value: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    """An address with or without a prefix length; host bits are cleared."""
    try:
        return ipaddress.ip_network(value, strict=False)
    except ValueError:
        raise ValueError("value does not look like a valid IP address or CIDR network") from None


def cidr(value: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    if not re.fullmatch(r".+/[0-9]+", value):
        raise ValueError("value does not look like a valid CIDR network")
    return ip_network(value)


def parse_size(text: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGT]?)", text)
    if not found:
        raise ValueError(f"value '{text}' is not a valid disk size")
    return int(float(found[1]) * _UNITS.get(found[2], 1))


def print_size(size: int) -> str:
    for unit, factor in _UNITS.items():
        if size and size % factor == 0:
            return f"{size // factor}{unit}"
    return str(size)


def parse_options(text: str, rules: Rules, default_key: str | None = None) -> dict[str, Any]:
    """Parse `value,key=value`, where a bare value belongs to `default_key`."""
    raw: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        key, equals, value = part.partition("=")
        if not equals:
            if default_key is None:
                raise ValueError("value without key, but schema does not define a default key")
            key, value = default_key, part
        if not key or not value:
            raise ValueError(f"missing key or value in comma-separated list property: '{part}'")
        if key in raw:
            raise ValueError(f"duplicate key in comma-separated list property: {key}")
        if key in rules and rules[key].type == "boolean":
            value = _BOOLEAN_WORDS.get(value.lower(), value)
        raw[key] = value
    return verify_options(rules, raw)


def print_options(head: str, options: Mapping[str, Any]) -> str:
    return ",".join([head, *(f"{key}={options[key]}" for key in sorted(options))])


def options_rule(rules: Rules, default_key: str | None = None, *, slots: int = 0) -> Rule:
    return Rule(format=lambda text: parse_options(text, rules, default_key), slots=slots)


dns_name = matching(rf"(?:{_LABEL}\.)*{_LABEL}", "value does not look like a valid DNS name")

NODE = Rule(format=matching(_LABEL, "value does not look like a valid node name"))
VMID = Rule("integer", minimum=100, maximum=999_999_999)
POOL = Rule(format=matching(r"[\w.-]+(?:/[\w.-]+){0,2}", "pool name '{}' contains invalid characters"))
STORAGE = Rule(
    format=matching(r"(?i)[a-z][a-z0-9_.-]*[a-z0-9]", "storage ID '{}' contains illegal characters")
)
KEY_LIST = Rule(format=list_of(matching(r"(?i)[a-z][a-z0-9_-]+", "invalid configuration ID '{}'")))
DIGEST = Rule(max_length=64)
