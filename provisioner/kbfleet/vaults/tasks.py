"""Adding to a workspace's `_workspace/task-history.md`."""

import uuid

import stamina

from kbfleet.errors import SshError
from kbfleet.vaults.keeper_client import HostOf, KeeperClient, KeeperSilent
from kbvault.api.keeper.messages import KeeperRequest, RecordTask, Reply, TaskEntry


class Tasks:
    """Calls may run at the same time, and one repeated with the same task id adds nothing."""

    def __init__(self, host_of: HostOf) -> None:
        self._host_of = host_of

    def start(
        self, workspace: str, agent: str, title: str, *, task_id: str | None = None, summary: str = ""
    ) -> TaskEntry:
        """Record the start of a task.

        With no `task_id`, one is made up: pass your own if you may have to retry.
        """
        task_id = uuid.uuid4().hex[:12] if task_id is None else task_id
        return self._call(workspace, RecordTask(task_id, "start", agent, title, summary=summary))

    def finish(
        self,
        workspace: str,
        task_id: str,
        *,
        outcome: str = "done",
        summary: str = "",
        agent: str = "",
        title: str = "",
    ) -> TaskEntry:
        """Record the end of a task.

        `agent` and `title` are needed only for a task whose start was not recorded.
        """
        return self._call(workspace, RecordTask(task_id, "finish", agent, title, outcome, summary))

    @stamina.retry(on=(KeeperSilent, SshError), attempts=3, timeout=None, wait_initial=1.0)
    def _call(self, workspace: str, request: KeeperRequest[Reply]) -> Reply:
        return KeeperClient(self._host_of(workspace), workspace).call(request)
