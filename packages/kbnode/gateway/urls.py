"""Which of a guest's paths and parameters reach an upstream, and at which URL."""

import re
from fnmatch import fnmatchcase
from urllib.parse import unquote, unquote_plus

from kbnode.gateway.refusal import Refusal
from kbwire.services import Upstream

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_MODEL_PATH = re.compile(r"[\w./:@-]*", re.ASCII)
_MODEL_PARAMETERS = ("alt", "beta", "api-version")
_CREDENTIAL_PARAMETER = re.compile("(?:(?:access|private|job|oauth)_)?token|api_?key")
_SLIPPERY = re.compile(r"[\x00-\x1f\x7f\\]|/\.\.?(?:[/;?#]|$)|//")
_VERSION = r"/v\d+(?:(?:alpha|beta)\d*)?"
# Google, DeepInfra and Cloudflare print their bases for OpenAI's API with a word after the version.
_WHOLE_BASE = re.compile(rf"[^/]*//[^/]*.*{_VERSION}(?:(?:/.*)?/(?:openai|compat))?")


def upstream_url(service: Upstream, method: str, path: str, query: str) -> str:
    """Check a path as it was sent. A server may decode it once or twice, and neither may lead elsewhere."""
    decoded, status = unquote(unquote(path)), 404 if service.api else 403
    if "#" in path or _SLIPPERY.search(decoded):
        raise Refusal(status, "path", "A path may not hold `..`, `//`, a backslash or a control character.")
    if service.api:
        path = _model_path(service, _plain(path)) if method == "POST" else ""
    elif not (
        method in _METHODS
        and _is_listed(service.paths, _plain(path))
        # A server that decodes it first would end the path at an escaped `?` or `#`.
        and _is_listed(service.paths, _plain(re.split("%(?:25)?(?:23|3[fF])", path)[0]))
    ):
        path = ""
    if not path:
        allowed = f"{'POST to' if service.api else ', '.join(_METHODS) + ' on'} {', '.join(service.paths)}"
        raise Refusal(status, "path", f"This service is open only for {allowed}.")
    kept = "&".join(pair for pair in query.split("&") if pair and _may_pass(service, pair))
    return f"{service.url}{path}{'?' if kept else ''}{kept}"


def _model_path(service: Upstream, path: str) -> str:
    """Return what follows the service's `url`, or nothing. A model's clients always send a version."""
    if _MODEL_PATH.fullmatch(path):
        if _WHOLE_BASE.fullmatch(service.url):
            path, listed = _without_version(path), tuple(map(_without_version, service.paths))
            return path if _is_listed(listed, path) else ""
        return next((form for form in (path, _without_version(path)) if _is_listed(service.paths, form)), "")
    return ""


def _without_version(path: str) -> str:
    return re.sub(rf"^{_VERSION}(?=/)", "", path)


def _is_listed(patterns: tuple[str, ...], path: str) -> bool:
    return any(fnmatchcase(path, _plain(pattern)) for pattern in patterns)


def _plain(path: str) -> str:
    """Spell each character one way. An escape stays where the character itself would mean something else."""

    def spelt(escape: re.Match[str]) -> str:
        character = chr(int(escape[1], 16))
        return character if re.fullmatch(r"[\w.~:@+=,$&!'()-]", character, re.ASCII) else escape[0].upper()

    return re.sub("%([0-9A-Fa-f]{2})", spelt, path)


def _may_pass(service: Upstream, pair: str) -> bool:
    if ";" in pair:  # some servers split on it too
        return not service.api and all(_may_pass(service, part) for part in pair.split(";"))
    name = unquote_plus(pair.partition("=")[0]).lower()
    if service.api:
        return name in _MODEL_PARAMETERS
    if name == "sudo":  # with which an administrator's token acts as another user
        raise Refusal(403, "path", "The parameter `sudo` is refused.")
    return not _CREDENTIAL_PARAMETER.fullmatch(name)
