"""The keeper's small periodic jobs. `daemon.py` gives each the parts that it uses, and says how often."""

import os
import time
from contextlib import suppress
from pathlib import Path

from kbnode.keeper.sandbox.guard.quarantine import Quarantine
from kbnode.keeper.sandbox.guard.watcher import Watcher
from kbnode.keeper.sandbox.publish import pages
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.keeper.sandbox.publish.task_runs import TaskRuns
from kbnode.keeper.sandbox.publish.tasks import TaskLog
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.workspace import Workspace
from kbvault.paths import layout
from kbvault.store.files import VaultDir


def publish_workspace(workspace: Workspace, publisher: Publisher, tasks: TaskLog) -> None:
    """Publish the settings, the workspace's page and its tasks, in case a full vault was in the way."""
    publisher.publish(layout.SETTINGS_FILE, workspace.settings.to_json())
    publisher.publish(f"{layout.WORKSPACE_FOLDER}/workspace.md", pages.workspace_page(workspace))
    tasks.publish()


def publish_presence(
    workspace: Workspace, publisher: Publisher, usage: UsageLog, watcher: Watcher, tasks: TaskRuns
) -> None:
    if watcher.spool_changed.is_set() or watcher.blind or usage.has_files_to_remove:
        usage.collect()
    sessions = usage.active().values()
    page = pages.agents_page(workspace, sessions, usage.last_seen, tasks.current(), _conditions())
    publisher.publish(f"{layout.WORKSPACE_FOLDER}/agents.md", page)


def _conditions() -> dict[str, str]:
    """Read which agents are building, stopped or quarantined. The provisioner puts a file there for each."""
    found = {}
    for file in Path(os.environ.get("KB_KEEPER_CONDITIONS", "/conditions")).glob("*"):
        with suppress(FileNotFoundError):
            found[file.name] = file.read_text(encoding="utf-8")
    return found


def empty_old_trash(vault: VaultDir, quarantine: Quarantine, kept_seconds: float) -> None:
    expired = time.time() - kept_seconds
    for path, status in vault.entries(layout.TRASH_FOLDER):
        # The time in a name is a guest's word; the change time is the node's.
        if status.st_ctime < expired:
            quarantine.discard(path, status)
