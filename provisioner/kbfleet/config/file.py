"""The fleet file on disk: decoded however it was saved, and written back the same way."""

import codecs
import contextlib
import os
import stat
from collections import Counter
from pathlib import Path

from kbfleet.config.encoding import BOM, LINE_END, encoding_of, plain_text
from kbfleet.config.problems import FileProblem, report
from kbfleet.errors import FleetFileError
from kbvault.store.atomic import replacing

MAX_BYTES = 2 * 1024**2


def read_fleet_text(path: Path) -> str:
    """Read the file's text, with LF line endings and no byte-order mark."""
    saved, _ = _read(path)
    return plain_text(saved)


def check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise FleetFileError(
            f"{path} is over the limit of {MAX_BYTES // 1024**2} MiB for a fleet file.",
            hint="Check that -f names the right file, and move long `vars` into your roles.",
        )


def write_fleet_text(path: Path, text: str) -> None:
    """Replace the file in one step. Its mode, owner, encoding and line endings stay, as does a link to it."""
    target = Path(os.path.realpath(path))
    saved, encoding = _read(path) if os.path.exists(target) else ("", "utf-8")
    mark = BOM if saved.startswith(BOM) else ""
    content = (mark + _with_endings_of(saved.lstrip(BOM), plain_text(text))).encode(encoding)
    check_size(len(content), path)
    try:
        _replace(target, content)
    except OSError as error:
        raise FleetFileError(
            f"Cannot write {path}: {error.strerror}.", hint="Check its folder's rights and free space."
        ) from None


def _read(path: Path) -> tuple[str, str]:
    """The text as it was saved, and its encoding."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise FleetFileError(
            f"There is no fleet file at {path}.", hint="Write one with `kbfleet init`, or name yours with -f."
        ) from None
    except OSError as error:
        raise FleetFileError(
            f"Cannot read {path}: {error.strerror}.", hint="Name a readable fleet file with -f."
        ) from None
    check_size(len(content), path)
    encoding = encoding_of(content)
    try:
        return content.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = plain_text(content[: error.start].decode(encoding)).count("\n") + 1
        message = f"This is not {codecs.lookup(encoding).name.upper()} text. Save the file as UTF-8."
        raise report(path, [FileProblem(line, message)]) from None


def _with_endings_of(saved: str, text: str) -> str:
    """Lines that were there keep their ending; new ones get the commonest."""
    endings = LINE_END.findall(saved)
    usual = Counter(endings).most_common(1)[0][0] if endings else "\n"
    former: dict[str, list[str]] = {}
    for line, ending in reversed(list(zip(LINE_END.split(saved), endings, strict=False))):
        former.setdefault(line, []).append(ending)
    *lines, last = text.split("\n")
    return "".join(line + (former.get(line) or [usual]).pop() for line in lines) + last


def _replace(target: Path, content: bytes) -> None:
    if not target.exists():
        target.touch()  # so that the umask decides the mode
    status = target.stat()
    with replacing(target, content, mode=0o600) as descriptor:
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(PermissionError):
                os.fchown(descriptor, owner, group)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
