"""The first fleet file, as `kbfleet init` writes it."""

import getpass
import os
from collections.abc import Mapping
from pathlib import Path

from kbfleet.config.emit import inline, simple
from kbfleet.config.values import PLACEHOLDER, check_public_key, nearest_name
from kbfleet.resources import render

_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")


def starter_text(answers: Mapping[str, object]) -> str:
    """What has no answer is marked, and loading the file names each such line."""
    values = {**answers, "operator": _operator(), "public_key": _own_public_key()}
    spelt = {key: inline(simple(value or PLACEHOLDER)) for key, value in values.items()}
    return render("fleet.yml.j2", **spelt)


def _own_public_key() -> str | None:
    chosen = os.environ.get("KBFLEET_SSH_KEY")
    for private_key in [chosen] if chosen else [f"~/.ssh/{name}" for name in _USUAL_KEYS]:
        try:
            line = Path(os.path.expanduser(f"{private_key}.pub")).read_text("utf-8-sig", errors="replace")
            return check_public_key(line)
        except (OSError, ValueError):
            continue
    return None


def _operator() -> str:
    try:
        return nearest_name(getpass.getuser()) or "operator"
    except (KeyError, OSError):  # a uid with no account, as in some containers
        return "operator"
