"""The real runner of tasks as a local process, with a real keeper to report to."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from kbwire.keeper.messages import GiveTask, ListTasks
from kbwire.task_reports import task_key
from tests.support.keeper import ask, wait_until


class LocalAgent:
    """The keeper must know this user as the agent `alpha`."""

    def __init__(self, folder, site, settings, **environment):
        self.home, self.tasks = folder / "home", folder / "tasks"
        self.home.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "KB_VAULT": str(site.root),
            "KB_PROGRAM": str(folder / "program.json"),
            **environment,
        }
        self.declare(settings)

    def kb(self, *arguments):
        return subprocess.Popen([Path(sys.executable).with_name("kb"), *arguments], env=self.environment)

    @contextmanager
    def service(self):
        """The resident service, which a hook needs. A busy machine must not make the hook give up."""
        with tempfile.TemporaryDirectory() as short_path:
            self.environment |= {"KB_SOCKET": f"{short_path}/kb.sock", "KB_REMINDER_MS": "9000"}
            with self.kb("service") as process:
                try:
                    wait_until(lambda: os.path.exists(self.environment["KB_SOCKET"]), 60)
                    assert self.kb("probe").wait() == 0
                    yield process
                finally:
                    process.kill()

    def declare(self, settings):
        Path(self.environment["KB_PROGRAM"]).write_text(settings.to_json())

    def folder(self, task_id):
        return self.tasks / task_key(task_id)

    def start(self, task_id, prompt, timeout=600, resume=""):
        ask(GiveTask(task_id, "alpha", prompt.splitlines()[0], timeout, ""))
        self.folder(task_id).mkdir(parents=True, exist_ok=True)
        task = {"id": task_id, "prompt": prompt, "timeout": timeout, "resume": resume}
        (self.folder(task_id) / "task.json").write_text(json.dumps(task))
        return self.kb("program", "task", self.folder(task_id))

    def run(self, task_id, *arguments, **options):
        assert self.start(task_id, *arguments, **options).wait() == 0
        print((self.folder(task_id) / "log").read_text()[-6000:])
        return ended(task_id)


def own_user_as_alpha():
    return [{"name": "alpha", "uid": os.geteuid()}, {"name": "beta", "uid": 61002}]


def ended(task_id):
    return wait_until(lambda: next((task for task in ask(ListTasks(task_id)) if task.ended), None))
