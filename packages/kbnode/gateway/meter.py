"""Reads the token counts out of a model's answer as it passes, in little memory."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from kbnode.gateway.counts import BYTES_PER_TOKEN, COUNTS_BY_API, Counts, field, total
from kbnode.gateway.model_requests import ModelRequest

_LONGEST_PARSED = 32 << 10  # a longer event or answer is only searched for its usage
_LONGEST_USAGE = 8 << 10
_ENVELOPE_BYTES = 100  # that an event of a stream takes beside its text
_USAGE = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_MODEL = re.compile(r'"model(?:Version)?"\s*:\s*"([^"\\]{1,200})"')


class Meter:
    """It is made before the call is sent. With no answer at all, its counts are an estimate of the input."""

    def __init__(self, api: str, request: ModelRequest) -> None:
        self._read_usage, self._request = COUNTS_BY_API[api], request
        self._model, self._is_model_named = request.model, False
        self._usage: dict[str, Any] = {}
        self._event = bytearray()  # a line of a stream, or else the answer
        self._skimmed: dict[str, Any] | None = None  # set while the event is too long to keep
        self._event_bytes = self._likely_output = 0
        self._is_whole = self.is_stream = False

    @property
    def counts(self) -> Counts:
        """The provider's count. What a broken answer left uncounted is estimated."""
        counts = dict(self._read_usage(self._usage, self._model))
        if not (self._is_whole and total(counts)):
            own = counts.setdefault(self._model, Counter())
            if total(counts) == own["output"]:
                own["input"] = self._request.likely_input
            likely = self._likely_output + self._event_bytes // BYTES_PER_TOKEN
            own["output"] = max(own["output"], min(likely, self._request.most_output))
        return counts

    def feed(self, chunk: bytes) -> bytes:
        """Return what the guest is to get."""
        *lines, rest = chunk.split(b"\n") if self.is_stream else [chunk]
        passed = b"".join(self._add(line + b"\n") + self._end_event() for line in lines) + self._add(rest)
        return passed if self._holds_back else chunk

    def end(self) -> bytes:
        passed, self._is_whole = self._end_event(), True
        return passed if self._holds_back else b""

    @property
    def _holds_back(self) -> bool:
        return self.is_stream and self._request.hides_usage

    def _add(self, data: bytes) -> bytes:
        """Return what can no longer be held back."""
        self._event += data
        self._event_bytes += len(data)
        if len(self._event) <= _LONGEST_PARSED:
            return b""
        self._skim()
        passed, self._event = self._event[:-_LONGEST_USAGE], self._event[-_LONGEST_USAGE:]
        return bytes(passed)

    def _end_event(self) -> bytes:
        is_only_usage = False
        if self._skimmed is None and b'"usage' in self._event:
            try:
                parsed = json.loads(self._event.removeprefix(b"data:"))
                for event in parsed if isinstance(parsed, list) else [parsed]:
                    self._take(event)
                is_only_usage = bool(field(parsed, "usage")) and not field(parsed, "choices")
            except (ValueError, RecursionError):
                self._skimmed = {}
        if self._skimmed is not None:
            self._skim()
            self._take({"usage": self._skimmed})
        if not self.is_stream or self._event_bytes > _LONGEST_PARSED or self._event.startswith(b"data:"):
            self._likely_output += max(1, (self._event_bytes - _ENVELOPE_BYTES) // BYTES_PER_TOKEN)
        passed = b"" if is_only_usage else bytes(self._event)
        self._event, self._event_bytes, self._skimmed = bytearray(), 0, None
        return passed

    def _take(self, event: Any) -> None:
        """Counts are running totals, and a later event may give only some of them."""
        for holder in (event, field(event, "message"), field(event, "response")):
            if isinstance(model := field(holder, "model") or field(holder, "modelVersion"), str) and model:
                self._model, self._is_model_named = model, True
            if isinstance(usage := field(holder, "usage") or field(holder, "usageMetadata"), dict):
                self._usage |= {name: value for name, value in usage.items() if value}

    def _skim(self) -> None:
        """A tool's arguments may have a `usage` too. The largest counts, so none can hide the real one."""
        text, found = self._event.decode(errors="replace"), [self._skimmed or {}]
        for opening in _USAGE.finditer(text):
            with suppress(ValueError, RecursionError):
                found.append(json.JSONDecoder().raw_decode(text, opening.end())[0])
        self._skimmed = max(found, key=lambda usage: total(self._read_usage(usage, "")))
        if not self._is_model_named and (named := _MODEL.search(text)):
            self._model, self._is_model_named = named[1], True
