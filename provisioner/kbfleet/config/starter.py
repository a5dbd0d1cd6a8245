"""The first fleet file, as `kbfleet init` writes it."""

import getpass
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kbfleet.config import addresses, values
from kbfleet.config.schema import DEFAULT_BUDGET, MAX_NAMESERVERS
from kbfleet.config.values import PLACEHOLDER, check_public_key, nearest_name
from kbfleet.errors import KbfleetError, UsageError
from kbfleet.resources import render
from kbvault.text.yaml.emit import inline, simple

_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")


class Answers(NamedTuple):
    """The options of `kbfleet init`."""

    name: str
    url: str | None
    nodes: list[str] | None
    fingerprint: str | None
    image_url: str | None
    checksum: str | None
    nameservers: list[str] | None
    storage: str
    # What only the node can tell:
    login: dict[str, Any] | None = None  # the settings of the first of `nodes`
    image_storage: str = ""
    subnet: str = ""
    public_key: str = ""  # the operator's, which it accepted
    token_file: str = ""

    def checked(self) -> "Answers":
        """Return the answers as the fleet file would read them. Raises UsageError, naming the option."""
        name = _read("--name", values.check_name, self.name)
        if name[0].isdigit():
            raise UsageError(
                "--name: Proxmox may refuse a pool that starts with a digit.", "Put a letter first."
            )
        nameservers = _read_all("--nameserver", addresses.check_nameserver, self.nameservers)
        if len(nameservers) > MAX_NAMESERVERS:
            raise UsageError("--nameserver: There are too many.", hint=f"Give at most {MAX_NAMESERVERS}.")
        return Answers(
            name,
            self.url and _read("--url", addresses.check_api_url, self.url),
            _read_all("--node", values.check_identifier, self.nodes),
            self.fingerprint and _read("--fingerprint", values.check_fingerprint, self.fingerprint),
            self.image_url and _read("--image-url", addresses.check_image_url, self.image_url),
            self.checksum and _read("--checksum", values.check_checksum, self.checksum),
            nameservers,
            self.storage and _read("--storage", values.check_identifier, self.storage),
            *self[8:],
        )


def refuse_existing(file: Path) -> None:
    if os.path.lexists(file):
        raise UsageError(f"{file} already exists.", hint="Edit it, or name another file with -f.")


def write_starter(file: Path, answers: Answers) -> str:
    """Write a new fleet file, and return its text. What has no answer is marked with a placeholder."""
    refuse_existing(file)
    nodes = answers.nodes or [PLACEHOLDER]
    given = answers._asdict() | {
        "nodes": {node: {} for node in nodes} | {nodes[0]: answers.login} if answers.login else nodes,
        "nameservers": answers.nameservers or [PLACEHOLDER],
        "operator": _operator(),
        "public_key": _own_public_key(answers.public_key),
    }
    written = {key: inline(simple(value or PLACEHOLDER)) for key, value in given.items()}
    text = render("fleet.yml.j2", answers=answers, budget=DEFAULT_BUDGET, **written)
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except OSError as error:
        raise KbfleetError(
            f"Cannot write {file}: {error.strerror}.", hint="Name a file in a folder that you can write to."
        ) from None
    return text


def _read(option: str, check: Callable[[str], object], value: str) -> str:
    try:
        return str(check(values.text_of(value)))
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def _read_all(option: str, check: Callable[[str], object], given: list[str] | None) -> list[str]:
    words = [word for value in given or [] for word in value.split(",")]
    return list(dict.fromkeys(_read(option, check, word) for word in words))


def _own_public_key(accepted: str) -> str:
    chosen = os.environ.get("KBFLEET_SSH_KEY")
    if accepted and not chosen:
        return accepted
    for private_key in [chosen] if chosen else [f"~/.ssh/{name}" for name in _USUAL_KEYS]:
        try:
            line = Path(os.path.expanduser(f"{private_key}.pub")).read_text("utf-8-sig", errors="replace")
            return check_public_key(line)
        except (OSError, ValueError):
            continue
    return accepted


def _operator() -> str:
    try:
        return nearest_name(getpass.getuser()) or "operator"
    except (KeyError, OSError):  # a uid with no account, as in some containers
        return "operator"
