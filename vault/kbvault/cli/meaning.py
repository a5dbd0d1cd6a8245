"""`kb meaning`: search by meaning on one's own computer. In a fleet, the fleet file decides."""

import argparse
import json
import os
import sys
from contextlib import closing
from dataclasses import replace

from kbvault.cli import DONE, UNHEALTHY
from kbvault.errors import Forbidden, Unavailable
from kbvault.index.indexer import ENDLESS
from kbvault.paths import layout
from kbvault.search.indexed_vault import IndexedVault
from kbvault.search.semantic.model_card import EXTRA_HINT, MULTILINGUAL_MODEL, cached_folder, is_folder_name
from kbvault.store.locations import load_locations
from kbvault.store.settings import DEFAULT_EMBEDDING_MODEL, VaultSettings
from kbvault.store.skeleton import read_settings
from kbvault.text.formatting import counted

_COMMANDS = {
    "on": ("fetch the model, turn hybrid search on, and embed the notes", f"--model {MULTILINGUAL_MODEL}"),
    "off": ("go back to keywords alone", "--vault ~/kb"),
    "status": ("say whether search by meaning works, and how much is embedded", "--vault ~/kb --json"),
}
_FLEET_HINT = "In a fleet, set `search: hybrid` in the fleet file and run `kbfleet apply`."


def main(argv: list[str]) -> int:
    options = build_parser().parse_args(argv)
    with closing(IndexedVault(load_locations(options.vault, options.cache))) as indexed_vault:
        try:
            if options.command != "status":
                _switch(indexed_vault, options)
            return _report(indexed_vault, options)
        except OSError as error:
            raise Unavailable(f"Cannot use {error.filename or 'the vault'}: {error.strerror}.") from None


def build_parser() -> argparse.ArgumentParser:
    plain = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="kb meaning",
        description=f"Search by meaning as well as by keywords.\n{_FLEET_HINT}",
        epilog="example:\n  kb meaning on --vault ~/kb",
        formatter_class=plain,
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, example) in _COMMANDS.items():
        epilog = f"example:\n  kb meaning {name} {example}"
        command = commands.add_parser(
            name, help=summary, description=f"{summary.capitalize()}.", epilog=epilog, formatter_class=plain
        )
        if name == "on":
            command.add_argument(
                "--model",
                help=f"a hub name or a folder (default: the last one, or {DEFAULT_EMBEDDING_MODEL})",
            )
        command.add_argument("--vault", metavar="DIR", help="default: $KB_VAULT, or the machine's settings")
        command.add_argument("--cache", metavar="DIR", help="default: $KB_CACHE, or ~/.cache/kbvault")
        command.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _switch(indexed_vault: IndexedVault, options: argparse.Namespace) -> None:
    if indexed_vault.config.require_mount:
        raise Forbidden(f"This vault's settings are the operator's. {_FLEET_HINT}")
    with indexed_vault.open() as vault:
        before = read_settings(vault)
        if options.command == "on":
            after = _fetch(indexed_vault, before, options.model)
        else:
            after = replace(before, search="keywords")
        if after != before:
            if vault.status(layout.PLATFORM_STATE) is None:
                vault.make_folder(layout.PLATFORM_STATE)
            vault.write(layout.SETTINGS_FILE, after.to_json().encode())


def _fetch(indexed_vault: IndexedVault, settings: VaultSettings, model: str | None) -> VaultSettings:
    name = settings.embedding_model if model is None else model.strip()
    if is_folder_name(name) or os.path.isfile(os.path.join(name, "tokenizer.json")):
        name = os.path.abspath(os.path.expanduser(name))
    try:
        from kbvault.search.semantic.prepare import prepare
    except ImportError as error:
        raise Unavailable(f"Search by meaning needs {error.name}. {EXTRA_HINT}") from None
    prepare(name, cached_folder(indexed_vault.config.cache, name))
    return replace(settings, search="hybrid", embedding_model=name)


def _report(indexed_vault: IndexedVault, options: argparse.Namespace) -> int:
    settings = indexed_vault.settings()
    facts = {
        "search": settings.search,
        "model": settings.embedding_model,
        "embedded": 0,
        "left": 0,
        "problem": "",
    }
    line = "Search is by keywords alone. `kb meaning on` adds meaning."
    if settings.search == "hybrid":
        indexed_vault.refresh(ENDLESS)
    if engine := indexed_vault.semantic():
        engine.await_model()
        progress = engine.catch_up(3, for_all=True)
        while options.command == "on" and progress.left and not progress.problem:
            if sys.stderr.isatty():
                print(f"Embedding: {progress.left:,} pieces to go. ", end="\r", file=sys.stderr, flush=True)
            progress = engine.catch_up(1, for_all=True)
        facts |= {"embedded": progress.embedded, "left": progress.left, "problem": progress.problem}
        line = (
            f"Search is hybrid, with {engine.model}: {counted(progress.embedded, 'piece')} of text embedded"
        )
        line += f", about {progress.left:,} to go." if progress.left else "."
        if progress.problem:
            remedy = "Ask the operator to run `kbfleet apply`." if indexed_vault.config.require_mount else ""
            line = f"Search by meaning is off, as {progress.problem}. {remedy or 'Run `kb meaning on`.'}"
    print(json.dumps(facts, indent=2) if options.json else line)
    return UNHEALTHY if facts["problem"] else DONE
