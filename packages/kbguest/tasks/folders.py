"""A task's folders on its VM: its record, and the one in which its program works."""

import re
import shutil
import subprocess
from pathlib import Path

from kbvault.store import state_files
from kbwire.programs import TASK_FOLDERS, WORK_FOLDER
from kbwire.tasks import folder_name

KEPT_TASKS = 100
_LEFT_FREE = 0.1  # of the disk
_LEAST_FREE = 16 << 20


class TaskFolders:
    def __init__(self, records: Path, task_id: str) -> None:
        self._records, self._id = records, task_id
        self._homes = Path.home().resolve() / TASK_FOLDERS
        self.record = records / folder_name(task_id)
        self.out = self.record / "KB_OUT"

    @property
    def work(self) -> Path:
        name = _workplace_of(self.record)
        return self._homes / name if name else Path.home() / WORK_FOLDER

    @property
    def base(self) -> Path:
        """Where its repository's first state is kept, if it has one."""
        return self._homes / ".bases" / (_workplace_of(self.record) or "none")

    def of(self, task_id: str) -> "TaskFolders":
        return TaskFolders(self._records, task_id)

    def make_own(self) -> None:
        readable = re.sub(r"[^\w.-]", "-", self._id)
        self._work_in(f"{readable}-{self.record.name[:6]}")
        remove(self.work, self.base)  # of a worker that was killed while it filled them
        self.work.mkdir(parents=True)

    def continue_from(self, earlier: "TaskFolders") -> None:
        self._work_in(_workplace_of(earlier.record))

    def sync(self) -> None:
        """Put a folder of its own on the disk, so that a task can go on there after a crash of the VM."""
        if _workplace_of(self.record) and self.work.exists():
            subprocess.run(["sync", "--file-system", self.work, self.record], check=False)

    def has_room(self) -> bool:
        """Check that a task could at least say why it fails."""
        if shutil.disk_usage(self._records).free < _LEAST_FREE:
            self.make_room(0, sparing="")
        return shutil.disk_usage(self._records).free >= _LEAST_FREE

    def make_room(self, needed: int, sparing: str) -> None:
        """Delete the oldest tasks' folders, down to a number and until the disk has room."""
        spared = {self.record, self.of(sparing).record}
        records = sorted(self._records.glob("?" * 32), key=lambda record: record.stat().st_mtime)
        for oldest in [record for record in records if record not in spared]:
            disk = shutil.disk_usage(self._records)
            if len(records) <= KEPT_TASKS and disk.free - needed > _LEFT_FREE * disk.total:
                return
            records.remove(oldest)
            if (name := _workplace_of(oldest)) and name not in map(_workplace_of, records):
                remove(self._homes / name, self._homes / ".bases" / name)
            remove(oldest)

    def _work_in(self, name: str) -> None:
        state_files.replace(self.record / "workplace", name.encode(), durable=True)


def remove(*paths: Path) -> None:
    """Build tools leave folders that their owner cannot write to."""
    if present := [path for path in paths if path.exists()]:
        subprocess.run(["chmod", "-R", "u+rwX", "--", *present], capture_output=True, check=False)
        subprocess.run(["rm", "-rf", "--one-file-system", "--", *present], capture_output=True, check=False)


def _workplace_of(record: Path) -> str:
    file = record / "workplace"
    return Path(file.read_text()).name if file.exists() else ""
