"""`kb meaning`: search by meaning on one's own computer. In a fleet, the fleet file decides."""

import argparse
import json
import sys
from contextlib import closing

from kbvault.command import DONE, UNHEALTHY
from kbvault.errors import Unavailable
from kbvault.index.indexer import ENDLESS
from kbvault.search.indexed_vault import IndexedVault
from kbvault.search.mode import set_search_mode
from kbvault.store.locations import load_locations
from kbvault.text.formatting import counted


def run(options: argparse.Namespace) -> int:
    with closing(IndexedVault(load_locations(options.vault, options.cache))) as indexed_vault:
        try:
            if options.command != "status":
                set_search_mode(
                    indexed_vault, hybrid=options.command == "on", model=vars(options).get("model")
                )
            return _report(indexed_vault, options)
        except OSError as error:
            raise Unavailable(f"Cannot use {error.filename or 'the vault'}: {error.strerror}.") from None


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
