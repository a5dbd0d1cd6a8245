"""The links in a note's properties."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kbvault.markdown.frontmatter import NULLS, Frontmatter, with_plain_spaces
from kbvault.markdown.inline import Link, Scalar, scan_inline
from kbvault.text.normalize import label_key

# Search follows these properties, however their values are written.
SUPERSEDES = ("supersedes", "remplace")
SUPERSEDED_BY = ("superseded by", "supersededby", "remplace par", "remplacee par")
DUPLICATE_OF = ("duplicate of", "duplicate", "doublon de")
FIXES = ("fixes", "solves", "corrige", "resout")
NAMING = (*SUPERSEDES, *SUPERSEDED_BY, *DUPLICATE_OF, *FIXES)

_QUOTED_LINK = re.compile(r"""(?<=")\[[^"\r\n]*+(?=")|(?<=')\[(?>(?:[^'\r\n]|''){0,1100})(?=')""")
_DASHES = len("---")


def linked_name(value: str) -> str:
    """Return the note that a property's value names, with or without the brackets of a link."""
    return re.split(r"[|#]", value.strip().removeprefix("[[").removesuffix("]]"))[0].strip()


def named_notes(properties: Mapping[str, Any], keys: tuple[str, ...]) -> list[str]:
    """Return the names of the notes that these properties lead to."""
    said = {name: value for name, value in properties.items() if label_key(name) in keys}
    names = []
    for value in Frontmatter(properties=said).all_texts():
        links = [found for found in scan_inline(value) if isinstance(found, Link)]
        names.append(links[0].target if len(links) == 1 and value.startswith("[") else linked_name(value))
    return list(filter(None, names))


def property_links(text: str, frontmatter: Frontmatter) -> list[Link]:
    """A link counts when it is the whole of a quoted value, and so does any name that search follows."""
    links = list(_quoted_links(text, frontmatter))
    naming = {name: value for name, value in frontmatter.properties.items() if label_key(name) in NAMING}
    block = text[: frontmatter.end]
    values = Frontmatter(properties=naming).all_texts()
    if all(value.startswith("[[") and value.endswith("]]") and f'"{value}"' in block for value in values):
        return links  # nearly always, which spares the YAML library
    named = (one for one in _named_links(block) if not any(one.start <= o.start < one.end for o in links))
    return sorted([*links, *named], key=lambda link: link.start)


def _quoted_links(text: str, frontmatter: Frontmatter) -> Iterator[Link]:
    values = set(frontmatter.all_texts())
    for quoted in _QUOTED_LINK.finditer(text, 0, frontmatter.end if values else 0):
        is_single = text[quoted.start() - 1] == "'"
        value = quoted[0].replace("''", "'") if is_single else quoted[0]
        found = [link for link in scan_inline(quoted[0], quoted.start()) if isinstance(link, Link)]
        if value in values and len(found) == 1 and value.endswith(("]]", ")")):
            link = found[0]
            if is_single:
                link = link._replace(target=link.target.replace("''", "'"), in_single_quotes=True)
            yield link


def _named_links(block: str) -> Iterator[Link]:
    """Each spans a whole YAML scalar, since another name may need other quotes."""
    for scalar in _naming_scalars(block[_DASHES : block.rindex("---")]):
        if name := linked_name(scalar.value):
            start = _DASHES + scalar.start_mark.index
            end = start + len(block[start : _DASHES + scalar.end_mark.index].rstrip())
            before, _, after = scalar.value.strip().partition(name)
            yield Link(name, start, end, "wiki", scalar=Scalar(before, after, bool(scalar.style)))


def _naming_scalars(properties: str) -> Iterator[Any]:
    from ruamel.yaml import YAML, events

    depth, is_key, key = 0, False, ""
    for event in YAML(typ="base", pure=True).parse(with_plain_spaces(properties)):
        if depth == 1 and isinstance(event, events.NodeEvent) and (is_key := not is_key):
            key = label_key(getattr(event, "value", ""))
        is_value = not is_key and key in NAMING and isinstance(event, events.ScalarEvent)
        if is_value and (event.style or event.value not in NULLS):
            yield event
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
