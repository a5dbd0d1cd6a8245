"""A keeper and its caller must be of one release. Each says its own, and either may refuse the other."""

import re

import kbwire
from kbwire.errors import OtherRelease

UNSAID = "0.1.0"  # the one release that does not say which it is
_NUMBER = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9}){1,3}[\w.+-]{0,40}", re.ASCII)
_OPENING = "kbfleet "


def greeting() -> bytes:
    """Return the line that opens a request.

    It is not JSON, so that a keeper which expects none refuses the request, where it would ignore a key.
    """
    return f"{_OPENING}{kbwire.__version__}\n".encode()


def check_caller(line: bytes) -> None:
    """Raise `OtherRelease` unless this is the greeting of our own release."""
    text = line.decode(errors="replace").strip()
    said = text.removeprefix(_OPENING) if text.startswith(_OPENING) else None
    _require_same(keeper=kbwire.__version__, caller=_release(said))


def check_keeper(said: object) -> None:
    """Raise `OtherRelease` unless a reply names our own release."""
    _require_same(keeper=_release(said), caller=kbwire.__version__)


def _release(said: object) -> str:
    return said if isinstance(said, str) and _NUMBER.fullmatch(said) else UNSAID


def _require_same(*, keeper: str, caller: str) -> None:
    if keeper == caller:
        return
    both = f"The vault's keeper is of release {keeper}, and this kbfleet of release {caller}"
    if is_later(keeper, caller):
        raise OtherRelease(
            f"{both}: upgrade kbfleet on this computer.", f"Install kbfleet {keeper}, then try again."
        )
    raise OtherRelease(
        f"{both}: upgrade the keeper.",
        f"The fleet's operator does that by running `kbfleet apply` with release {caller}.",
    )


def is_later(release: str, other: str) -> bool:
    return _order(release) > _order(other)


def _order(release: str) -> list[tuple[int, int]]:
    """Give a key by which 0.9.0 comes before 0.10.0rc1, and that before 0.10.0."""
    parts = re.findall("[0-9]+|[a-z]+", release)
    return [*((1, int(part)) if part.isdigit() else (-1, 0) for part in parts), (0, 0)]
