"""Vectors on disk, by the hash of their text: they outlive moves, restarts and rebuilds of the index."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from typing import Any

from kbvault.index.database import Database, is_corruption

FORMAT_VERSION = 1  # part of the file's name
_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key INTEGER PRIMARY KEY, vector BLOB);"
_SPARE_VECTORS = 100


class VectorCache:
    def __init__(self, index_path: str, model_digest: str) -> None:
        stem = index_path.rsplit(".", 2)[0]
        self._database = Database(f"{stem}.{model_digest}.vectors{FORMAT_VERSION}.sqlite", _SCHEMA)

    def get(self, keys: Sequence[int]) -> dict[int, bytes]:
        sql = "SELECT vectors.key, vector FROM json_each(?) CROSS JOIN vectors ON vectors.key = value"
        return dict(self._rows(sql, json.dumps(keys)))

    def put(self, key: int, vector: bytes) -> None:
        self._rows("INSERT OR REPLACE INTO vectors VALUES (?, ?)", key, vector)

    def is_cluttered(self, used: int) -> bool:
        return bool(self._rows("SELECT count(*) FROM vectors")[0][0] > used * 1.25 + _SPARE_VECTORS)

    def keep_only(self, keys: Collection[int]) -> None:
        self._rows("DELETE FROM vectors WHERE key NOT IN (SELECT value FROM json_each(?))", json.dumps(keys))

    def close(self) -> None:
        self._database.close()

    def _rows(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._database.rows(sql, values)
        except sqlite3.Error as error:
            if not is_corruption(error):
                raise
            self._database.discard()
            return self._database.rows(sql, values)
