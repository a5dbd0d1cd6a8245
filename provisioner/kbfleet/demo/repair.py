"""A repository with a failing test goes to an agent, and a patch comes back."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kbfleet.fleet import Fleet

REQUEST = "Make the failing test pass"
_FILES = {
    "price.py": "def with_tax(cents):\n    return cents * 20 // 100\n",
    "test_price.py": "from price import with_tax\n\nassert with_tax(1000) == 1200\n",
}
_CURE = "sed -i 's/cents \\* 20/cents * 120/' price.py && python3 -B test_price.py && echo It passes."


@dataclass(frozen=True)
class Repair:
    outcome: str
    patch: str
    passed_before: bool
    passes: bool


def have_it_repaired(fleet: Fleet, workspace: str, task_id: str, *, by_model: bool) -> Repair:
    """The prompt spells the cure out, for a shell or for the lab's scripted model."""
    prompt = f"{REQUEST}\n>> shell {json.dumps({'command': _CURE})}" if by_model else f"# {REQUEST}\n{_CURE}"
    with tempfile.TemporaryDirectory() as folder:

        def git(*arguments: str, given: bytes = b"") -> None:
            author = (
                "-c",
                "user.name=Demo",
                "-c",
                "user.email=demo@example.org",
                "-c",
                "commit.gpgSign=false",
            )
            subprocess.run(["git", *author, *arguments], cwd=folder, input=given, check=True)

        def passes() -> bool:
            test = [sys.executable, "-B", "test_price.py"]
            return not subprocess.run(test, cwd=folder, capture_output=True, check=False).returncode

        for name, text in _FILES.items():
            Path(folder, name).write_text(text)
        git("init", "--quiet")
        git("add", "--all")
        git("commit", "--quiet", "--message=Add the tax")
        before = passes()
        task = fleet.tasks.run(workspace, prompt, repo=folder, task_id=task_id)
        if patch := fleet.tasks.patch(workspace, task_id):
            git("apply", given=patch)
        return Repair(task.outcome, patch.decode(errors="replace"), before, passes())
