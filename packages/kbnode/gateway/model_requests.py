"""Checks the body of a call to a model, and reckons what it can cost.

A provider can fetch URLs, run searches and open stored objects for its caller. The first two are a way round
the firewall, and the last a way into another workspace. The upstream gets each checked object written anew,
with no repeated field that another parser might read differently. Texts stay slices of the guest's bytes,
since a decoded text can take four times the memory.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import DecodeError, Raw, json

from kbnode.gateway.counts import BYTES_PER_TOKEN
from kbnode.gateway.known_requests import REQUEST, SHAPES, Shape, folded
from kbnode.gateway.refusal import Refusal
from kbwire.services import Upstream

MAX_JSON_MARKS = 500_000  # brackets and commas, which bound the time and memory that parsing takes
MAX_DEPTH = 24  # schemas and tools' arguments aside
MEDIA_TOKENS = 1_600  # the estimate for an image, a recording or a document
LARGEST_CONTEXT = 1_000_000
LARGEST_ANSWER = 128_000

_OBJECT, _LIST, _TEXT, _NULL = b'{["n'
_as_object, _as_list = json.Decoder(dict[str, Raw]).decode, json.Decoder(list[Raw]).decode
_HALF_CHARACTER = re.compile(
    rb"(?<!\\)((?:\\\\)*)\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f]..)", re.IGNORECASE
)
_NOTHING_KNOWN = Shape(frozenset(), frozenset({"input", "arguments", "input_schema", "headers"}), None)
_MODEL_THAT_FETCHES = re.compile(
    "(?<![a-z])(?:search|sonar|compound|online)|deep-?research|@preset/", re.IGNORECASE
)
_STORED_FIELD = re.compile(
    r"\w*(?:file|store|container|response|message|conversation|thread|continuation|video|tunnel|interaction"
    r"|cache|agent|prompt)s?(?:id|name)s?|conversation|cachedcontent|retrieval"
)
_STORED_IF_IT_HAS_AN_ID = ("prompt", "container", "audio", "voice")
_PAYLOADS = {"call_id", "arguments", "action", "output", "tools", "reasoning", "text"}
_PUBLIC_URL = re.compile(r"https://(?![^/]*google)[\w.-]+/", re.IGNORECASE)
_URLS = {"url", "image_url", "audio_url", "video_url"}
_MEDIA = {*_URLS, "data", "file_data"}
_FURTHER_PASSES = re.compile(r"(?:compact|advisor)_\d+")
_OUTPUT_LIMITS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens"}
_WATCHED = {*_MEDIA, *_OUTPUT_LIMITS, "n", "candidatecount", "model", "models", "fallbacks"}


@dataclass
class ModelRequest:
    body: bytes
    model: str
    likely_input: int  # tokens, for a call that the provider did not count
    most_output: int
    most_tokens: int  # that the whole call can cost
    hides_usage: bool  # the gateway asked for a last chunk with the count, and the guest did not


def checked_request(
    service: Upstream,
    path: str,
    body: bytes | bytearray,
    *,
    is_restricted: bool,
    has_own_key: Callable[[], bool],
) -> ModelRequest:
    if len(body) > MAX_JSON_MARKS and sum(map(body.count, b"{[,")) > MAX_JSON_MARKS:
        raise Refusal(413, "size", f"The request has over {MAX_JSON_MARKS:,} brackets and commas.")
    check = _Check(service, is_restricted, has_own_key)
    try:
        request = _outer_object(body)
        if _small(request.get("background")):
            raise Refusal(403, "fetch", "`background` is refused, since its tokens could not be counted.")
        request.pop("background", None)
        check.fields(request, REQUEST, 0)
        hides_usage = path.endswith("/completions") and _ask_for_usage(request)
        checked = json.encode(request)
    except (DecodeError, UnicodeError, RecursionError):
        raise Refusal(400, "body", "The request must be one JSON object, not compressed.") from None
    model = _small(request.get("model")) or path.partition("/models/")[2].partition(":")[0]
    text_bytes, most_output = len(checked) - check.media_bytes, check.output_limit or LARGEST_ANSWER
    # No tokenizer makes more tokens of a text than it has bytes.
    most_input = LARGEST_CONTEXT if check.is_open_ended else min(text_bytes, LARGEST_CONTEXT)
    return ModelRequest(
        checked,
        str(model),
        max(1, text_bytes // BYTES_PER_TOKEN + check.media * MEDIA_TOKENS),
        most_output * check.answers,
        (most_input + most_output) * check.answers,
        hides_usage,
    )


class _Check:
    """One walk through a request."""

    def __init__(self, service: Upstream, is_restricted: bool, has_own_key: Callable[[], bool]) -> None:
        self._api, self._shapes, self._extra = service.api, SHAPES[service.api], service.extra_fields
        self._is_restricted, self._has_own_key = is_restricted, has_own_key
        self.media = self.media_bytes = self.output_limit = 0
        self.answers = 1
        self.is_open_ended = False  # the provider may read more than the request's own text

    def fields(self, part: dict[str, Any], holder: str, depth: int) -> None:
        """Check an object whose values are still raw, and put what was checked in their place."""
        shape = self._shapes.get(holder, _NOTHING_KNOWN)
        if "id" in part and _is_reference(part, holder):
            self._stored(f"An `id` in `{holder}`")
        for name, raw in part.items():
            field, first = folded(name) if self._api == "gemini" else name, memoryview(raw)[0]
            if first == _NULL or field in shape.own_data:
                continue
            if field == "type" and shape.kinds:
                self._kind(shape.kinds, _small(raw), holder)
                continue
            if field not in shape.fields:
                if first == _LIST and len(raw) == 2:
                    continue
                if _names_stored_object(folded(name), raw, part):
                    self._stored(f"`{name[:60]}`")
                if name in self._extra:
                    continue
                self._unknown(f"`{name[:60]}`" + (f" in `{holder[:60]}`" if holder else ""))
            elif field in _WATCHED:
                self._watch(field, raw, part)
            if first in (_OBJECT, _LIST):
                part[name] = self._nested(raw, field or "?", depth + 1)

    def _nested(self, raw: Raw, holder: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Refusal(413, "size", f"The request is nested over {MAX_DEPTH} deep.")
        first = memoryview(raw)[0]
        if first == _LIST:
            return [self._nested(item, holder, depth + 1) for item in _as_list(raw)]
        if first == _OBJECT:
            self.fields(part := _as_object(raw), holder, depth)
            return part
        if holder in _URLS:
            self._watch(holder, raw, {})
        return raw

    def _kind(self, kinds: re.Pattern[str], kind: object, holder: str) -> None:
        if not (isinstance(kind, str) and kinds.fullmatch(kind)):
            self._unknown(f"`{str(kind)[:60]}` in `{holder}`")
        elif _FURTHER_PASSES.fullmatch(kind):
            self.is_open_ended, self.answers = True, self.answers + 1

    def _watch(self, field: str, raw: Raw, part: dict[str, Any]) -> None:
        if field in _MEDIA:
            is_prose = self._api == "anthropic" and _small(part.get("type")) in ("text", "redacted_thinking")
            if memoryview(raw)[0] == _TEXT and not is_prose:
                self._medium(field, raw)
        elif field in ("model", "models"):
            names = _small(raw)
            if names is ... or _MODEL_THAT_FETCHES.search(str(names)):
                self._unknown(f"The model {str(names)[:100]}")
        elif field == "fallbacks":
            self.answers += 3
        elif field in _OUTPUT_LIMITS:
            self.output_limit = max(self.output_limit, _count(raw, LARGEST_ANSWER))
        else:
            self.answers *= _count(raw, 128)

    def _medium(self, field: str, raw: Raw) -> None:
        opening = bytes(memoryview(raw)[1:200])
        is_base64 = field not in _URLS and not re.search(rb":|\\u", opening)
        if not (is_base64 or opening.startswith(b"data:")):
            self._unknown(f"A URL in `{field}`")
        self.media, self.media_bytes, self.is_open_ended = self.media + 1, self.media_bytes + len(raw), True

    def _unknown(self, what: str) -> None:
        self.is_open_ended = True
        if self._is_restricted:
            raise Refusal(
                403,
                "fetch",
                f"{what} is refused: egress is restricted, so the gateway passes only what it knows to fetch "
                "nothing. Send the request without it.",
            )

    def _stored(self, what: str) -> None:
        self.is_open_ended = True
        if self._is_restricted or not self._has_own_key():
            raise Refusal(
                403,
                "fetch",
                f"{what} names an object stored with the provider, which needs `egress: internet` and a key "
                "of this workspace's own. Send the content itself.",
            )


def _outer_object(body: bytes | bytearray) -> dict[str, Any]:
    with suppress(DecodeError):
        return _as_object(body)
    # A JavaScript program that cuts a text can leave half of an emoji, which is valid to its own parser.
    return _as_object(_HALF_CHARACTER.sub(rb"\1\\ufffd", body, count=1000))


def _small(value: object) -> Any:
    """Decode a name, a number or a short list. Anything longer gives `...`."""
    raw = value if isinstance(value, Raw) else Raw(json.encode(value))
    return json.decode(raw) if len(raw) < 1000 else ...


def _count(raw: Raw, otherwise: int) -> int:
    count = _small(raw)
    return count if type(count) is int and count > 0 else otherwise


def _is_reference(part: dict[str, Raw], holder: str) -> bool:
    """Check for an object that the provider would look up by its id."""
    if holder != "input":
        return holder in _STORED_IF_IT_HAS_AN_ID
    has_text = any(_small(part.get(name)) for name in ("content", "encrypted_content"))
    has_payload = any(memoryview(part[name])[0] != _NULL for name in part.keys() & _PAYLOADS)
    return not (has_text or has_payload) or _small(part.get("type")) == "item_reference"


def _names_stored_object(field: str, raw: Raw, part: dict[str, Any]) -> bool:
    if field == "fileuri":
        return not _PUBLIC_URL.match(str(_small(raw)))
    if field == "skillid":
        return bool(_small(part.get("type")) != "anthropic")
    return bool(_STORED_FIELD.fullmatch(field)) or (field == "container" and memoryview(raw)[0] == _TEXT)


def _ask_for_usage(request: dict[str, Any]) -> bool:
    """Have a stream of completions end with its count. Return whether the guest had not asked for that."""
    if not _small(request.get("stream")):
        return False
    options = request.get("stream_options")
    options = options if isinstance(options, dict) else {}
    request["stream_options"] = options | {"include_usage": True}
    return not _small(options.get("include_usage"))
