"""Where a text holds a key, a token or a password. Pure functions, linear in the size of the text.

A false alarm costs an honest note, so only shapes that prose, code and logs do not have by chance are listed.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from kbvault.markdown.escaping import unescaped

REMOVED = "[secret removed]"


class Credential(NamedTuple):
    what: str
    value: str  # tells it from another; never show it
    start: int  # of all that must go for it to be of no use
    end: int


_PLACEHOLDER = re.compile(
    r"ex[ae]mple|your|votre|redacted|placeholder|replace|remplace|change.?(?:me|this)|insert|paste|dummy|sample"
    r"|goes.?here|xxxx|0000000|1234567|abcdefg|abc123",
    re.IGNORECASE,
)
# Three or more words or numbers, with `_` or `-` between them or in camel case, which no generator gives.
_WORD = r"(?:(?:[A-Z][a-z]{1,15}+|[A-Z]{1,16}+|[a-z]{1,16}+)[0-9]{0,4}+|[0-9]++)"
_WORDS = re.compile(
    rf"(?=.*[a-zA-Z]{{3}})[-_]*+{_WORD}(?:[-_.]++{_WORD}){{2,}}[-_]*+"
    r"|[a-z]{0,16}+(?>(?:[A-Z][a-z]{2,15}+|To|Of|In|De|La|Le|Du|API|V[0-9])[0-9]{0,4}+){3,}"
)
_MIN_DISTINCT_CHARACTERS = 9
_LOWER_THEN_UPPER = re.compile(r"[a-z0-9][A-Z]")

# What people write where a password goes.
_NOT_TEXT = re.compile(
    r"^[$%]\(|^\$(?:env:)?(?:[A-Z_0-9]+|[A-Za-z_.]+[0-9]?)$|\$[A-Z]{2,}_"  # variables
    r"|^[%\ufffd].*%$|^\$?[<{\[(].*[>}\])]$"
    r"|\*\*\*|###|\.\.\.|[…•]|&lt;|(?i:xxx)"  # masks
)
# A port, then other text with an `@`. Any sign or script beyond the Latin letters ends a port.
_PORT = re.compile(
    r"(?:[0-9]+|port)\\?[?#,;:)*]"
    r"|(?:[0-9]{2,5}|port)\\?(?:[(=~«»·]|--|&[a-z]{2,6};|[^\x00-\u024f€])"
)
_STAND_IN = (
    r"p[a@]ss(?:w(?:or)?d|phrase|e)?|pwd?|mot|mdp|secrets?|token|jeton|key|cl(?:ef?|é)|credentials?|hidden|masked"
    r"|masqué|x-oauth-basic|filtered|username|user|utilisateur|admin|root|test|foo|bar|baz|postgres(?:ql)?|mysql"
)
_FILLER = r"my|mon|the|le|dev?|du|db|api|app|access|super|top|some|here|ici|new|strong|a|123(?:456?|4)?|\d$"
_STAND_INS = re.compile(rf"(?>{_STAND_IN}|{_FILLER}|[-_.!+ ])+", re.IGNORECASE)
_NAMES_A_PASSWORD = re.compile(_STAND_IN, re.IGNORECASE)
_PLAIN_WORDS = re.compile(r"(?>[A-ZÀ-Ý]?[a-zà-ÿ]{2,}+|[A-Z]{2,}+|[-_.+ ](?:a\b)?)+")
_CONSTANT = re.compile(r"[A-Z][A-Z0-9]*+(?:_[A-Z0-9]++)+")
_SHORTEST_PASSWORD, _LONGEST_WORD = 6, 14


def _is_generated(key: str) -> bool:
    return len(set(key)) >= _MIN_DISTINCT_CHARACTERS and not (
        _PLACEHOLDER.search(key) or _WORDS.fullmatch(key)
    )


def _is_mixed(key: str) -> bool:
    """A hash is random too, but in one case."""
    return _is_generated(key) and not key.isupper() and len(_LOWER_THEN_UPPER.findall(key)) >= 2


def _is_unmarked_key(key: str) -> bool:
    """Ordinary names start with `sk-` too, and may end in a hash."""
    core = key.strip("-_")
    return _is_mixed(key) or (len(core) >= 32 and core.isalnum() and _is_generated(key))


def _is_password(typed: str) -> bool:
    password = unquote(unescaped(typed))
    if len(password) < _SHORTEST_PASSWORD or _NOT_TEXT.search(password) or _PORT.match(typed):
        return False
    if _PLACEHOLDER.search(password) or _CONSTANT.fullmatch(password):
        return False
    if _PLAIN_WORDS.fullmatch(password):
        return len(password) > _LONGEST_WORD and not _NAMES_A_PASSWORD.search(password)
    return not _STAND_INS.fullmatch(password)


class _Shape(NamedTuple):
    what: str
    sign: str  # which the text must hold: looking for it is many times quicker than the pattern
    pattern: str  # compiled only once its sign is met; its last group is the secret
    is_real: Callable[[str], bool] = _is_generated
    goes_whole: bool = False  # the whole match is taken out, and not only that group


def _tokens(
    what: str, prefixes: str, body: str, is_real: Callable[[str], bool] = _is_generated
) -> Iterator[_Shape]:
    """A token starts a word, or follows what logs put before one: `\\n`, `%20` or a colour code."""
    for prefix in prefixes.split():
        for sign in dict.fromkeys([prefix, prefix.replace("_", "\\_")]):  # as Markdown editors escape it
            text = re.escape(sign)
            start = rf"(?:(?<![^\W_]{text})|(?<=\\[nrt]{text})|(?<=%[0-9A-F]{{2}}{text})|(?<=[0-9]m{text}))"
            yield _Shape(what, sign, text + start + body, is_real, goes_whole=True)


def _letters(fewest: int) -> str:
    return rf"([A-Za-z0-9]{{{fewest},}}+)"


def _url_safe(fewest: int) -> str:
    return rf"([A-Za-z0-9_-]{{{fewest},}}+)"


_DOTTED = r"(?:\.[A-Za-z0-9_-]++){0,4}"
_UUID = r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_BASE64 = "A-Za-z0-9+/"
_AWS_SECRET = rf"(?<![{_BASE64}])([{_BASE64}]{{40}})(?![{_BASE64}])"
_IN_URL = r"""\s/<>\[\]{}"'`|"""  # what ends a password
_AFTER_HOST = r"(?#,\u2010-\u2bff"  # no user's name has these, nor dashes and arrows
_SHAPES = [
    _Shape(
        "a private key",
        "PRIVATE KEY",
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?>(?:[\s>]|\\[rn]|[\w-]{1,40}+: [^\n]{0,80}){0,200})"
        rf"([{_BASE64}]{{40,}}+)(?!\.\.\.|…)"
        rf"(?:[{_BASE64}=\s>\\]*+-----END [A-Z0-9 ]{{0,40}}-----"
        rf"|(?:(?:[\s>]|\\[rn]){{1,40}}[{_BASE64}=]{{16,}}+){{0,500}})",
        goes_whole=True,
    ),
    *_tokens("a private key", "AGE-SECRET-KEY-1", _letters(58)),
    *_tokens("an AWS access key", "AKIA ASIA", r"([A-Z2-7]{16})(?![A-Za-z0-9])"),
    *(
        _Shape("an AWS secret key", sign, rf"{sign}[\W_]{{1,20}}?{_AWS_SECRET}")
        for sign in ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey", "Secret Access Key")
    ),
    _Shape("an AWS secret key", "AKIA", rf"AKIA[A-Z2-7]{{16}}(?s:.){{1,80}}?{_AWS_SECRET}", _is_mixed),
    *_tokens("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"([A-Za-z0-9_]{36,}+)"),
    *_tokens(
        "a GitLab token",
        "glpat- gloas- gldt- glrt- glrtr- glcbt- glptt- glft- glimt- glagent- glsoat-",
        _url_safe(20) + _DOTTED,
    ),
    *_tokens(
        "a Slack token",
        "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp-",
        r"([0-9]{1,20}-[A-Za-z0-9_-]{16,}+)",
    ),
    *_tokens("a Slack webhook", "hooks.slack.com/services/", r"T\w{6,20}/B\w{6,20}/" + _letters(24)),
    *_tokens("a Stripe key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", _letters(24)),
    *_tokens("a Hugging Face token", "hf_", _letters(30)),
    *_tokens("an npm token", "npm_", _letters(36)),
    *_tokens("a PyPI token", "pypi-AgE", _url_safe(50)),
    *_tokens("a Docker token", "dckr_pat_ dckr_oat_", _url_safe(24)),
    *_tokens("a DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", _letters(64)),
    *_tokens("a Tailscale key", "tskey-", r"[a-z]{3,10}-[A-Za-z0-9]{6,20}-" + _letters(20)),
    *_tokens("a Vault token", "hvs. hvb.", _url_safe(24)),
    *_tokens("a Google token", "GOCSPX- ya29.", _url_safe(28) + _DOTTED),
    *_tokens("an API key", "sk-ant- sk-proj- sk-svcacct- sk-admin- sk-None- sk-or-v1- AIza", _url_safe(24)),
    *_tokens("an API key", "sk-", _url_safe(20), _is_unmarked_key),
    *_tokens("an API key", "xai- gsk_ pplx- csk- r8_ lin_api_ ntn_", _letters(32)),
    *_tokens("an API key", "nvapi- ATATT3", _url_safe(60)),
    *_tokens("an API key", "ABSKQmVkcm9ja", rf"([{_BASE64}]{{60,}}+)"),
    *_tokens("an API key", "SG.", r"[A-Za-z0-9_-]{22}\." + _url_safe(43)),
    # Proxmox VE puts `=` after the token's name, and Proxmox Backup Server `:`.
    _Shape("a Proxmox API token", "!", rf"@[\w.-]{{1,64}}+\\?![\w.-]{{1,64}}+[=:]{_UUID}"),
    _Shape("a Proxmox API token", "token_secret", rf"token_secret[\W_]{{1,20}}?{_UUID}"),
    _Shape("a Proxmox API token", "TOKEN_SECRET", rf"TOKEN_SECRET[\W_]{{1,20}}?{_UUID}"),
    _Shape(
        "a password in a URL",
        "://",
        rf"://(?!git@)([^{_IN_URL}{_AFTER_HOST}:]{{0,100}}):"
        rf"(?!\1@)([^{_IN_URL}]{{1,200}})@(?!sha256:)[\w\[$<{{]",
        _is_password,
    ),
    _Shape(
        "a password in a URL",
        "password=",
        rf"[?&]password=([^{_IN_URL}&?;,()]{{1,200}}+)(?<![.:])",
        _is_password,
    ),
]


def credentials(text: str) -> list[Credential]:
    """Find them in the order of the text. Placeholders, and prose about keys, pass."""
    found: list[Credential] = []
    for one in sorted(_candidates(text), key=lambda one: one.start):
        if found and one.start < found[-1].end:
            found[-1] = found[-1]._replace(end=max(one.end, found[-1].end))
        else:
            found.append(one)
    return found


def _candidates(text: str) -> Iterator[Credential]:
    for shape in _SHAPES:
        if shape.sign in text:
            for match in re.finditer(shape.pattern, text):
                group = match.re.groups
                if shape.is_real(match[group]):
                    yield Credential(shape.what, match[group], *match.span(0 if shape.goes_whole else group))


def without_secrets(text: str) -> str:
    """Put a mark in the place of each credential."""
    parts, at = [], 0
    for one in credentials(text):
        parts += [text[at : one.start], REMOVED]
        at = one.end
    return "".join([*parts, text[at:]])
