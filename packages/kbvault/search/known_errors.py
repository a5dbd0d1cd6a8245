"""Whether the vault knows an error. Only the index is asked, so the vault itself may be out of reach."""

from typing import Literal, NamedTuple

from kbvault.index import error_table
from kbvault.index.database import Database
from kbvault.index.error_table import StoredError
from kbvault.markdown.note import parse_note
from kbvault.markdown.quoted_errors import quoted_errors
from kbvault.text.error_lines import Output, read_query
from kbvault.text.likeness import Likeness, compare
from kbvault.text.signatures import Signature, own_words

_MOST_ERRORS_OF_A_NOTE = 10
_FEWEST_WORDS = 3


class Holder(NamedTuple):
    """A note that shows the error, or one like it."""

    stored: StoredError
    likeness: Likeness

    @property
    def path(self) -> str:
        return self.stored.path


class ErrorMatch(NamedTuple):
    signature: Signature | None  # the text's main error; None if it holds none
    same: list[Holder]  # closest first
    similar: list[Holder]

    @property
    def verdict(self) -> Literal["same", "similar", "none"]:
        return "same" if self.same else "similar" if self.similar else "none"


def match_error(database: Database, text: str) -> ErrorMatch:
    """Find the notes that show the error of a query, or of a command's output."""
    query = read_query(text)
    if not query.is_printed:  # a few common words, such as `timed out`, are a subject and no error
        errors = [one for one in query.errors if len(one.words) >= _FEWEST_WORDS and own_words(one.words)]
        query = query._replace(errors=errors)
    return _match(database, query)


def holders_of(database: Database, text: str) -> list[str]:
    """List the notes that show the same error as this text of a note. It may be among them."""
    errors = quoted_errors(parse_note(text))[:_MOST_ERRORS_OF_A_NOTE]
    return list(dict.fromkeys(one.path for error in errors for one in _match(database, error.output).same))


def _match(database: Database, query: Output) -> ErrorMatch:
    found = [
        Holder(stored, likeness)
        for stored in error_table.near(database, [one for one in query.errors if one.tells])
        if (likeness := compare(query, stored.error.output))
    ]
    found.sort(key=lambda one: (not one.likeness.is_same, -one.likeness.score, one.stored.error.is_archived))
    best: dict[str, Holder] = {}
    for holder in found:
        best.setdefault(holder.path, holder)
    same, similar = ([one for one in best.values() if one.likeness.is_same == kind] for kind in (True, False))
    # The note's own line, so that every meeting with a known error is recorded under one key.
    main = same[0].likeness.theirs if same else query.errors[0] if query.is_printed else None
    return ErrorMatch(main, same, similar)
