"""get_links."""

from kbvault.index.catalog import Catalog
from kbvault.tools.call import Answer, Call
from kbvault.tools.hybrid import related_notes
from kbvault.tools.locate import find_note
from kbvault.wording import some

_MAX_FURTHER_NOTES = 200


def get_links(call: Call, path: str, depth: int = 1) -> Answer:
    stored, _ = find_note(call, path)
    call.refresh()
    catalog = call.library.catalog
    indexed = catalog.note(stored.path)
    if indexed is None or indexed.version != stored.version:
        call.library.indexer().update([stored.path])
    links, unresolved = catalog.links_from(stored.path)
    backlinks = catalog.backlinks(stored.path)
    further = _further(catalog, stored.path, [*links, *backlinks], depth)

    groups = {
        "Links to": links,
        "Linked from": backlinks,
        "Unresolved": [f"[[{name}]]" for name in unresolved],
    }
    for steps in range(2, depth + 1):
        groups[f"{steps} steps away"] = [
            f"{other} (via {via})" for other, (distance, via) in further.items() if distance == steps
        ]
    if related := related_notes(call, stored.path, [*links, *backlinks]):
        groups["Related, not linked"] = related
    room = (call.room - len(stored.path) - 300) // max(1, sum(map(bool, groups.values())))
    lines = [f"{label}: {some(items, room) or 'none'}" for label, items in groups.items()]
    if any(sum(map(len, items)) + 2 * len(items) > room for items in groups.values()):
        lines.append("`kb links NOTE --json` in a shell lists them all.")
    nearby = [{"path": other, "depth": steps, "via": via} for other, (steps, via) in further.items()]
    return Answer(
        "\n".join([stored.path, *lines]),
        {
            "path": stored.path,
            "links": links,
            "backlinks": backlinks,
            "unresolved": unresolved,
            "further": nearby,
            "related": related,
        },
    )


def _further(catalog: Catalog, path: str, neighbours: list[str], depth: int) -> dict[str, tuple[int, str]]:
    """The notes beyond the first step, in either direction: how far, and through which note."""
    seen = {path, *neighbours}
    further: dict[str, tuple[int, str]] = {}
    for steps in range(2, depth + 1):
        reached = []
        for via in neighbours[:_MAX_FURTHER_NOTES]:
            for other in (*catalog.links_from(via).resolved, *catalog.backlinks(via)):
                if other not in seen and len(further) < _MAX_FURTHER_NOTES:
                    seen.add(other)
                    further[other] = (steps, via)
                    reached.append(other)
        neighbours = reached
    return further
