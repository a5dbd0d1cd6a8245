"""Reads the token counts out of a model's answer as it passes."""

import json
from contextlib import suppress
from typing import Any

BYTES_PER_TOKEN = 4  # for an estimate, where the provider gave no final count
_LONGEST_EVENT = 16 << 20
# The counts that add up to a call's total.
_COUNTS = (
    *("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"),
    *("prompt_tokens", "completion_tokens", "totalTokenCount"),
)


class Meter:
    def __init__(self, request_bytes: int, *, is_stream: bool) -> None:
        self._bytes = request_bytes
        self._is_stream = is_stream
        self._unread = bytearray()
        self._counts: dict[str, int] = {}
        self._is_whole = False

    @property
    def tokens(self) -> int:
        """The provider's count. For an answer that broke off or had none, at least an estimate."""
        counted = sum(self._counts.values())
        return counted if counted and self._is_whole else max(counted, self._bytes // BYTES_PER_TOKEN)

    def feed(self, chunk: bytes) -> None:
        self._bytes += len(chunk)
        self._unread += chunk
        if self._is_stream and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read(line.removeprefix(b"data:"))
        if len(self._unread) > _LONGEST_EVENT:
            self._unread.clear()

    def end(self) -> None:
        self._read(self._unread.removeprefix(b"data:"))
        self._is_whole = True

    def _read(self, text: bytearray) -> None:
        if b'"usage' in text:
            with suppress(ValueError, RecursionError):
                parsed = json.loads(text)
                for event in parsed if isinstance(parsed, list) else [parsed]:
                    self._take(event)

    def _take(self, event: Any) -> None:
        """Counts are running totals, so the largest of each kind is the one."""
        for holder in (event, _field(event, "message"), _field(event, "response")):
            usage = _field(holder, "usage") or _field(holder, "usageMetadata")
            for name in _COUNTS:
                if type(count := _field(usage, name)) is int:
                    self._counts[name] = max(count, self._counts.get(name, 0))


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
