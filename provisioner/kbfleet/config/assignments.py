"""Settings given on a command line as KEY=VALUE."""

import re
from collections.abc import Sequence
from typing import Any

from kbfleet.config.document import FleetDocument, in_vars, mapping_at, typed
from kbfleet.config.problems import Unreadable, quoted
from kbfleet.errors import UsageError

_OPENS_YAML = re.compile(r"""[\["']|\{(?![{%])""")  # and not a template


def with_assignments(
    settings: dict[str, Any], place: Sequence[str], assignments: Sequence[str]
) -> dict[str, Any]:
    """Add the assignments to the settings of the entry at `place`. A key may have dots, as in vars.port."""
    settings = {key: value for key, value in settings.items() if value is not None}
    for assignment in assignments:
        dotted, equals, text = (part.strip() for part in assignment.partition("="))
        if not (equals and re.fullmatch(r"\w[\w-]*(\.\w[\w-]*){0,9}", dotted)):
            raise UsageError(
                "--set takes KEY=VALUE.", "Write, say, --set memory=4G or --set 'packages=[git, jq]'."
            )
        *sections, key = dotted.split(".")
        target: Any = settings
        for section in sections:
            target = target.setdefault(section, {}) if isinstance(target, dict) else None
        if not isinstance(target, dict) or key in target:
            raise UsageError(f"{dotted} is given twice.", "Keep one of the two.")
        target[key] = _value((*place, *sections), key, text)
    return settings


def _value(section: tuple[str, ...], key: str, text: str) -> Any:
    """Read it as it would be read at that place in the file. Plain text stays whole, with any `:` or `#`."""
    if not _OPENS_YAML.match(text):
        return typed(text) if in_vars((*section, key)) and text else text
    lines = [f"{' ' * depth}{name}:" for depth, name in enumerate((*section, key))]
    try:
        return mapping_at(FleetDocument("\n".join(lines) + " " + text).data, section)[key]
    except Unreadable as error:
        raise UsageError(f"The value of {quoted(key)} cannot be read.", error.problems[0].message) from None
