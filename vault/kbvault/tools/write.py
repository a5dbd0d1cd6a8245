"""write_note."""

from typing import NamedTuple

from kbvault.errors import BadRequest, Declined
from kbvault.index.indexer import BRIEF
from kbvault.lock import vault_lock
from kbvault.markdown import edits
from kbvault.markdown.encoding import Splice
from kbvault.markdown.inline import Link
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import Section
from kbvault.memory.places import are_companions
from kbvault.memory.writing import Draft, Intent, with_section
from kbvault.search.similar import similar_notes
from kbvault.stored import Stored, load
from kbvault.tools import checks, locate
from kbvault.tools.call import Answer, Call
from kbvault.tools.locate import PART_MARK
from kbvault.tools.read import one_section
from kbvault.versions import version_of
from kbvault.wording import one_line, some

_REFUSAL = "Not written"
_DONE = {"append": "Appended to", "replace": "Replaced", "edit": "Edited"}
_MAX_LINKS_CHECKED = 200


class Request(NamedTuple):
    content: str
    mode: str
    section: str
    old_text: str
    expected_version: str


def write_note(
    call: Call,
    path: str,
    content: str,
    mode: str = "create",
    section: str = "",
    old_text: str = "",
    expected_version: str = "",
) -> Answer:
    request = Request(content, mode, section.strip(), old_text, expected_version.strip())
    typed = locate.writable_path(call, path)
    _check_request(request)
    with call.library.open() as vault, vault_lock(vault, call.lock_seconds):
        path = locate.on_disk(call, vault, typed)
        if locate.differs_in_case(typed, path):
            raise Declined(f"{_REFUSAL}: {typed} differs only by case from a name that exists. Use {path}.")
        stored = load(vault, path)
        locate.require_version(stored, path, request.expected_version, _REFUSAL)
        draft = _drafted(call, path, stored, request)
        data = draft.data
        checks.check_text(data, stored.decoded.text if stored else "")
        call.require_time_left()
        if stored is None or data != stored.data:
            vault.write(path, data, seen=stored.status if stored else None)
        draft.observe(vault, stored)
    return _answer(call, draft, stored, request)


def _drafted(call: Call, path: str, stored: Stored | None, request: Request) -> Draft:
    data = _changed(call, stored, request) if stored else _created(path, request)
    checks.check_size(len(data))
    draft = Draft(path, data, call.library.settings)
    if stored is None:
        draft.complete()
    else:
        saw_all = _saw_all(call, stored, request)
        draft.revise(
            stored, Intent(request.content, request.mode, request.section, request.old_text, saw_all)
        )
    return draft


def _saw_all(call: Call, stored: Stored, request: Request) -> bool:
    return request.expected_version == stored.version or call.session.saw_all(stored.path, stored.version)


def _check_request(request: Request) -> None:
    checks.check_size(len(request.content))
    if request.mode == "edit" and not request.old_text:
        raise BadRequest('mode "edit" needs old_text: the exact text to swap for content.')
    if request.mode != "edit" and request.old_text:
        raise BadRequest('old_text goes with mode "edit". Pass that mode, or leave old_text out.')
    if request.mode == "create" and request.section:
        raise BadRequest(
            'section goes with mode "append", "replace" or "edit". Pass one, or leave section out.'
        )
    if request.mode == "append" and not request.content:
        raise Declined(f"{_REFUSAL}: content is empty, so there is nothing to append.")


def _created(path: str, request: Request) -> bytes:
    if request.mode in ("replace", "edit"):
        raise Declined(f'{_REFUSAL}: {path} does not exist. Use mode "create", or try search_notes.')
    checks.check_new_name(path)
    if request.mode == "create":
        return request.content.encode()
    heading = f"## {one_line(request.section.lstrip('# '), 200)}\n\n" if request.section else ""
    return (heading + edits.append("", request.content).text).encode()


def _changed(call: Call, stored: Stored, request: Request) -> bytes:
    if request.mode == "create":
        raise Declined(
            f'{_REFUSAL}: {stored.path} already exists. Read it, then use mode "append", "edit" or '
            '"replace"; or choose another path.'
        )
    if request.mode != "edit":
        stored = with_section(stored, request.section, call.library.settings)
    text = stored.decoded.text
    section = None
    if request.section and (request.section.lower(), request.mode) != ("all", "replace"):
        section = one_section(parse_note(text, stored.path), stored.path, request.section, _REFUSAL)
    if request.mode == "append":
        splice = edits.append(text, request.content, section)
    elif request.mode == "edit":
        splice = _swap(stored, request, section)
    elif section and call.session.saw_only_part_of(stored.path, section):
        raise Declined(
            f"{_REFUSAL}: you have read only part of that section of {stored.path}, and this would drop the "
            'rest. Use mode "edit", or first read that section to its end.'
        )
    elif section:
        splice = edits.replace_section(text, request.content, section)
    elif request.expected_version.endswith(PART_MARK) or call.session.saw_only_part(stored.path):
        raise Declined(
            f"{_REFUSAL}: you have read only part of {stored.path}, and this would drop the rest. "
            'Replace one section, use mode "edit", or first read it all with section="all".'
        )
    else:
        splice = Splice(0, len(text), request.content.removeprefix("\ufeff"))
    return stored.decoded.spliced([splice])


def _swap(stored: Stored, request: Request, section: Section | None) -> Splice:
    text = stored.decoded.text
    start, end = (section.start, section.end) if section else (0, len(text))
    found = edits.occurrences(text, request.old_text, start, end)
    where = f"that section of {stored.path}" if section else stored.path
    if not found:
        raise Declined(f"{_REFUSAL}: old_text is not in {where}. Read it again and copy the text exactly.")
    if len(found) > 1:
        raise Declined(
            f"{_REFUSAL}: old_text occurs more than once in {where}. Include more of the text around it, "
            "or name a section."
        )
    return Splice(*found[0], request.content)


def _answer(call: Call, draft: Draft, before: Stored | None, request: Request) -> Answer:
    path, version, note = draft.path, version_of(draft.data), draft.note
    call.session.record("write", path=path, note_version=version)
    is_part = call.session.saw_only_part(path) or request.expected_version.endswith(PART_MARK)
    if before and not _saw_all(call, before, request):
        # A full version vouches that all was read, which a blind write must not earn.
        is_part = is_part or any(part.level not in (None, "hot") for part in note.sections)
    elif before:
        call.session.saw(path, version, len(note.text), [(0, len(note.text))])
    if before is None:
        is_part = not call.session.saw(path, version, len(note.text), [(0, len(note.text))])
    version += PART_MARK if is_part else ""
    unresolved: list[str] = []
    similar: list[str] = []
    with call.optional_index():
        is_current = locate.index_is_current(call)
        call.library.indexer().update([path])
        targets = _just_written(note.links, request)
        unresolved = _unresolved(call, path, targets, is_current)
        draft.notices += _lost_on_obsidian(call, path, targets)
        if path in call.library.catalog.partly_indexed():
            draft.notices.append(
                "It has more tags or links than the index takes, so a tag filter may miss it. "
                "Split it into smaller notes."
            )
        if before is None:
            linked = call.library.catalog.links_from(path).resolved
            similar = [
                other
                for other in similar_notes(call.library.database, path, note)
                if other not in linked and not are_companions(path, other)
            ][:2]

    done = _DONE[request.mode] if before else "Created"
    if before and request.mode == "replace" and request.section:
        done = "Replaced that section of"
    lines = [f"{done} {path} (version {version}).", *draft.notices, *_hints(note, unresolved, similar)]
    facts = {"path": path, "version": version, "created": before is None, "notices": draft.notices}
    return Answer("\n".join(lines), {**facts, "unresolved": unresolved, "similar": similar})


def _just_written(links: list[Link], request: Request) -> list[str]:
    written = {link.target for link in parse_note(request.content).links} if links else set()
    return list(dict.fromkeys(link.target for link in links if link.target in written))[:_MAX_LINKS_CHECKED]


def _lost_on_obsidian(call: Call, path: str, targets: list[str]) -> list[str]:
    """The tools follow a link through a folder's name in the other language. A person's click does not."""
    resolver = call.library.catalog.resolver()
    swaps = [
        f"[[{found.removesuffix('.md')}]] for [[{target}]]"
        for target in targets
        if not resolver.resolve_as_obsidian(target, path) and (found := resolver.resolve(target, path))
    ]
    return [f"Obsidian knows a folder by its real name only. Write {some(swaps)}."] if swaps else []


def _unresolved(call: Call, path: str, targets: list[str], is_current: bool) -> list[str]:
    unresolved = call.library.catalog.resolve_all(targets, path).unresolved
    if unresolved and not is_current:
        # Perhaps only the index lacks them. Say nothing rather than something false.
        if not call.library.refresh(BRIEF).complete:
            return []
        return call.library.catalog.resolve_all(unresolved, path).unresolved
    return unresolved


def _hints(note: Note, unresolved: list[str], similar: list[str]) -> list[str]:
    hints = []
    if unresolved:
        hints.append(f"Links with no note yet: {some([f'[[{target}]]' for target in unresolved])}.")
    if similar:
        hints.append(f"Looks like {some(similar)}. If it is the same thing, keep one note.")
    if note.frontmatter.problem:
        hints.append(f"Its frontmatter is ignored, tags included: {one_line(note.frontmatter.problem)}.")
    return hints
