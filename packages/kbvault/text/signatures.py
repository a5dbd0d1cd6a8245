"""An error line, reduced to what stays the same each time that the error is met."""

import re
from enum import IntEnum
from typing import NamedTuple

from kbvault.text import error_words as vocabulary
from kbvault.text import normalize

MAX_LINE_CHARACTERS = 300
_MAX_WORDS = 60

_EXTENSIONS = (
    "c|cc|cpp|cxx|h|hpp|o|a|py|pyi|js|mjs|cjs|jsx|ts|tsx|vue|go|rs|java|kt|scala|class|jar|rb|php|pl|pm|"
    "lua|cs|swift|ex|exs|hs|ml|r|sh|sql|tf|json|ya?ml|toml|xml|ini|cfg|conf|txt|csv|md|html|css|log|lock|db|"
    "sqlite3?|pem|crt|tar|gz|tgz|zip|whl|exe|out|tmp"
)
_PLACE = re.compile(  # a file and a line in it, as compilers, shells and interpreters write them
    r"""(?<![^\s(\[])(?:[^\s:()\[\]'"]*[./][A-Za-z][\w+-]*|<\w+>|[A-Z]\w*file)
        (?::\d+(?::\d+)?(?::in\ [`'][^']*')?|\(\d+(?:,\d+)*\)|:\[\d+,\d+\])(?=[:)\]\s,]|\.?$):?
    |^\S+:\ (?:-c:\ )?(?:(?:line|ligne)\ )?\d{1,3}:(?=\ )|^\S+:\ (?:line|ligne)\ \d+:|\S*\(\.\w+\+0x\w+\):
    |\b(?:(?:at|on|in|near)\ )?(?:line|ligne|column|col|char|position|offset|pid|row|byte)[ :=]+\d\w*
    |\b(?!code|status|errno)[a-z]+=\d+\b|\[[^\[\]]*\](?=\ Error\ \d)|\bat\ (?=\S+\ line\ \d)
    |(?:\bin\ )?\b[Tt]hread\ ["'][^"']*["']""",
    re.VERBOSE,
)
_ADVICE = re.compile(
    r"(?:[.,;?!] +\(?| \(| -+ )(?:(?:did|do|are|have) you|you (?:can|may|might|should)|please|perhaps|maybe"
    r"|consider|(?:try|see|use(?! of)|run|check(?! fail)) |make sure|for more|is the|hint:).*",
    re.IGNORECASE,
)
_FIELD = re.compile(r"""\b(?:msg|message|error|err|reason|stderr)"?(?:=|(?<="): ?)"((?:[^"\\]|\\.)+)\"""")
_QUOTED = re.compile(r"""(?<![\w'"`])(?:[`']([^`']*)[`']|"([^"]*)"|[‘“«]([^’”»]*)[’”»])(?!\w)""")
_TOKEN = re.compile(
    r"""[a-z][a-z+]{1,9}://[^\s'"`<>),]+|(?:[a-z]:\\|[~.]{0,2}/|[@\\])?\w(?:[\w./\\+^-]|'(?=t\b))*
    |(?<=[\s(]['"`‘])[^\w\s'"`]{1,3}(?=['"`])""",
    re.VERBOSE,
)
_FILE = re.compile(rf"(?:[a-z]:\\|[~.]{{0,2}}/|\w+://).*|.+\.(?:{_EXTENSIONS})")
_ABSENT = re.compile(
    r"no such|not found|not exist|n't exist|missing|denied|introuvable|aucun fichier|no rule"
    r"|(?:not|n't|unable to|failed to) (?:find|open|locate|resolve|load|stat|import)\b"
)
_RANDOM = re.compile(r"(?=[a-f-]*\d)[0-9a-f-]{7,}|tmp\w{6,}")
_SERIAL = re.compile(r"(?=.{4})(?>(?:[-_.]v?\d[\da-f]*)+)$")
_BEFORE_CODE = frozenset(
    {"error", "errno", "code", "status", "sqlstate", "signal", "http", "erreur", "err", "version"}
)
_HTTP_STATUS = re.compile(r"4[0-2]\d|431|451|50\d|30[1278]")
_UNITS = frozenset({"ms", "s", "seconds", "bytes", "kb", "mb", "rows", "items", "files", "of"})
_PORT = re.compile(r"(?:port[ =]|', |(?<=[\w\]])(?<![\s:t\[]\d\d):)([0-9]{2,5})\b")  # and not a time
_FIRST_RANDOM_PORT = 32768
_COMMON_NAME = re.compile(r"(?:index|main|mod|__init__)\.\w+")  # only its folder tells which file it is
CODE = re.compile(r"\b(?:[A-Z]{1,5}-?\d{3,5}|E(?!RROR|XCEPT|XIT)[A-Z]{4,14}|ERR_[A-Z_]+|[A-Z]+_ERROR)\b")
CLASS = re.compile(r"\b[A-Z]\w*(?:Error|Exception|Warning|Fault|Violation|Denied|NotFound|Timeout|Exist)\b")
_SPEAKER = re.compile(
    r"[\W_]*?(?:\[([^\[\]]{1,60})\]:?|([^\s:'\"`‘’”»]+):|(?:[a-z]+ )?(?:error|ERR!|ERROR|FATAL)) +"
)
_PACKAGE = re.compile(r"\b(?:[a-z_]\w*(?:\.|::)){1,10}(?=[A-Z]\w*(?:Error|Exception)\b|[A-Z]\w*: )")
_DETAIL = re.compile(r"\w.*?(?:fail\w*|not|n't|unable|problem|error)\b.*?(?:: | \()(.+)")
_COULD_NOT = re.compile(r"\b(?:could|can|did|was|were) not\b")
_BLANK = vocabulary.SUMMARY | vocabulary.GRAMMAR | vocabulary.FAILURE | {"not", "no", "errno"}
_NOT_THERE = re.compile(r"not (?:be )?found|no such|^no \w+ found")
_EXIT_STATUS = re.compile(r"\d\d?|12[6-8]|255")


class Tells(IntEnum):
    """How much a line tells of an error."""

    NOTHING = 0  # `make: *** [all] Error 1`
    OUTCOME = 1  # `failed to push some refs`: what did not work, which many causes share
    CAUSE = 2


class Signature(NamedTuple):
    words: tuple[str, ...]  # its message, codes and names, in order
    names: tuple[str, ...]  # those of the words that are quoted, or name a missing file
    line: str  # as it was printed
    tells: Tells

    @property
    def message(self) -> str:
        return " ".join(word for word in self.words if word not in self.names)

    @property
    def key(self) -> str:
        return " ".join(self.words)


def signature_of(line: str) -> Signature:
    """Reduce one line of plain text: places, numbers, advice and the program's own name go."""
    line = line.replace("\0", " ")
    text = ": ".join(_FIELD.findall(line)).replace('\\"', '"') or line
    text = _PACKAGE.sub("", _PLACE.sub(" ", _ADVICE.sub("", text))).strip()
    text = _without_speakers(text)
    words, subject = _words(text)
    quoted = {word for found in _QUOTED.finditer(text) for word in _words(f" {found[0]}")[0]}
    names = tuple(dict.fromkeys(word for word in words if word in quoted or word == subject))
    shown = " ".join(line.split())
    if len(shown) > MAX_LINE_CHARACTERS:
        shown = f"{shown[: MAX_LINE_CHARACTERS // 2 - 1]}…{shown[-MAX_LINE_CHARACTERS // 2 :]}"
    return Signature(tuple(words), names, shown, _tells(text, words, names))


def own_words(words: tuple[str, ...] | list[str]) -> list[str]:
    """List the words that are not those of any error."""
    return [word for word in words if word not in vocabulary.COMMON]


def _without_speakers(text: str) -> str:
    """Drop each leading `program:` or `[logger]`, unless the error is about it, as in `jq: not found`."""
    for _ in range(6):
        found = _SPEAKER.match(text)
        if not found:
            break
        name, rest = found[1] or found[2] or "", text[found.end() :]
        if CODE.search(name) or CLASS.search(name) or (found[1] and _is_about_trouble(name)):
            break
        is_label = not name or normalize.plain(name) in vocabulary.FILLER
        has_subject = _SPEAKER.match(rest) or _QUOTED.match(rest)
        if not is_label and len(own_words(_words(rest)[0])) < (1 if has_subject else 2):
            break
        if not is_label and not has_subject and "." in name and _ABSENT.search(rest.lower()[:20]):
            break
        if not name and rest[:1].isdigit():
            break  # `ERROR 1045` is a code
        text = rest
    return text


def _is_about_trouble(label: str) -> bool:
    words = label.lower().split()
    return "errno" in words or not vocabulary.REASON.isdisjoint(words)


def _words(text: str) -> tuple[list[str], str]:
    """Return the words of a text, and the file that it misses. Other files differ between projects."""
    folded = normalize.plain(text)
    tokens = [token.rstrip(".-/") or token for token in _TOKEN.findall(folded)]
    codes = {code.lower() for code in CODE.findall(text)}
    missing = _missing_file(folded, tokens)
    ports = _PORT.findall(folded) if "refused" in folded else []
    words, subject = [], ""
    for number, token in enumerate(tokens):
        if token in vocabulary.FILLER:
            continue
        if token.isalpha() or token in codes:
            words.append(token)
        elif token.endswith(("\\r", "^m")):  # a carriage return is the trouble, whatever name it ends
            words.append("\\r")
        elif number == missing:
            subject = _name_of(token)
            if token == f"./{subject}" and "denied" in folded:  # whichever script it is, it may not be run
                subject = "./*" + "".join(subject.rpartition(".")[1:]) * ("." in subject)
            words.append(subject)
        elif _FILE.fullmatch(token):
            continue
        elif token[0].isdigit():
            before, after = tokens[number - 1] if number else "", "".join(tokens[number + 1 : number + 2])
            is_status = _HTTP_STATUS.fullmatch(token) and after not in _UNITS and before != "port"
            is_code = before in _BEFORE_CODE and token.isalnum() and len(token) <= 10
            if is_status or is_code or (token in ports and int(token) < _FIRST_RANDOM_PORT):
                words.append(token)
        elif not _RANDOM.fullmatch(token):
            words.append(token if ".so" in token else _SERIAL.sub("", token))
    if len(words) > _MAX_WORDS:
        del words[_MAX_WORDS // 2 : -_MAX_WORDS // 2]
    return list(filter(None, words)), subject


def _name_of(path: str) -> str:
    """The end of a path that says which file is meant: `zlib.h`, `openssl/config.h`, `dist/index.js`."""
    parts = re.split(r"[/\\]", path)
    is_include = path.endswith((".h", ".hpp")) and path[0].isalnum()
    return "/".join(parts[-2:]) if is_include or _COMMON_NAME.fullmatch(parts[-1]) else parts[-1]


def _missing_file(folded: str, tokens: list[str]) -> int | None:
    """Find the file that is said to be absent: the first token after that is said, or the last before."""
    absent = _ABSENT.search(folded)
    if not absent:
        return None
    at = len(_TOKEN.findall(folded[: absent.start()]))
    is_place = {number + 1 for number, token in enumerate(tokens) if token in ("in", "from", "at", "by")}
    order = (number for number in (*range(at, len(tokens)), *reversed(range(at))) if number not in is_place)
    return next((number for number in order if _FILE.fullmatch(tokens[number])), None)


def _tells(text: str, words: list[str], names: tuple[str, ...]) -> Tells:
    said = _COULD_NOT.sub("cannot", " ".join(word for word in words if word not in names))
    if _NOT_THERE.search(said):
        return Tells.CAUSE
    plain_words, lower = said.split(), text.lower()
    left = [word for word in plain_words if word not in _BLANK and not _EXIT_STATUS.fullmatch(word)]
    if len(words) == 1 and words[0] in vocabulary.VAGUE_EXCEPTIONS:
        return Tells.NOTHING
    if not left:
        return Tells.CAUSE if names and not said else Tells.NOTHING
    if text.endswith("...") or all(word in vocabulary.ERRNO_NAMES or word[0] == "1" for word in left):
        return Tells.OUTCOME  # a line that is cut short, `code ENOENT`, `exit status 137`
    if not vocabulary.REASON.isdisjoint(plain_words) or not vocabulary.LOOKUP.isdisjoint(plain_words):
        return Tells.CAUSE
    if CODE.search(text) or any(word[0].isdigit() for word in left if len(word) > 2):
        return Tells.CAUSE
    if CLASS.search(text) and "exit" not in plain_words:
        return Tells.CAUSE
    is_vague = not vocabulary.FAILURE.isdisjoint(re.findall("[a-z']+", f"{said} {lower}")) or "exit" in said
    if not is_vague:
        return Tells.OUTCOME if len(left) == 1 < len(plain_words) else Tells.CAUSE
    detail = _DETAIL.match(lower)
    return Tells.CAUSE if detail and not set(left).isdisjoint(_words(detail[1])[0]) else Tells.OUTCOME
