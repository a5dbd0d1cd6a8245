"""Where this machine keeps its vault, cache and service. Read on the relay's path, so it imports little."""

import json
import os

from kbvault.errors import BadRequest
from kbvault.limits import CALL_SECONDS

FORMAT_VERSION = 1
MACHINE_SETTINGS = "/etc/kbvault/settings.json"
CHANGE_SOURCES = ("auto", "events", "journal", "compare")
_TYPES = {"version": int, "vault": str, "cache": str, "socket": str, "require_mount": bool, "agent": str}


class Locations:
    def __init__(
        self,
        vault: str,
        cache: str,
        *,
        socket: str = "",
        require_mount: bool = False,
        agent: str = "",
        changes: str = "auto",
        call_seconds: float = CALL_SECONDS,
    ) -> None:
        self.vault, self.cache, self.socket = _absolute(vault), _absolute(cache), socket
        self.require_mount = require_mount
        self._agent = agent
        self.changes, self.call_seconds = changes, call_seconds

    @property
    def agent(self) -> str:
        """The service may start before a VM has its name."""
        return self._agent or os.uname().nodename.partition(".")[0]


def load_locations(vault: str | None = None, cache: str | None = None) -> Locations:
    """Find the vault, the cache and the socket.

    Arguments come first, then the environment, then the machine's settings for its own vault.
    """
    machine = _machine_settings()
    vault = vault or os.environ.get("KB_VAULT") or str(machine.get("vault", ""))
    if not vault:
        raise BadRequest("No vault given. Pass --vault DIR, or set KB_VAULT; `kb init DIR` makes one.")
    if _absolute(vault) != _absolute(str(machine.get("vault", vault))):
        machine = {}
    changes = os.environ.get("KB_CHANGES") or "auto"
    if changes not in CHANGE_SOURCES:
        raise BadRequest(f"KB_CHANGES must be one of {', '.join(CHANGE_SOURCES)}, not {changes!r}.")
    user_cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kbvault")
    return Locations(
        vault,
        cache or os.environ.get("KB_CACHE") or str(machine.get("cache") or user_cache),
        socket=os.environ.get("KB_SOCKET") or str(machine.get("socket", "")),
        require_mount=bool(machine.get("require_mount")),
        agent=str(machine.get("agent", "")),
        changes=changes,
        call_seconds=_call_seconds(),
    )


def is_probe() -> bool:
    return os.environ.get("KB_PROBE") == "1"


def _call_seconds() -> float:
    typed = os.environ.get("KB_TIMEOUT")
    if typed and not (typed.isascii() and typed.isdigit() and 0 < int(typed[:9]) <= 3600):
        raise BadRequest(f"KB_TIMEOUT must be a number of seconds from 1 to 3600, not {typed!r}.")
    return int(typed) if typed else CALL_SECONDS


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _machine_settings() -> dict[str, object]:
    path = os.environ.get("KB_SETTINGS") or MACHINE_SETTINGS
    try:
        with open(path, "rb") as file:
            settings = json.load(file)
    except (OSError, ValueError, RecursionError) as error:
        if isinstance(error, FileNotFoundError) and path == MACHINE_SETTINGS:
            return {}
        raise BadRequest(f"Cannot read the settings in {path}: {error}. Fix or delete that file.") from None
    if not isinstance(settings, dict) or settings.get("version") != FORMAT_VERSION:
        raise BadRequest(f'{path} must be a JSON object with "version": {FORMAT_VERSION}.')
    for key, kind in _TYPES.items():
        if not isinstance(settings.get(key, kind()), kind):
            raise BadRequest(f"In {path}, {key} must be {'true or false' if kind is bool else 'text'}.")
    return settings
