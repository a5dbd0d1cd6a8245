"""Reading a record that names the version of its format."""

from typing import Any


def versioned(data: Any, version: int) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ValueError("it must be a JSON object.")
    if data.get("version", version) != version:
        raise ValueError(f"it has version {data['version']!r}; this kb reads {version}. Upgrade kb.")
    return data
