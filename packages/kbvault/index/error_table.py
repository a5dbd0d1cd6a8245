"""The index's table of the errors that notes show."""

import json
import sqlite3
from typing import NamedTuple

from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.markdown.quoted_errors import QuotedError
from kbvault.text.error_lines import Output
from kbvault.text.error_words import GRAMMAR
from kbvault.text.signatures import Signature, Tells, own_words

_NEAREST = 40  # errors that share words with a query, and are then compared with it
_MOST_HOLDERS = 200
_FEW_WORDS = 2  # they may all be names, and then only the common words lead to a similar error
_COLUMNS = "errors.id, path, start, end, errors.archived, output FROM errors JOIN files ON files.id = file"


class StoredError(NamedTuple):
    id: int
    path: str
    error: QuotedError


def add(connection: sqlite3.Connection, file: int, errors: list[QuotedError]) -> None:
    for number, (output, start, end, is_archived) in enumerate(errors, file << PASSAGE_BITS):
        connection.execute(
            "INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?)",
            (number, file, start, end, is_archived, json.dumps(output)),
        )
        telling = [one for one in output.errors if one.tells]
        words = " ".join(dict.fromkeys(word for one in telling for word in one.words))
        connection.execute("INSERT INTO error_words (rowid, words) VALUES (?, ?)", (number, words))
        connection.executemany("INSERT INTO error_keys VALUES (?, ?)", [(number, one.key) for one in telling])


def remove(connection: sqlite3.Connection, file: int) -> None:
    span = (file << PASSAGE_BITS, (file + 1 << PASSAGE_BITS) - 1)
    if connection.execute("DELETE FROM errors WHERE id BETWEEN ? AND ?", span).rowcount:
        connection.execute("DELETE FROM error_words WHERE rowid BETWEEN ? AND ?", span)
        connection.execute("DELETE FROM error_keys WHERE error BETWEEN ? AND ?", span)


def near(database: Database, signatures: list[Signature]) -> list[StoredError]:
    """List the errors that have one of these lines, and those that share the most words with them."""
    searched = (own if len(own := own_words(one.words)) > _FEW_WORDS else one.words for one in signatures)
    words = dict.fromkeys(word for some in searched for word in some if word not in GRAMMAR)
    if not words:
        return []
    rows = database.rows(
        f"SELECT {_COLUMNS} WHERE errors.id IN ("
        "SELECT * FROM (SELECT error FROM error_keys WHERE key IN (SELECT value FROM json_each(?)) LIMIT ?) "
        "UNION SELECT * FROM (SELECT rowid FROM error_words(?) ORDER BY rank LIMIT ?))",
        (
            json.dumps([one.key for one in signatures]),
            _MOST_HOLDERS,
            " OR ".join(f'"{word}"' for word in list(words)[:_NEAREST]),
            _NEAREST,
        ),
    )
    return list(map(_stored, rows))


def of_note(database: Database, path: str) -> list[StoredError]:
    rows = database.rows(
        f"SELECT {_COLUMNS} WHERE path = ? "
        f"AND errors.id BETWEEN files.id << {PASSAGE_BITS} AND ((files.id + 1) << {PASSAGE_BITS}) - 1 "
        "ORDER BY errors.id",
        (path,),
    )
    return list(map(_stored, rows))


def shown_by(database: Database, path: str) -> list[QuotedError]:
    """List the errors that a note shows for sure, as a program printed them."""
    return [one.error for one in of_note(database, path) if one.error.output.is_printed]


def passage_of(database: Database, stored: StoredError) -> list[int]:
    """Return the id of the passage that an error starts in, unless its note has just left the index."""
    first = stored.id >> PASSAGE_BITS << PASSAGE_BITS
    rows = database.rows(
        "SELECT id FROM passages WHERE id >= ? AND id < ? ORDER BY start > ?3, abs(start - ?3) LIMIT 1",
        (first, first + (1 << PASSAGE_BITS), stored.error.start),
    )
    return [row[0] for row in rows]


def _stored(row: tuple[int, str, int, int, int, str]) -> StoredError:
    number, path, start, end, is_archived, output = row
    lines, *flags = json.loads(output)
    errors = [
        Signature(tuple(words), tuple(names), line, Tells(tells)) for words, names, line, tells in lines
    ]
    return StoredError(number, path, QuotedError(Output(errors, *flags), start, end, bool(is_archived)))
