"""get_links."""

from contextlib import suppress

from kbvault.errors import VaultError
from kbvault.index.catalog import Catalog
from kbvault.markdown.note import all_links
from kbvault.markdown.resolve import link_key, link_keys
from kbvault.store.note import load
from kbvault.text.formatting import some
from kbvault.tools.call import Answer, Call
from kbvault.tools.hybrid import related_notes
from kbvault.tools.locate import find_note

_MAX_FURTHER_NOTES = 200


def get_links(call: Call, path: str, depth: int) -> Answer:
    stored, _ = find_note(call, path)
    call.refresh()
    catalog = call.indexed_vault.catalog
    indexed = catalog.note(stored.path)
    if indexed is None or indexed.version != stored.version:
        call.indexed_vault.indexer().update([stored.path])
    if catalog.is_partly_indexed(stored.path):
        links, unresolved = catalog.resolve_all(_targets(stored.decoded.text), stored.path)
    else:
        links, unresolved = catalog.links_from(stored.path)
    backlinks = all_backlinks(call, stored.path)
    further = _further(catalog, stored.path, [*links, *backlinks], depth)

    is_known = call.freshness.complete
    nothing = "none" if is_known else "none so far"
    groups = {
        "Links to": links,
        "Linked from": backlinks,
        "Unresolved" if is_known else "Not looked up yet": [f"[[{name}]]" for name in unresolved],
    }
    for steps in range(2, depth + 1):
        groups[f"{steps} steps away"] = [
            f"{other} (via {via})" for other, (distance, via) in further.items() if distance == steps
        ]
    if related := related_notes(call, stored.path, [*links, *backlinks]):
        groups["Related, not linked"] = related
    max_chars = (call.max_chars - len(stored.path) - 300) // max(1, sum(map(bool, groups.values())))
    lines = [f"{label}: {some(items, max_chars) or nothing}" for label, items in groups.items()]
    if any(sum(map(len, items)) + 2 * len(items) > max_chars for items in groups.values()):
        lines.append("`kb links NOTE --json` in a shell lists them all.")
    nearby = [{"path": other, "depth": steps, "via": via} for other, (steps, via) in further.items()]
    return Answer(
        "\n".join([stored.path, *lines]),
        {
            "path": stored.path,
            "links": links,
            "backlinks": backlinks,
            "unresolved": unresolved if is_known else [],
            "further": nearby,
            "related": related,
        },
    )


def all_backlinks(call: Call, path: str) -> list[str]:
    """List the notes that link to this one. Those with more links than the index holds are read in full."""
    catalog, keys = call.indexed_vault.catalog, link_keys(path)
    backlinks = catalog.backlinks(path)
    for source in set(catalog.partly_indexed()) - {path, *backlinks}:
        with suppress(OSError, VaultError), call.indexed_vault.open() as vault:
            stored = load(vault, source)
            targets = [
                one for one in _targets(stored.decoded.text if stored else "") if link_key(one) in keys
            ]
            if path in catalog.resolve_all(targets, source).resolved:
                backlinks.append(source)
    return sorted(backlinks)


def _targets(text: str) -> list[str]:
    return list(dict.fromkeys(link.target for link in all_links(text)))


def _further(catalog: Catalog, path: str, neighbours: list[str], depth: int) -> dict[str, tuple[int, str]]:
    """The notes beyond the first step, in either direction: how far, and through which note."""
    seen, resolver = {path, *neighbours}, catalog.resolver()
    further: dict[str, tuple[int, str]] = {}
    for steps in range(2, depth + 1):
        reached = []
        for via in neighbours[:_MAX_FURTHER_NOTES]:
            if len(further) == _MAX_FURTHER_NOTES:
                break
            for other in (*catalog.links_from(via, resolver).resolved, *catalog.backlinks(via, "", resolver)):
                if other not in seen and len(further) < _MAX_FURTHER_NOTES:
                    seen.add(other)
                    further[other] = (steps, via)
                    reached.append(other)
        neighbours = reached
    return further
