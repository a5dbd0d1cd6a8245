"""What a note's frontmatter says of its life and its domain, in English or French."""

import calendar
import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from kbvault.markdown.frontmatter import Frontmatter
from kbvault.markdown.note import Note
from kbvault.markdown.property_links import SUPERSEDED_BY, linked_name
from kbvault.paths.names import is_skill_file
from kbvault.text.formatting import one_line
from kbvault.text.normalize import label_key

Properties = Mapping[str, Any]
DAY = 86400
APPLIES_TO = ("applies to", "appliesto", "s applique a")
_APPLIES_TO_CHARACTERS = 120
_DATE = re.compile(r"(?<!\d)(?:(\d{4})[-/](\d\d?)[-/](\d\d?)|(\d\d?)/(\d\d?)/(\d{4}))(?!\d)")
_EXPERIMENTAL = "🧪"
_OPENING_CHARACTERS = 300


def values(properties: Properties, *keys: str) -> list[str]:
    """List the values of some properties.

    Lists are flattened: `[[Note]]` without quotes is, to YAML, a list in a list.
    """
    wanted = {name: value for name, value in properties.items() if label_key(name) in keys}
    if not wanted:
        return []  # asked of every hit of every search
    return [text.strip() for text in Frontmatter(properties=wanted).all_texts() if text.strip()]


def end_of_day(text: str) -> float | None:
    """Return the end of the first date in the text: `2026-03-16`, or `16/03/2026` with the day first."""
    found = _DATE.search(text)
    if found is None:
        return None
    numbers = found.group(1, 2, 3) if found[1] else found.group(6, 5, 4)
    try:
        return calendar.timegm(date(*map(int, numbers)).timetuple()) + DAY - 1
    except ValueError:
        return None


def expiry_text(properties: Properties) -> str:
    return next(iter(values(properties, "expires", "expire", "expire le", "expiration")), "")


def expired_on(properties: Properties, now: float) -> float | None:
    """Return when a note expired, if it has.

    A note is good until the end of the day that it names, in UTC.
    """
    end = end_of_day(expiry_text(properties))
    return end if end is not None and end < now else None


def successor_name(properties: Properties) -> str:
    named = values(properties, *SUPERSEDED_BY)
    return linked_name(named[0]) if named else ""


def is_current(properties: Properties, now: float) -> bool:
    return not successor_name(properties) and not expired_on(properties, now)


def applies_to(properties: Properties) -> str:
    """Return what a note says that it is for, such as `node >=17 <24`, on one line."""
    said = []
    for name, value in properties.items():
        if label_key(name) in APPLIES_TO:
            for item in value if isinstance(value, list) else [value]:
                pairs = item.items() if isinstance(item, dict) else [("", item)]
                said += [" ".join([key, *values({"a": one}, "a")]).strip() for key, one in pairs]
    return one_line(", ".join(filter(None, said)), _APPLIES_TO_CHARACTERS).strip()


def domains(properties: Properties) -> list[str]:
    return values(properties, "domain", "domains", "domaine", "domaines")


def skill_description(path: str, properties: Properties) -> str:
    return " ".join(values(properties, "description")) if is_skill_file(path) else ""


def is_experimental(path: str, note: Note) -> bool:
    said = values(note.frontmatter.properties, "status", "statut")
    if any(label_key(status).startswith("experimenta") for status in said):
        return True
    opening = note.text[: note.frontmatter.end + _OPENING_CHARACTERS]
    return _EXPERIMENTAL in path or _EXPERIMENTAL in opening
