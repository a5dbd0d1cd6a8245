"""Keeps the vectors in step with the index, a short step at a time. Only text not seen before is embedded."""

from collections import deque
from pathlib import Path

from kbvault.embedding.encoder import Encoder
from kbvault.embedding.model_card import ModelCard
from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.search.semantic.chunks import chunks_of, key_of
from kbvault.search.semantic.vector_cache import VectorCache
from kbvault.search.semantic.vectors import Chunk, Vectors, packed

_NOTES_PER_STEP = 100


class Embedder:
    def __init__(self, database: Database, folder: Path, card: ModelCard) -> None:
        self.encoder = Encoder(folder, card)
        self.vectors = Vectors(len(self.encoder.query("a")))
        self._database = database
        self._store = VectorCache(database.path, card.digest)
        self._files: set[tuple[int, str]] = set()  # each note's id and version
        self._unread: list[int] = []
        self._unembedded: deque[Chunk] = deque()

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
        """Do one short step: stored vectors first, being quick; then the newest text."""
        if self._unread:
            self._read(self._unread[:_NOTES_PER_STEP])
            del self._unread[:_NOTES_PER_STEP]
        elif self._unembedded:
            self._embed(self._unembedded[-1])
            self._unembedded.pop()

    def prune_cache(self) -> None:
        """Forget the vectors of text that is gone. Only for when the index is whole."""
        if not self.backlog and self._store.is_cluttered(len(self.vectors)):
            self._store.keep_only(self.vectors.keys())

    def close(self) -> None:
        self._store.close()

    def _read(self, files: list[int]) -> None:
        last_number = (1 << PASSAGE_BITS) - 1
        found = self._chunks(files[0] << PASSAGE_BITS, files[-1] << PASSAGE_BITS | last_number)
        wanted = set(files)
        chunks = [chunk for chunk in found if chunk.passage >> PASSAGE_BITS in wanted]
        stored = self._store.get([chunk.key for chunk in chunks])
        for chunk in chunks:
            if chunk.key in stored:
                self.vectors.add(chunk, stored[chunk.key])
            else:
                self._unembedded.append(chunk)

    def _embed(self, chunk: Chunk) -> None:
        # Another process, or the same text in another note, may have stored it meanwhile.
        vector = self._store.get([chunk.key]).get(chunk.key)
        if vector is None:
            text = self._chunks(chunk.passage, chunk.passage).get(chunk)
            if text is None:
                return  # the note has changed again
            vector = packed(self.encoder.passage(text))
            self._store.put(chunk.key, vector)
        self.vectors.add(chunk, vector)

    def _chunks(self, first: int, last: int) -> dict[Chunk, str]:
        rows = self._database.rows(
            "SELECT p.id, p.archived, title, heading, text, p.name_terms != '' FROM passages p "
            f"CROSS JOIN files f ON f.id = p.id >> {PASSAGE_BITS} WHERE p.id BETWEEN ? AND ?",
            (first, last),
        )
        return {
            Chunk(key_of(chunk), passage, bool(archived)): chunk
            for passage, archived, title, heading, text, names_note in rows
            if names_note or text.strip()
            for chunk in chunks_of(title, heading, text, self.encoder.card.trained_tokens)
        }
