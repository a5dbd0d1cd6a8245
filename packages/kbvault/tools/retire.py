"""Ratings belong to a note, and not to its name: the next note of that name starts with none."""

from contextlib import suppress

from kbvault.errors import VaultError
from kbvault.markdown import ratings
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.resolve import Resolver, link_key
from kbvault.store.files import VaultDir
from kbvault.store.note import load
from kbvault.tools import locate
from kbvault.tools.call import Call


def retire_ratings(call: Call, vault: VaultDir, path: str) -> None:
    """Strike out the ratings that a note no longer at this path has left.

    Call it under the vault's lock, once a note is deleted or before another takes its place.
    """
    catalog = call.indexed_vault.catalog
    with call.optional_index(), suppress(VaultError):
        locate.index_is_current(call)
        without = Resolver(lambda key: set(catalog.files_named(key)) - {path})
        with_it = Resolver(lambda key: {*catalog.files_named(key), *[path] * (key == link_key(path))})
        for source, targets in catalog.rating_links(path).items():
            dead = {
                target
                for target in targets
                if with_it.resolve(target, source) == path and without.resolve(target, source) is None
            }
            stored = load(vault, source) if dead else None
            if stored and (splices := ratings.struck_out(stored.decoded.text, dead)):
                data = stored.decoded.spliced(splices)
                vault.write(source, data, seen=stored.status)
                call.session.record("write", path=source, note_version=content_hash(data))
                call.indexed_vault.indexer().update([source])


def retire_after_deletion(call: Call, vault: VaultDir, path: str) -> None:
    """A keeper knows which note each rating is of, and a note that it restores gets its ratings back."""
    if call.indexed_vault.raters.voices() is None:
        retire_ratings(call, vault, path)
