"""rate_note."""

from kbvault.errors import BadRequest, Declined
from kbvault.markdown import ratings
from kbvault.markdown.content_rules import secrets
from kbvault.memory.editions import edition_of, editions_of
from kbvault.tools import locate
from kbvault.tools.call import Answer, Call
from kbvault.tools.trust import Trust
from kbvault.tools.write import append_rating

_IF_WRONG = (
    "If the note is about another error than yours, rate it not_my_error instead. If you know better, "
    'write a new note with supersedes: "[[{name}]]" in its frontmatter.'
)
_ADVICE = {
    "failed": _IF_WRONG,
    "outdated": 'If you know better, write a new note with supersedes: "[[{name}]]" in its frontmatter.',
    ratings.NOT_MY_ERROR: "This does not count against it. Once you solve yours, save it in a new note.",
}
_CHANGED = "It was edited after you read it, so you have rated its earlier text. Read it to see the new one."


def rate_note(call: Call, path: str, outcome: str, comment: str) -> Answer:
    if len(comment) > ratings.MAX_COMMENT_CHARACTERS:
        raise BadRequest(
            f"comment may hold {ratings.MAX_COMMENT_CHARACTERS} characters at most. Put the rest in a note."
        )
    if found := secrets(comment):  # escaping could hide one from the check of the whole note
        raise BadRequest(f"comment holds {found[0]}")
    stored = locate.find_note(call, path)[0]
    rated, text = stored.path, stored.decoded.text
    if ratings.is_ratings_note(rated):
        raise Declined(f"Not rated: {rated} only holds ratings. Rate the note that one of them links to.")
    call.refresh()
    edition = call.session.seen.edition_read(rated) or edition_of(rated, text)
    record = append_rating(call, rated, outcome, edition, comment)
    standing = ratings.Standing()
    with call.optional_index():
        standing = Trust(call.indexed_vault).standing_of(stored)
    advice = _ADVICE.get(outcome, "").format(name=rated[:-3]) if edition in editions_of(text) else _CHANGED
    return Answer(
        f"Recorded in {record}: {rated} {outcome}. {standing}\n{advice}".strip(),
        {"path": rated, "outcome": outcome, "record": record, "ratings": standing._asdict()},
    )
