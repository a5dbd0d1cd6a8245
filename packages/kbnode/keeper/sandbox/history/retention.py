"""Rewriting the history: to forget its oldest versions, or to purge something from all of them."""

import time
from collections.abc import Callable, Mapping

from kbnode.keeper.sandbox.history.commits import MAIN, PLATFORM, Commit, History, differences, keeper_author
from kbvault.store.git import blob_id
from kbwire.keeper.messages import BlobChange

# The last week is never dropped: otherwise a guest could push the good versions out with a flood.
KEPT_DAYS = (365, 90, 30, 7)
REDACTED = b"[purged]"


def shrink(history: History, target: int) -> None:
    """Get under `target` bytes if possible, giving up as little of the past as will do."""
    history.git.run("update-ref", "-d", PLATFORM)
    history.compact()
    for days in KEPT_DAYS:
        if history.git.size() <= target:
            return
        forget_before(history, int(time.time()) - days * 86400)


def forget_before(history: History, point: int) -> int:
    """Fold all commits up to a time into one. Returns how many were folded."""
    with history.lock:
        commits = history.log()[::-1]
        old = [commit for commit in commits if commit.time <= point]
        if len(old) < 2:
            return 0
        notes = differences({}, history.git.tree(old[-1].id))
        baseline = Commit(old[-1].time, keeper_author("Oldest state kept"), notes)
        _replace(history, [baseline, *commits[len(old) :]], {})
        return len(old)


def purge_path(history: History, is_purged: Callable[[str], bool]) -> int:
    """Remove every version of some notes. Returns how many there were."""
    with history.lock:
        commits = history.log()[::-1]
        purged = sum(is_purged(c.path) and c.new is not None for commit in commits for c in commit.changes)
        if purged:
            kept = [
                Commit(commit.time, commit.author, [c for c in commit.changes if not is_purged(c.path)])
                for commit in commits
            ]
            _replace(history, kept, {})
        return purged


def purge_text(history: History, secret: bytes) -> int:
    """Replace a text in every version of every note. Returns how many versions held it."""
    with history.lock:
        commits = history.log()[::-1]
        blobs = list({change.new for commit in commits for change in commit.changes if change.new})
        swaps: dict[str | None, str] = {}
        contents = {}
        for blob, content in zip(blobs, history.git.blobs(blobs), strict=True):
            if content and secret in content:
                clean = content.replace(secret, REDACTED)
                swaps[blob] = blob_id(clean)
                contents[swaps[blob]] = clean

        def swapped(change: BlobChange) -> BlobChange:
            return BlobChange(
                change.path, swaps.get(change.old, change.old), swaps.get(change.new, change.new)
            )

        rewritten = [
            Commit(commit.time, commit.author, [c for c in map(swapped, commit.changes) if c.old != c.new])
            for commit in commits
        ]
        _replace(history, rewritten, contents)
        return len(swaps)


def _replace(history: History, commits: list[Commit], contents: Mapping[str, bytes]) -> None:
    if kept := [commit for commit in commits if commit.changes]:
        history.write(kept, contents, parent=None)
    else:
        history.git.run("update-ref", "-d", MAIN)
    history.git.run("update-ref", "-d", PLATFORM)
    history.compact()
