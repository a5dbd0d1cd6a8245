"""Python values as YAML text that reads back the same, here and in other tools."""

import io
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

_PLAIN = re.compile(r"(?:[^\W\d]|/|~/|\./|\d++(?:\.\d+)?[KMGT]|\d++(?:\.\d+){3})(?:[\w ./@+=()'-]|:(?=\S))*")
_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def simple(value: Any) -> Any:
    """Convert a value to dicts, lists and scalars alone. A path or an address becomes its text."""
    if isinstance(value, Mapping):
        return {str(key): simple(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [simple(item) for item in value]
    return value if value is None or type(value) in (bool, int, float) else str(value)


def inline(value: Any) -> str:
    """Write a value on one line, in a form that is safe between brackets too."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if not isinstance(value, str):
        return re.sub(r"^(-?\d+)e", r"\1.0e", json.dumps(value))  # to Ansible, 1e+16 is text
    if _PLAIN.fullmatch(value) and value == value.strip() and value.lower() not in _KEYWORDS:
        return value
    writer, quoted = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_style, writer.width = '"', sys.maxsize  # type: ignore[assignment]
    writer.dump(value, quoted)
    return quoted.getvalue().strip()


def block(settings: dict[str, Any], indent: str, step: str) -> str:
    """Write one line for each key, each beginning with its line break."""
    lines = []
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            lines.append(f"\n{indent}{inline(key)}:{block(value, indent + step, step)}")
        else:
            lines.append(f"\n{indent}{inline(key)}: {inline(value)}")
    return "".join(lines)
