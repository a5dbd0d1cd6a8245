"""Keeps the vectors in step with the index, a short step at a time. Only text not seen before is embedded."""

from collections import deque
from pathlib import Path

from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.search.semantic.chunks import key_of, pieces_of
from kbvault.search.semantic.encoder import Encoder
from kbvault.search.semantic.model_card import Card
from kbvault.search.semantic.vector_cache import Store
from kbvault.search.semantic.vectors import Piece, Vectors, packed

_NOTES_PER_STEP = 100


class Embedder:
    def __init__(self, database: Database, folder: Path, card: Card) -> None:
        self.encoder = Encoder(folder, card)
        self.vectors = Vectors(len(self.encoder.query("a")))
        self._database = database
        self._store = Store(database.path, card.digest)
        self._files: set[tuple[int, str]] = set()  # each note's id and version
        self._unread: list[int] = []
        self._unembedded: deque[Piece] = deque()

    @property
    def backlog(self) -> int:
        """About how many pieces have no vector yet."""
        return len(self._unread) + len(self._unembedded)

    def look(self) -> None:
        """Note what has come and gone in the index."""
        files = set(self._database.rows("SELECT id, version FROM files WHERE is_note"))
        if gone := {file for file, _ in self._files - files}:
            self.vectors.drop(gone)
            self._unread = [file for file in self._unread if file not in gone]
            self._unembedded = deque(
                each for each in self._unembedded if each.passage >> PASSAGE_BITS not in gone
            )
        self._unread = sorted([*self._unread, *(file for file, _ in files - self._files)])
        self._files = files

    def step(self) -> None:
        """Stored vectors come first, being quick; then the newest text."""
        if self._unread:
            self._read(self._unread[:_NOTES_PER_STEP])
            del self._unread[:_NOTES_PER_STEP]
        elif self._unembedded:
            self._embed(self._unembedded[-1])
            self._unembedded.pop()

    def tidy(self) -> None:
        """Forget the vectors of text that is gone. Only for when the index is whole."""
        if not self.backlog and self._store.is_cluttered(len(self.vectors)):
            self._store.keep_only(self.vectors.keys())

    def close(self) -> None:
        self._store.close()

    def _read(self, files: list[int]) -> None:
        last_number = (1 << PASSAGE_BITS) - 1
        found = self._pieces(files[0] << PASSAGE_BITS, files[-1] << PASSAGE_BITS | last_number)
        wanted = set(files)
        pieces = [piece for piece in found if piece.passage >> PASSAGE_BITS in wanted]
        stored = self._store.get([piece.key for piece in pieces])
        for piece in pieces:
            if piece.key in stored:
                self.vectors.add(piece, stored[piece.key])
            else:
                self._unembedded.append(piece)

    def _embed(self, piece: Piece) -> None:
        # Another process, or the same text in another note, may have stored it meanwhile.
        vector = self._store.get([piece.key]).get(piece.key)
        if vector is None:
            text = self._pieces(piece.passage, piece.passage).get(piece)
            if text is None:
                return  # the note has changed again
            vector = packed(self.encoder.passage(text))
            self._store.put(piece.key, vector)
        self.vectors.add(piece, vector)

    def _pieces(self, first: int, last: int) -> dict[Piece, str]:
        rows = self._database.rows(
            "SELECT p.id, p.archived, title, heading, text, p.name_terms != '' FROM passages p "
            f"CROSS JOIN files f ON f.id = p.id >> {PASSAGE_BITS} WHERE p.id BETWEEN ? AND ?",
            (first, last),
        )
        return {
            Piece(key_of(piece), passage, bool(archived)): piece
            for passage, archived, title, heading, text, names_note in rows
            if names_note or text.strip()
            for piece in pieces_of(title, heading, text, self.encoder.card.trained_tokens)
        }
