"""The headers that pass between a guest and an upstream. Another might change the user, or the target."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

from kbnode.gateway.key_mask import KeyMask
from kbwire.services import SECRET_FIELD, Upstream

_TO_MODELS = re.compile(
    "accept|user-agent|anthropic-(?:version|beta)|openai-beta|originator"
    "|x-codex-(?:beta-features|turn-state)|x-openai-internal-codex-responses-lite"
)
_TO_OTHERS = re.compile(
    "accept(?:-language)?|user-agent|content-[a-z0-9-]+|cache-control|range"
    "|if-[a-z-]+|prefer|(?:x-)?idempotency-key|git-protocol|mcp-[a-z0-9-]+|last-event-id|[a-z0-9-]+-version"
)
_TO_GUESTS = re.compile(
    "content-(?:type|range|disposition|language|location)|etag|last-modified|cache-control|accept-ranges|allow"
    "|link|location|retry-after(?:-ms)?|x-should-retry|(?:x-)?request-id|preference-applied|mcp-[a-z0-9-]+"
    "|x-total(?:-count|-pages)?|x-(?:next-|prev-|per-)?page|(?:x-|anthropic-)?ratelimit(?:-[a-z-]+)?"
    "|x-codex-turn-state|x-reasoning-included|openai-model"
)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")  # aiohttp reads them in a header, and will not write them


def upstream_headers(service: Upstream, sent: Mapping[str, str], key: str) -> dict[str, str]:
    allowed = _TO_MODELS if service.api else _TO_OTHERS
    named = {name.lower(): value for name, value in sent.items()}
    headers = {name: named[name] for name in named if allowed.fullmatch(name) or name in service.pass_headers}
    headers |= service.set_headers | {"accept-encoding": "identity"}
    if key:
        name, _, value = service.header.partition(":")
        headers[name.lower()] = _with_basic_encoded(value.strip().replace(SECRET_FIELD, key))
    return headers | ({"content-type": "application/json"} if service.api else {})


def guest_headers(
    service: Upstream, received: Mapping[str, str], mask: KeyMask, called: str, own_url: str
) -> list[tuple[str, str]]:
    """`called` is the URL that answered, and `own_url` the one at which the guest reaches the service."""

    def through_gateway(target: str) -> str:
        with suppress(ValueError):
            url = URL(called, encoded=True).join(URL(target, encoded=True))
            base = URL(service.url, encoded=True)
            rest = url.raw_path_qs.removeprefix(prefix := base.raw_path.rstrip("/"))
            is_below = url.raw_path.startswith(prefix) and rest[:1] in "/?"
            return own_url + rest if is_below and _origin(url) == _origin(base) else str(url)
        return target

    headers = []
    for name, value in received.items():
        if _TO_GUESTS.fullmatch(name.lower()) or name.lower() in service.pass_headers:
            value = mask.blank(_CONTROL.sub("", value).encode(errors="replace")).decode()
            if name.lower() == "link":
                value = re.sub("(?<=<)[^>]*(?=>)", lambda target: through_gateway(target[0]), value)
            elif name.lower().endswith("location"):
                value = through_gateway(value)
            headers.append((name, value))
    return headers


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, (url.raw_host or "").lower(), url.port


def _with_basic_encoded(value: str) -> str:
    """Base64 has no colon, so a pair that is encoded already stays as it is."""
    scheme, _, pair = value.partition(" ")
    if scheme.lower() == "basic" and ":" in pair:
        return f"{scheme} {base64.b64encode(pair.strip().encode()).decode()}"
    return value
