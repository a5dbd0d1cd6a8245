"""The log and the whole answer of a task of release 0.1.0, which kept them on the task's VM."""

from kbfleet.machines.mcp import as_agent
from kbfleet.machines.ssh import Shell
from kbwire.programs import TASKS_FOLDER
from kbwire.tasks import folder_name

_MOST_BYTES = 3_500_000  # more than it kept


def read_from_vm(shell: Shell, task_id: str, name: str) -> bytes | None:
    file = f"{TASKS_FOLDER}/{folder_name(task_id)}/{name}"
    done = shell.run(as_agent("head", f"--bytes={_MOST_BYTES}", file), check=False)
    return None if done.status else done.stdout
