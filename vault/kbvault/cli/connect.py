"""The `kb connect` command."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from kbvault.api import CLIENT_NAMES
from kbvault.clients import connect
from kbvault.clients.errors import BadInput, ConnectError
from kbvault.errors import BadRequest
from kbvault.store.locations import load_locations

EXAMPLES = """\
examples:
  kb connect claude-code codex --vault ~/notes
  kb connect hermes --vault ~/notes --unattended
  kb connect codex --remove

exit status: 0 done, 1 failed, 2 bad usage or a bad file, 3 --check found something to change"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = parser.parse_intermixed_args(argv)
    if not options.clients and not options.only:
        parser.error(f"name at least one client: {', '.join(CLIENT_NAMES)}")
    if options.remove and (options.only or options.unattended):
        parser.error("--remove goes with neither --only nor --unattended")
    try:
        changes = _plan(options)
        if not options.check:
            connect.save(changes)
    except ConnectError as error:
        print(f"kb connect: {error}", file=sys.stderr)
        return error.status

    changed = any(change.documents for change in changes)
    if options.json:
        print(json.dumps({"changed": changed, "clients": [_as_json(change) for change in changes]}))
    else:
        _print_text(changes, options)
    return 3 if options.check and changed else 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kb connect",
        description="Register the vault server with agent programs. Their other settings stay as they are.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("clients", nargs="*", type=_client_name, metavar="CLIENT", help=", ".join(CLIENT_NAMES))
    add("--vault", metavar="DIR", help="the folder of notes (default: $KB_VAULT, or this machine's vault)")
    add(
        "--unattended",
        action=argparse.BooleanOptionalAction,
        help="let the agent call the vault's tools without a prompt, or take that back",
    )
    add("--remove", action="store_true", help="take the entry out of the named clients")
    add("--only", action="store_true", help="also take the entry out of every client that is not named")
    add("--check", action="store_true", help="say what would change, and write nothing")
    add("--json", action="store_true", help="print the result as JSON")
    return parser


def _client_name(word: str) -> str:
    if word.lower() in CLIENT_NAMES:
        return word.lower()
    from difflib import get_close_matches

    close = get_close_matches(word.lower(), CLIENT_NAMES, n=1)
    guess = f" (did you mean {close[0]}?)" if close else ""
    raise argparse.ArgumentTypeError(f"unknown client {word!r}{guess}; choose from {', '.join(CLIENT_NAMES)}")


def _plan(options: argparse.Namespace) -> list[connect.ClientEdit]:
    names = list(dict.fromkeys(options.clients))
    changes = []
    if options.remove:
        changes += [connect.plan_remove(name) for name in names]
    elif names:
        command, vault = _own_command(), _vault(options.vault)
        changes += [connect.plan_connect(name, command, vault, options.unattended) for name in names]
    if options.only:
        changes += [connect.plan_sweep(name) for name in CLIENT_NAMES if name not in names]
    return changes


def _own_command() -> str:
    """Links stay unresolved: they are what keeps pointing at `kb` after an upgrade."""
    for candidate in (sys.argv[0], Path(sys.executable).with_name("kb"), shutil.which("kb")):
        if candidate and Path(candidate).name == "kb" and os.access(candidate, os.X_OK):
            return os.path.abspath(candidate)
    raise ConnectError("cannot find the kb command to give to the clients. Put it on the PATH.")


def _vault(option: str | None) -> str:
    try:
        config = load_locations(option)
    except BadRequest as error:
        raise BadInput(str(error)) from None
    # An agent VM is set up before its vault is mounted, and a look at a stalled mount would hang.
    if not config.require_mount and not os.path.isdir(config.vault):
        raise BadInput(f"{config.vault}: no such folder. Check the path, or make a vault there with kb init.")
    return config.vault


def _as_json(change: connect.ClientEdit) -> dict[str, object]:
    return {
        "name": change.client,
        "connected": change.connected,
        "changed": bool(change.documents),
        "files": [str(document.path) for document in change.documents],
        "warnings": change.warnings,
    }


def _print_text(changes: Sequence[connect.ClientEdit], options: argparse.Namespace) -> None:
    for change in changes:
        for warning in change.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        files = ", ".join(str(document.path) for document in change.documents)
        if files and options.check:
            print(f"{change.client}: would change {files}")
        elif files:
            outcome = "connected" if change.connected else "removed"
            print(f"{change.client}: {outcome} ({files}); restart it if it is running")
        elif change.client in options.clients:
            print(f"{change.client}: {'already connected' if change.connected else 'not connected'}")
