"""The vectors of a vault in memory, one row for each piece of a passage, and their likeness to another."""

import threading
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kbvault.embedding.encoder import Vector, unit
from kbvault.index.database import PASSAGE_BITS

_FACTS = np.dtype([("key", np.int64), ("passage", np.int64), ("archived", np.bool_)])
_ROWS_PER_NOTE = 8


class Chunk(NamedTuple):
    key: int
    passage: int
    archived: bool


def packed(vector: Vector) -> bytes:
    return vector.astype("<f2").tobytes()


class Similarities:
    """The cosine of one vector with each row that a search may see."""

    def __init__(self, passages: NDArray[np.int64], cosines: Vector) -> None:
        self._passages, self._cosines = passages, cosines

    def best(self, notes: int) -> dict[int, float]:
        """Find the closest passage in each of the closest notes, closest first."""
        rows = notes * _ROWS_PER_NOTE
        while rows < len(self._cosines):
            found = self._per_note(np.argpartition(-self._cosines, rows)[:rows])
            if len(found) >= notes:
                return dict(found[:notes])
            rows *= _ROWS_PER_NOTE  # a few long notes took all the room
        return dict(self._per_note(np.arange(len(self._cosines)))[:notes])

    def of_notes(self, files: Collection[int]) -> dict[int, float]:
        """Find the closest passage in each of these notes."""
        return dict(self._per_note(np.flatnonzero(np.isin(self._passages >> PASSAGE_BITS, list(files)))))

    def _per_note(self, rows: NDArray[np.intp]) -> list[tuple[int, float]]:
        rows = rows[np.argsort(-self._cosines[rows], kind="stable")]
        _, firsts = np.unique(self._passages[rows] >> PASSAGE_BITS, return_index=True)
        rows = rows[np.sort(firsts)]
        return list(zip(self._passages[rows].tolist(), self._cosines[rows].tolist(), strict=True))


class Vectors:
    def __init__(self, width: int) -> None:
        self._lock = threading.Lock()
        self._matrix = np.empty((0, width), np.float32)
        self._facts = np.empty(0, _FACTS)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, chunk: Chunk, vector: bytes) -> None:
        with self._lock:
            if self._count == len(self._facts):
                self._grow()
            self._matrix[self._count] = np.frombuffer(vector, "<f2")
            self._facts[self._count] = chunk
            self._count += 1

    def drop(self, files: Collection[int]) -> None:
        """Drop the vectors of some notes. The last rows fill the holes, so that little moves."""
        with self._lock:
            is_gone = np.isin(self._files(), list(files))
            left = self._count - int(is_gone.sum())
            holes, fillers = np.flatnonzero(is_gone[:left]), left + np.flatnonzero(~is_gone[left:])
            self._matrix[holes], self._facts[holes] = self._matrix[fillers], self._facts[fillers]
            self._count = left

    def keys(self) -> list[int]:
        with self._lock:
            return list(self._facts["key"][: self._count].tolist())

    def of_note(self, file: int) -> Vector | None:
        with self._lock:
            rows = np.flatnonzero(self._files() == file)
            return unit(self._matrix[rows].sum(axis=0)) if len(rows) else None

    def similarities(
        self, vector: Vector, files: Collection[int] | None, *, include_archived: bool
    ) -> Similarities:
        with self._lock:
            facts = self._facts[: self._count]
            is_seen = ~facts["archived"] | include_archived
            if files is not None:
                is_seen &= np.isin(self._files(), list(files))
            return Similarities(facts["passage"][is_seen], (self._matrix[: self._count] @ vector)[is_seen])

    def _files(self) -> NDArray[np.int64]:
        passages: NDArray[np.int64] = self._facts["passage"][: self._count]
        return passages >> PASSAGE_BITS

    def _grow(self) -> None:
        size = max(256, self._count * 3 // 2)
        matrix, facts = np.empty((size, self._matrix.shape[1]), np.float32), np.empty(size, _FACTS)
        matrix[: self._count], facts[: self._count] = self._matrix, self._facts
        self._matrix, self._facts = matrix, facts
