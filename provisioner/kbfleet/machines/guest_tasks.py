"""A task's unit and folder on its VM."""

from kbfleet.domain.paths import AGENT_USER
from kbfleet.machines.mcp import as_agent
from kbfleet.machines.scripts import script
from kbfleet.machines.ssh import Shell
from kbwire.programs import SETTINGS_PATH, TASKS_FOLDER, TaskOrder
from kbwire.task_reports import task_key

_CHUNK_BYTES = 3_500_000  # more than the runner keeps of an output


class TaskUnit:
    def __init__(self, shell: Shell, task_id: str) -> None:
        self._shell, self._id, self._key = shell, task_id, task_key(task_id)
        self._folder = f"{TASKS_FOLDER}/{self._key}"

    def has_program(self) -> bool:
        return self._shell.run(["test", "-e", SETTINGS_PATH], check=False).status == 0

    def start(self, prompt: str, timeout: int, resume: str) -> None:
        command = script("task_start", TASKS_FOLDER, self._key, AGENT_USER)
        self._shell.run(command, input=TaskOrder(self._id, prompt, timeout, resume).to_json().encode())

    def cancel(self) -> None:
        self._shell.run(as_agent("install", "-D", "/dev/null", f"{self._folder}/cancelled"))
        self._shell.run(["systemctl", "stop", f"kb-task-{self._key}"], check=False)  # it may have ended

    def read(self, name: str, offset: int = 0) -> bytes | None:
        """Read its `log` or its `answer`. None if there is no such file."""
        options = ("iflag=skip_bytes,count_bytes", f"skip={offset}", f"count={_CHUNK_BYTES}", "bs=64K")
        done = self._shell.run(as_agent("dd", f"if={self._folder}/{name}", *options), check=False)
        return None if done.status else done.stdout
