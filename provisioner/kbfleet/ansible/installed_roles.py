"""Finds the operator's roles that are named as on Galaxy, in the paths that their Ansible searches."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from kbfleet.errors import CommandError, NotFoundError
from kbfleet.resources import ANSIBLE_LOCALE
from kbfleet.util.text import printable


def role_folder(role: Path) -> Path:
    """Return a folder as it is. A name is OWNER.ROLE, or NAMESPACE.COLLECTION.ROLE."""
    if role.is_absolute():
        return role
    if _is_in_collection(role):
        namespace, collection, name = role.name.split(".")
        paths = (*_settings()["COLLECTIONS_PATHS"], *sys.path)
        places = [Path(path.removesuffix("/ansible_collections"), "ansible_collections") for path in paths]
        inside = Path(namespace, collection, "roles", name)
        install = f"collection install {namespace}.{collection}"
    else:
        places = [Path(path) for path in _settings()["DEFAULT_ROLES_PATH"]]
        inside, install = role, f"role install {role}"
    for place in places:
        if (place / inside).is_dir():
            return place / inside
    raise NotFoundError(
        f"The role {role} is not installed, and is no folder beside the fleet file.",
        f"Check its name, or run `ansible-galaxy {install}`.",
    )


def role_references(roles: Iterable[Path]) -> list[str]:
    """Name roles for the playbook. One in a collection keeps its name, by which it finds its neighbours."""
    return [str(role if _is_in_collection(role) else role_folder(role)) for role in roles]


def _is_in_collection(role: Path) -> bool:
    return not role.is_absolute() and role.name.count(".") == 2


@functools.cache
def _settings() -> dict[str, list[str]]:
    done = subprocess.run(
        [sys.executable, "-m", "ansible", "config", "dump", "--format", "json"],
        env=os.environ | ANSIBLE_LOCALE,
        input="",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise CommandError(f"Ansible cannot read its settings: {printable(done.stderr, 400)}")
    return {entry["name"]: entry["value"] for entry in json.loads(done.stdout) if "name" in entry}
