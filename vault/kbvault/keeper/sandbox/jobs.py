"""The keeper's periodic work. To add some, add a line to JOBS."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from kbvault.keeper.sandbox.publish import pages
from kbvault.keeper.sandbox.publish.status import write_status
from kbvault.paths import layout

if TYPE_CHECKING:
    from kbvault.keeper.sandbox.service import Keeper


class Job(NamedTuple):
    """Runs in a thread of its own: at the start, then `every` seconds after each run.

    An exception shows in the status, and the job runs again in its turn.
    """

    name: str
    every: float
    run: Callable[["Keeper"], None]


def publish_workspace(keeper: "Keeper") -> None:
    """Nothing to do, unless a full vault got in the way last time."""
    keeper.publisher.publish(layout.SETTINGS_FILE, keeper.workspace.settings.to_json())
    keeper.publisher.publish(
        f"{layout.WORKSPACE_FOLDER}/workspace.md", pages.workspace_page(keeper.workspace)
    )
    keeper.tasks.publish()


def publish_presence(keeper: "Keeper") -> None:
    if keeper.watcher.spool_changed.is_set() or keeper.watcher.blind:
        keeper.usage.collect()
    page = pages.agents_page(keeper.workspace, keeper.usage.active().values(), keeper.usage.last_seen)
    keeper.publisher.publish(f"{layout.WORKSPACE_FOLDER}/agents.md", page)


def tidy_up(keeper: "Keeper") -> None:
    keeper.usage.collect()
    expired = time.time() - keeper.timings.trash
    for path, status in keeper.vault.entries(layout.TRASH_FOLDER):
        # The time in a name is a guest's word; the change time is the host's.
        if status.st_ctime < expired:
            keeper.quarantine.discard(path, status)
    if keeper.recorder.full:
        keeper.recorder.keep_under_cap(even_if_unchanged=True)
        keeper.pending.want_sweep()
    with keeper.guard.lock:
        keeper.tracked.save()


def keep_memory(keeper: "Keeper") -> None:
    keeper.memory.turn()


JOBS = (
    Job("workspace", 30, publish_workspace),
    Job("presence", 1, publish_presence),
    Job("memory", 1, keep_memory),
    Job("tidy", 3600, tidy_up),
    Job("status", 5, write_status),
)
