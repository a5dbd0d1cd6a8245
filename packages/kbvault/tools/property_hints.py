"""What to tell a writer whose `fixes`, `supersedes` or `applies_to` will not have its effect."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches

from kbvault.index.catalog import Catalog, Scope
from kbvault.index.indexer import BRIEF
from kbvault.markdown import cures
from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.note import Note
from kbvault.markdown.property_links import FIXES, NAMING, SUPERSEDED_BY, SUPERSEDES, named_notes
from kbvault.markdown.resolve import link_key
from kbvault.memory.rules import places, properties
from kbvault.paths import layout, names
from kbvault.text.formatting import one_line
from kbvault.text.normalize import label_key
from kbvault.tools.call import Call

_SPELLINGS = {
    "fixes": FIXES,
    "supersedes": SUPERSEDES,
    "superseded_by": SUPERSEDED_BY,
    "applies_to": properties.APPLIES_TO,
}
_PROPERTY_OF = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_MISTAKEN_FOR = {
    "fix": "fixes",
    "fix for": "fixes",
    "resolves": "fixes",
    "cures": "fixes",
    "replaces": "supersedes",
    "replaced by": "superseded_by",
}
# A label, then a link or a lone name; or a label, a colon and anything.
_LABELLED = re.compile(
    r"(?:^|[.!] )[ \t>*_`-]*+(?P<label>[^\W\d_][\w' -]{3,15}?)[*_`\s]*"
    r"(?::(?=[*_\s\"'\[-]*\[\[|[*_ ]*\S+\s*$)|(?=\[\[)|(?P<free>:))",
    re.MULTILINE,
)
_READ_CHARACTERS = 20_000
_MOST_NAMES = 20
_MOST_COMPARED = 2000  # of the latest notes, with a misspelt name
_MOST_HINTS = 4


def property_hints(call: Call, path: str, note: Note, written: str) -> list[str]:
    """Check what this write touched. `written` is its own text."""
    hints = [*_in_the_body(note, written), *_misspelt(note, written)]
    for name in ("fixes", "supersedes", "superseded_by"):
        if any(spelling in label_key(written) for spelling in _SPELLINGS[name]) or _names(
            note, name, written
        ):
            hints += _leading_nowhere(call, path, note, name)
    return (hints or list(_undeclared_cure(call.indexed_vault.catalog, path, note, written)))[:_MOST_HINTS]


def _names(note: Note, name: str, written: str) -> bool:
    return any(target in written for target in named_notes(note.frontmatter.properties, _SPELLINGS[name]))


def _in_the_body(note: Note, written: str) -> Iterator[str]:
    body = note.text[note.frontmatter.end :]
    text = (body if len(body) < len(written) else written if written in body else "")[:_READ_CHARACTERS]
    declared = {_PROPERTY_OF.get(label_key(key)) for key in note.frontmatter.properties}
    code = [(block.start, block.end) for block in scan_blocks(text) if block.kind in ("fence", "code")]
    for found in _LABELLED.finditer(text):
        name = _PROPERTY_OF.get(label_key(found["label"]))
        is_prose = (found["free"] and name != "applies_to") or (name == "fixes" and ":" not in found[0])
        is_code = any(start <= found.end() <= end for start, end in code)
        if name and name not in declared and not is_prose and not is_code:
            declared.add(name)
            yield (
                f"{name} is in the body, where it is only text. Put it in the frontmatter, between --- lines "
                'at the very top, or set it with mode "properties".'
            )


def _misspelt(note: Note, written: str) -> Iterator[str]:
    for key in list(note.frontmatter.properties)[:100]:
        if key in written and (label := label_key(key)) not in (*_PROPERTY_OF, *NAMING):
            close = get_close_matches(label, _PROPERTY_OF, 1, 0.85)
            if meant := _MISTAKEN_FOR.get(label) or (close and _PROPERTY_OF[close[0]]):
                yield f"The property {one_line(key, 40)} has no effect. Did you mean {meant}?"


def _leading_nowhere(call: Call, path: str, note: Note, name: str) -> Iterator[str]:
    catalog, said = call.indexed_vault.catalog, note.frontmatter.properties
    targets = named_notes(said, _SPELLINGS[name])
    if not targets and any(label_key(key) in _SPELLINGS[name] for key in said):
        yield f'{name} names no note, so it has no effect. Write {name}: "[[name]]".'
    for target in targets[:_MOST_NAMES]:
        found = catalog.resolver().resolve(target, path)
        if found is None:
            if not call.indexed_vault.refresh(BRIEF).complete:
                continue  # perhaps only the index lacks it
            found = catalog.resolver().resolve(target, path)
        if found == path:
            yield f"{name} names this very note, so it has no effect. Give the other note's whole path."
        elif found is None or not names.is_note_path(found):
            advice = "List several as [a, b]." if "," in target else _suggestion(catalog, target, path)
            yield f"{name} has no effect: there is no note [[{one_line(target)}]]. {advice}"
        elif _closes_a_circle(catalog, path, found, name):
            yield (
                f"{name} makes a circle: {one_line(found, 200)} leads back to this note, so neither can be "
                "relied on. Remove the property from one of them."
            )


def _suggestion(catalog: Catalog, target: str, path: str) -> str:
    notes = (note for note in catalog.notes(Scope(), limit=_MOST_COMPARED) if note.path != path)
    named = {
        label_key(name): note.path for note in notes for name in (note.title, names.note_name(note.path))
    }
    close = get_close_matches(label_key(link_key(target)), named, 1, 0.75)
    return f"Did you mean {one_line(named[close[0]], 200)}?" if close else "Find its path with search_notes."


def _closes_a_circle(catalog: Catalog, path: str, other: str, name: str) -> bool:
    def declared(note: str, keys: tuple[str, ...]) -> list[str]:
        return catalog.resolve_all(named_notes(catalog.properties(note), keys), note).resolved

    def successors(note: str) -> list[str]:
        saying = (one for one in catalog.backlinks(note) if note in declared(one, SUPERSEDES))
        return [*declared(note, SUPERSEDED_BY), *saying]

    if name == "fixes":
        return _leads(other, path, lambda note: declared(note, FIXES))
    return _leads(path, other, successors) if name == "supersedes" else _leads(other, path, successors)


def _leads(start: str, end: str, following: Callable[[str], list[str]]) -> bool:
    met, waiting = {start}, [start]
    while waiting and end not in met:
        new = set(following(waiting.pop())) - met
        met |= new
        waiting += new
    return end in met


def _undeclared_cure(catalog: Catalog, path: str, note: Note, written: str) -> Iterator[str]:
    """A link to an issue is taken for a cure from fixes/ alone, and only if the note declares no other."""
    declared = catalog.resolve_all(named_notes(note.frontmatter.properties, FIXES), path).resolved
    is_lesson = layout.kind_of(path) in ("lessons-learned", "skills")
    if not cures.may_state_a_cure(path) or places.is_record(path):
        return
    links = [link for link in note.links if link.target in written][:_MOST_NAMES]
    for issue, said in cures.by_note(cures.wordings(note.text, links), path, catalog.resolver()).items():
        is_meant = cures.Wording.CURES in said or (is_lesson and cures.Wording.DENIES not in said)
        is_issue = issue and layout.kind_of(issue) == "issues"
        if issue and is_issue and is_meant and cures.claim_of(path, issue, declared, said, ()) is None:
            yield (
                f"It is not taken for a fix of {one_line(issue, 200)}. If it is one, add "
                f'"[[{one_line(issue[:-3], 200)}]]" to its property fixes:.'
            )
            return
