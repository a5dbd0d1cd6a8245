"""The `kb connect` command."""

import argparse
import json
import sys
from collections.abc import Sequence

from kbvault.clients import CLIENT_NAMES, connect
from kbvault.command import BAD_USAGE, FAILED
from kbvault.errors import BadRequest, VaultError


def run(options: argparse.Namespace) -> int:
    if not options.clients and not options.only:
        options.usage_error(f"name at least one client: {', '.join(CLIENT_NAMES)}")
    if options.remove and (options.only or options.unattended):
        options.usage_error("--remove goes with neither --only nor --unattended")
    try:
        changes = connect.plan(
            options.clients,
            options.vault,
            remove=options.remove,
            only=options.only,
            unattended=options.unattended,
        )
        if not options.check:
            connect.save(changes)
    except VaultError as error:
        print(f"kb connect: {error}", file=sys.stderr)
        return BAD_USAGE if isinstance(error, BadRequest) else FAILED

    changed = any(change.documents for change in changes)
    if options.json:
        print(json.dumps({"changed": changed, "clients": [_as_json(change) for change in changes]}))
    else:
        _print_text(changes, options)
    return 3 if options.check and changed else 0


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
