"""write_note."""

import time
from collections.abc import Iterator
from contextlib import suppress

from kbvault.errors import BadRequest, Declined, VaultError
from kbvault.index.indexer import BRIEF
from kbvault.markdown import edits, ratings
from kbvault.markdown.encoding import Splice
from kbvault.markdown.frontmatter import parse_frontmatter
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import Section, section_names
from kbvault.memory.editions import edition_of, editions_of
from kbvault.memory.rules.places import are_companions
from kbvault.memory.writing import NoteDraft, WriteRequest, second_heading, with_section
from kbvault.search.similar import similar_notes
from kbvault.store import policy
from kbvault.store.files import VaultDir
from kbvault.store.lock import vault_lock
from kbvault.store.note import Revision, Stored, load
from kbvault.store.spool import as_label
from kbvault.text.formatting import one_line, some
from kbvault.tools import locate, neighbours
from kbvault.tools.call import Answer, Call
from kbvault.tools.gaps import Span
from kbvault.tools.property_hints import property_hints
from kbvault.tools.read import one_section
from kbvault.tools.retire import retire_ratings
from kbvault.tools.seen import Attempt

_REFUSAL = "Not written"
_DONE = {
    "append": "Appended to",
    "replace": "Replaced",
    "edit": "Edited",
    "properties": "Set the properties of",
}
_MAX_LINKS_CHECKED = 200


def write_note(
    call: Call,
    path: str,
    content: str,
    mode: str,
    section: str,
    old_text: str,
    expected_version: str,
) -> Answer:
    request = WriteRequest(content, mode, section.strip(), old_text, expected_version.strip())
    typed = locate.writable_path(call, path)
    _check_request(request)
    with call.indexed_vault.open() as vault, vault_lock(vault, call.lock_seconds):
        call.require_time_left()  # a refusal that nobody reads must not count as seen
        path = locate.on_disk(call, vault, typed)
        if locate.differs_in_case(typed, path):
            raise Declined(f"{_REFUSAL}: {typed} differs only by case from a name that exists. Use {path}.")
        stored = load(vault, path)
        draft = _changed(call, vault, stored, request) if stored else _created(call, path, request)
        data = draft.revision.data
        policy.check_text(path, data, stored.decoded.text if stored else "")
        call.require_time_left()
        if stored is None:
            retire_ratings(call, vault, path)
            try:
                vault.create(path, data)
            except FileExistsError:
                raise _exists(path) from None
        elif data != stored.data:
            vault.write(path, data, seen=stored.status)
        draft.observe(vault, stored)
    return _after_write(call, draft, stored, request)


def append_rating(call: Call, path: str, outcome: str, edition: str, comment: str = "") -> str:
    """Add a line to the agent's ratings of the month, and return the path of the note that holds them."""
    agent, now = as_label(call.indexed_vault.config.agent), time.time()
    language = call.indexed_vault.settings().language
    line = ratings.rating_line(agent, now, outcome, path, comment, language, edition)
    written = write_note(call, ratings.ratings_path(agent, now, language), line, "append", "", "", "")
    record: str = written.data["path"]
    call.indexed_vault.raters.own.update((record, rating) for rating in ratings.ratings_in(line))
    return record


def _date_ratings(call: Call, before: Stored, after: Revision) -> None:
    """Ratings that name no edition would pass to the new text, unless a line says which one they were of."""
    given = call.indexed_vault.catalog.ratings([before.path]).get(before.path, [])
    if ratings.is_ratings_note(before.path) or all(edition for _, edition in ratings.with_editions(given)):
        return
    if (replaced := edition_of(before.path, before.decoded.text)) not in editions_of(after.decoded.text):
        with suppress(VaultError):
            append_rating(call, before.path, ratings.EDITED, replaced)


def _check_request(request: WriteRequest) -> None:
    policy.check_size(len(request.content))
    if request.mode == "edit" and not request.old_text:
        raise BadRequest('mode "edit" needs old_text: the exact text to swap for content.')
    if request.mode != "edit" and request.old_text:
        raise BadRequest('old_text goes with mode "edit". Pass that mode, or leave old_text out.')
    if request.mode in ("create", "properties") and request.section:
        raise BadRequest(
            'section goes with mode "append", "replace" or "edit". Pass one, or leave section out.'
        )
    if request.mode == "append" and not request.content:
        raise Declined(f"{_REFUSAL}: content is empty, so there is nothing to append.")


def _created(call: Call, path: str, request: WriteRequest) -> NoteDraft:
    if request.expected_version or request.mode in ("replace", "edit", "properties"):
        if moved := locate.where_it_went(call, path):
            raise Declined(f"{_REFUSAL}: {path} no longer exists. {moved}")
        if request.expected_version:
            raise Declined(f"{_REFUSAL}: {path} no longer exists. It may have been moved: try search_notes.")
        raise Declined(f'{_REFUSAL}: {path} does not exist. Use mode "create", or try search_notes.')
    policy.check_new_name(path)
    text = request.content
    if request.section:
        heading = one_line(request.section.lstrip("# "), 200)
        text = f"## {heading}\n\n" + edits.append("", edits.without_heading(text, heading)).text
    elif request.mode == "append":
        text = edits.append("", text).text
    draft = _draft(call, Revision(path, text.encode()))
    draft.complete()
    return draft


def _exists(path: str) -> Declined:
    return Declined(
        f'{_REFUSAL}: {path} already exists. Read it, then use mode "append", "edit" or "replace"; '
        "or choose another path."
    )


def _draft(call: Call, revision: Revision) -> NoteDraft:
    policy.check_size(len(revision.data))
    return NoteDraft(revision, call.indexed_vault.settings)


def _changed(call: Call, vault: VaultDir, stored: Stored, request: WriteRequest) -> NoteDraft:
    if request.mode == "create":
        raise _exists(stored.path)
    notices: list[str] = []
    if request.mode == "append" and not request.section:
        request, notices = _into_repeated_section(stored, request)
    base = (
        stored
        if request.mode == "edit"
        else with_section(stored, request.section, call.indexed_vault.settings)
    )
    section = None
    if request.section and not _is_whole_replace(request):
        section = one_section(base.note, stored.path, request.section, _REFUSAL)
    attempt = Attempt(request.expected_version, _REFUSAL, call.max_chars)
    if request.mode == "replace" and base is stored and not call.is_forced:
        call.session.seen.check_replace(vault, stored, section, attempt)
    else:
        spans = [] if call.is_forced else _overwritten_properties(stored, request)
        call.session.seen.check_spans(stored, spans, attempt)
    draft = _draft(call, base.spliced([_splice(base, request, section)]))
    draft.notices += notices
    draft.revise(stored, request, saw_all=not call.is_forced)
    if request.mode != "properties" and not _is_whole_replace(request):
        _refuse_damage(base, draft, request, section)
    if (
        request.mode == "append"
        and base.decoded.text.strip()
        and parse_frontmatter(request.content).properties
    ):
        draft.notices.append('Your frontmatter went into the body, as text. Use mode "properties" for it.')
    return draft


def _overwritten_properties(stored: Stored, request: WriteRequest) -> list[Span]:
    if request.mode != "properties":
        return []
    from kbvault.markdown.property_edits import overwritten  # the YAML library is slow to load

    return overwritten(stored.decoded.text, request.content)


def _refuse_damage(base: Revision, draft: NoteDraft, request: WriteRequest, section: Section | None) -> None:
    """Decline a write to a part of the note that would change what its other parts mean."""
    is_edit, text = request.mode == "edit", base.decoded.text
    may_add_heading = is_edit or any(part.depth for part in parse_note(request.content).sections)
    if may_add_heading and (
        heading := second_heading(base.note, draft.note, is_append=request.mode == "append")
    ):
        raise Declined(
            f'{_REFUSAL}: {base.path} already has the heading "{one_line(heading)}" at that place. Write to '
            "each section with a call of its own, or put your text under another heading."
        )
    if is_edit:
        return
    if section and section.end < len(text) and edits.is_left_open(request.content):
        raise Declined(
            f"{_REFUSAL}: content leaves a code fence, a comment or a formula open, which would take in the "
            "sections below. Close it."
        )
    if text and draft.note.frontmatter.end != parse_frontmatter(text).end:
        raise Declined(
            f"{_REFUSAL}: {base.path} opens with ---, so a second --- would turn its text into frontmatter. "
            "Write the rule as ***."
        )


def _is_whole_replace(request: WriteRequest) -> bool:
    return request.mode == "replace" and request.section.lower() in ("", "all")


def _into_repeated_section(stored: Stored, request: WriteRequest) -> tuple[WriteRequest, list[str]]:
    """Text that opens with a heading that the note already has is meant for that section."""
    heading = edits.opening_heading(request.content)
    sections = stored.note.sections if heading else []
    if not heading or not (twin := edits.repeated_section(sections, heading)):
        return request, []
    notices = [f'It went under the note\'s own heading "{one_line(twin.heading)}", which was not repeated.']
    if twin.end == len(stored.decoded.text) and twin.level is None:
        return request._replace(content=_without_heading(request.content, twin)), notices
    return request._replace(section=section_names(sections)[sections.index(twin)]), notices


def _without_heading(content: str, section: Section) -> str:
    if rest := edits.without_heading(content, section.heading):
        return rest
    raise Declined(f"{_REFUSAL}: content is only a heading that the note has, so there is nothing to append.")


def _splice(base: Revision, request: WriteRequest, section: Section | None) -> Splice:
    text = base.decoded.text
    if request.mode == "properties":
        from kbvault.markdown.property_edits import merge_properties  # the YAML library is slow to load

        return merge_properties(text, request.content)
    if request.mode == "edit":
        return _swap(base, request, section)
    if request.mode == "append":
        content = _without_heading(request.content, section) if section else request.content
        return edits.append(text, content, section)
    if section:
        return edits.replace_section(text, request.content, section)
    return Splice(0, len(text), request.content.removeprefix("\ufeff"))


def _swap(stored: Revision, request: WriteRequest, section: Section | None) -> Splice:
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


def _after_write(call: Call, draft: NoteDraft, before: Stored | None, request: WriteRequest) -> Answer:
    """Tell the session and the index of the write, and answer with what the writer should hear."""
    path, catalog = draft.path, call.indexed_vault.catalog
    old_version = before.version if before else ""
    call.session.record("write", path=path, note_version=draft.revision.version, old_version=old_version)
    is_whole = _is_whole_replace(request) and not draft.keeps_omitted
    version = call.session.seen.wrote(before, draft.revision, is_whole=is_whole)
    unresolved: list[str] = []
    similar: list[str] = []
    same_error: list[str] = []
    nearest: dict[str, str] = {}
    with call.optional_index():
        # Before catching up, which would parse the note once more.
        call.indexed_vault.indexer().update([path], draft.revision)
        targets = _just_written(draft.note, request)
        unresolved = _unresolved(call, path, targets, locate.index_is_current(call))
        if before:
            _date_ratings(call, before, draft.revision)
        if not ratings.is_ratings_note(path):
            draft.notices += property_hints(call, path, draft.note, request.content)
        draft.notices += _lost_on_obsidian(call, path, targets)
        if catalog.is_partly_indexed(path):
            draft.notices.append(
                "It has more tags or links than the index takes, so a tag filter may miss it. "
                "Split it into smaller notes."
            )
        if before is None:
            linked = catalog.links_from(path).resolved
            alike = similar_notes(call.indexed_vault.database, path, draft.note)
            similar = [other for other in alike if other not in linked and not are_companions(path, other)]
            del similar[2:]
        if request.mode != "properties":
            same_error = neighbours.holding_its_errors(call, path, request.content)
            similar = [other for other in similar if other not in same_error]
            nearest = neighbours.nearest_memories(call, path, draft.note, request.content)
        if (
            (before is None or is_whole)
            and not same_error
            and neighbours.is_stray_fix(call, path, draft.note)
        ):
            draft.notices.append(neighbours.STRAY_FIX)
    lines = [
        f"{_done(before, request)} {path} (version {version}).",
        *draft.notices,
        *_hints(draft.note, unresolved, similar),
        *neighbours.same_error_text(same_error),
        *neighbours.nearest_text(nearest),
    ]
    facts = {"path": path, "version": version, "created": before is None, "notices": draft.notices}
    found = {"unresolved": unresolved, "similar": similar, "same_error": same_error, "nearest": list(nearest)}
    return Answer("\n".join(lines), facts | found)


def _done(before: Stored | None, request: WriteRequest) -> str:
    if before is None:
        return "Created"
    return (
        "Replaced that section of" if request.mode == "replace" and request.section else _DONE[request.mode]
    )


def _just_written(note: Note, request: WriteRequest) -> list[str]:
    if "[" not in request.content:
        return []
    content = note if note.text == request.content else parse_note(request.content)
    written = {link.target for link in content.links}
    targets = (link.target for link in note.links if link.target in written) if written else ()
    return list(dict.fromkeys(targets))[:_MAX_LINKS_CHECKED]


def _lost_on_obsidian(call: Call, path: str, targets: list[str]) -> list[str]:
    """The tools follow a link through a folder's name in the other language. A person's click does not."""
    resolver = call.indexed_vault.catalog.resolver()
    swaps = [
        f"[[{found.removesuffix('.md')}]] for [[{target}]]"
        for target in targets
        if not resolver.resolve_as_obsidian(target, path) and (found := resolver.resolve(target, path))
    ]
    return (
        [f"Obsidian knows a folder or a skill by its real name only. Write {some(swaps)}."] if swaps else []
    )


def _unresolved(call: Call, path: str, targets: list[str], is_current: bool) -> list[str]:
    unresolved = call.indexed_vault.catalog.resolve_all(targets, path).unresolved
    if unresolved and not is_current:
        # Perhaps only the index lacks them. Say nothing rather than something false.
        if not call.indexed_vault.refresh(BRIEF).complete:
            return []
        return call.indexed_vault.catalog.resolve_all(unresolved, path).unresolved
    return unresolved


def _hints(note: Note, unresolved: list[str], similar: list[str]) -> Iterator[str]:
    if unresolved:
        yield f"Links with no note yet: {some([f'[[{target}]]' for target in unresolved])}."
    if similar:
        yield f"Looks like {some(similar)}. If it is the same thing, keep one note."
    if note.frontmatter.problem:
        yield f"Its frontmatter is ignored, tags included: {one_line(note.frontmatter.problem)}."
