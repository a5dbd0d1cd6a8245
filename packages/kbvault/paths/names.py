"""The rules on paths and names. Pure functions."""

import posixpath
import re
import unicodedata

from kbvault.errors import BadRequest, Forbidden
from kbvault.limits import MAX_DEPTH, MAX_NAME_BYTES, MAX_PATH_BYTES
from kbvault.paths.layout import WORKSPACE_FOLDER
from kbvault.text.normalize import name_key

INSTRUCTION_FILES = frozenset(
    {"claude.md", "claude.local.md", "agents.md", "agents.override.md", "gemini.md"}
)
_UNSAFE = re.compile(r'[\\:*?"<>|#^\[\]\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]|%%')
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)", re.IGNORECASE)
# Endings taken for a file type. Any other dot belongs to the name, as in `Release 1.2` or `example.org`.
_OTHER_FILE_TYPE = re.compile(
    r"\.(txt|markdown|mdx|json|ya?ml|toml|ini|conf|cfg|env|xml|html?|css|csv|log|sh|bash|py|js|mjs|ts|rb|php"
    r"|exe|bat|ps1|so|bin|zip|gz|tar|pdf|png|jpe?g|gif|svg|webp|avif|bmp|mp[34]|wav|ogg|webm|mov|canvas|base)$",
    re.IGNORECASE,
)


def has_note_suffix(name: str) -> bool:
    return name[-3:].lower() == ".md"


def has_other_file_type(name: str) -> bool:
    return _OTHER_FILE_TYPE.search(name) is not None


def is_visible(path: str) -> bool:
    """Check that no part of a path starts with a dot, and that it can be shown as one line of text."""
    return not path.startswith(".") and "/." not in path and not _UNPRINTABLE.search(path)


def is_note_path(path: str) -> bool:
    """Check whether a plain file at this path is read and indexed as a note."""
    return has_note_suffix(path) and is_visible(path) and path.count("/") <= MAX_DEPTH


def is_platform_path(path: str) -> bool:
    return name_key(path.partition("/")[0]).rstrip(". ") == WORKSPACE_FOLDER


def is_instruction_file(path: str) -> bool:
    """Check whether agent programs would load this file as instructions. `_workspace/agents.md` is ours."""
    return name_key(posixpath.basename(path)) in INSTRUCTION_FILES and not path.startswith(
        WORKSPACE_FOLDER + "/"
    )


def is_skill_file(path: str) -> bool:
    return name_key(path.rpartition("/")[2]) == "skill.md"


def note_name(path: str) -> str:
    """Return the name that a note goes by: its file's, or NAME for `NAME/SKILL.md`."""
    folder, _, name = path.rpartition("/")
    return folder.rpartition("/")[2] if folder and is_skill_file(path) else name[:-3]


def normalise(path: str, root: str = "") -> str:
    """Return the vault-relative form of a path as typed; "" is the top folder.

    `root` is where the vault lies.
    """
    if len(path) > 4 * MAX_PATH_BYTES:
        raise BadRequest(f"The path is too long: keep it under {MAX_PATH_BYTES} bytes.")
    if _UNPRINTABLE.search(path.strip()):
        raise Forbidden(f"{path!r} holds a control character. Use a plain name such as fixes/nfs-timeout.md.")
    clean = posixpath.normpath(path.strip().replace("\\", "/"))
    if root and (clean + "/").startswith(root.rstrip("/") + "/"):
        clean = clean[len(root.rstrip("/")) + 1 :]
    if clean.startswith(("/", "~/")) or clean.partition("/")[0] == "..":
        raise Forbidden(f"{path} is outside the vault. Give a path inside it, such as fixes/nfs-timeout.md.")
    if clean in ("", "."):
        return ""
    if not is_visible(clean):
        raise Forbidden(f"{path} is hidden: names that start with a dot are not notes. Use another path.")
    return clean


def with_note_suffix(path: str) -> str:
    return path if has_note_suffix(path) else path + ".md"


def name_problem(path: str) -> str | None:
    """Say why a new note cannot have this path, or None. Notes that already exist are read regardless."""
    if path.count("/") > MAX_DEPTH:
        return f"it is more than {MAX_DEPTH} folders deep"
    if len(path.encode(errors="replace")) > MAX_PATH_BYTES:
        return f"it is longer than {MAX_PATH_BYTES} bytes"
    for part in path.split("/"):
        if found := _UNSAFE.search(part):
            return f"{found[0]!r} in a name breaks links or cannot be stored on Windows"
        if part != part.strip() or part.endswith("."):
            return "a name cannot start with a space, or end with a space or a dot"
        if _DEVICE.match(part):
            return f"Windows reserves the name {part.partition('.')[0]}"
        if len(part.encode(errors="replace")) > MAX_NAME_BYTES:
            return f"a name is longer than {MAX_NAME_BYTES} bytes"
    if path[:-3] != path[:-3].rstrip():
        return "links cannot reach a name that ends with a space"
    return None


def suggest_name(path: str) -> str:
    """Return a path close to this one that `name_problem` accepts."""
    *folders, stem = with_note_suffix(path)[:-3].split("/")
    parts = [_clean_part(part) for part in (*folders[:MAX_DEPTH], stem)]
    while len("/".join(parts).encode()) > MAX_PATH_BYTES - 3:
        del parts[-2]
    return "/".join(parts) + ".md"


def _clean_part(part: str) -> str:
    words = _UNSAFE.sub(" ", unicodedata.normalize("NFC", part)).split()
    clean = " ".join(words).encode(errors="ignore")[:200].decode(errors="ignore").strip(". ") or "note"
    return f"note-{clean}" if _DEVICE.match(clean) else clean
