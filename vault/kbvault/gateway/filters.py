"""What passes between a guest and an upstream: listed paths and headers, and never a key."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from urllib.parse import unquote, unquote_plus

from kbvault.api.services import SECRET_FIELD, Upstream
from kbvault.gateway.refusal import Refusal

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_MODEL_PATH = re.compile(r"[\w./:-]*", re.ASCII)
_MODEL_PARAMETERS = ("alt", "beta")
_CREDENTIAL_PARAMETER = re.compile("(?:(?:access|private|job|oauth)_)?token|api_?key")
_SLIPPERY = re.compile(r"[\x00-\x1f\x7f\\#]|/\.\.?(?:[/;?]|$)|//")
_TO_MODELS = re.compile("accept|user-agent|anthropic-(?:version|beta)|openai-beta")
_TO_OTHERS = re.compile(
    "accept|user-agent|content-(?:type|encoding|length)|git-protocol|if-[a-z-]+|range|x-github-api-version"
)
_TO_GUESTS = re.compile(
    "content-(?:type|range|disposition)|etag|last-modified|link|retry-after(?:-ms)?|x-should-retry"
    "|(?:x-)?request-id|x-total(?:-count|-pages)?|x-next-page|(?:x|anthropic)-ratelimit-[a-z-]+"
)


def upstream_url(service: Upstream, method: str, path: str, query: str) -> str:
    """Check a path as it was sent. A server may decode it once or twice, and neither may lead elsewhere."""
    is_plain = not _SLIPPERY.search(unquote(unquote(path))) and (
        not service.api or _MODEL_PATH.fullmatch(path)
    )
    is_listed = any(fnmatchcase(path, pattern) for pattern in service.paths)
    if not (is_plain and is_listed and method in (("POST",) if service.api else _METHODS)):
        allowed = f"{'POST to ' if service.api else ''}{', '.join(service.paths)}"
        raise Refusal(404 if service.api else 403, "path", f"This service is open only for {allowed}.")
    kept = "&".join(pair for pair in query.split("&") if pair and _may_pass(service, pair))
    return f"{service.url}{path}{'?' if kept else ''}{kept}"


def upstream_headers(service: Upstream, sent: Mapping[str, str], key: str) -> dict[str, str]:
    allowed = _TO_MODELS if service.api else _TO_OTHERS
    headers = {name.lower(): value for name, value in sent.items() if allowed.fullmatch(name.lower())}
    name, _, value = service.header.partition(":")
    headers |= {"accept-encoding": "identity", name.lower(): value.strip().replace(SECRET_FIELD, key)}
    return headers | ({"content-type": "application/json"} if service.api else {})


def guest_headers(received: Mapping[str, str], key: str) -> dict[str, str]:
    return {
        name: value
        for name, value in received.items()
        if _TO_GUESTS.fullmatch(name.lower()) and key not in value
    }


class KeyMask:
    """Blanks the key in an answer that repeats it, even across two chunks."""

    def __init__(self, key: str) -> None:
        self._key = key.encode()
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = (self._held + chunk).replace(self._key, b"*" * len(self._key))
        start = data.find(self._key[:1], max(0, len(data) - len(self._key)))
        while start >= 0 and not self._key.startswith(data[start:]):
            start = data.find(self._key[:1], start + 1)
        self._held = data[start:] if start >= 0 else b""
        return data[: len(data) - len(self._held)]

    def rest(self) -> bytes:
        return self._held


def _may_pass(service: Upstream, pair: str) -> bool:
    if ";" in pair:  # some servers split on it too
        return not service.api and all(_may_pass(service, part) for part in pair.split(";"))
    name = unquote_plus(pair.partition("=")[0]).lower()
    if service.api:
        return name in _MODEL_PARAMETERS
    if name == "sudo":  # with which an administrator's token acts as another user
        raise Refusal(403, "path", "The parameter `sudo` is refused.")
    return not _CREDENTIAL_PARAMETER.fullmatch(name)
