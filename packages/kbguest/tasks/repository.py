"""A task's Git repository, and the patch of all that the task changed in it."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from kbwire.tasks.orders import Repository

BRANCH = "task"
_POLL_SECONDS = 0.5


class StepFailed(Exception):
    """The message is for the operator."""


class Checkout:
    """`base` is a second copy of `.git`, so that the patch survives whatever the task does to its own."""

    def __init__(self, folder: Path, base: Path, should_stop: Callable[[], object]) -> None:
        self._folder, self._base, self._should_stop = folder, base, should_stop

    def make(self, repository: Repository, pack: Path, gateway: str) -> None:
        if not shutil.which("git"):
            raise StepFailed("This VM has no git. Run `kbfleet agent rebuild`, or add git to its `packages`")
        if commit := repository.commit:
            self._git("init", "--quiet", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
            with pack.open("rb") as objects:
                self._git("index-pack", "--stdin", source=objects)
            (self._folder / ".git/shallow").write_text(f"{commit}\n")
        else:
            url = f"{gateway}/{repository.service}/{repository.path}"
            self._git("clone", "--quiet", "--no-checkout", "--", url, ".")
            self._git("fetch", "--quiet", "--", "origin", repository.ref or "HEAD")
        self._git("checkout", "--quiet", "--force", "-B", BRANCH, commit or "FETCH_HEAD")

    def ignore(self, names: list[str]) -> None:
        """Keep the operator's own files out of the patch."""
        (self._folder / ".git/info").mkdir(exist_ok=True)
        patterns = ("".join(f"\\{char}" if char in "\\*?[ " else char for char in name) for name in names)
        with (self._folder / ".git/info/exclude").open("ab") as file:
            file.write(os.fsencode("".join(f"/{pattern}\n" for pattern in patterns)))

    def keep_base(self) -> None:
        self._base.parent.mkdir(exist_ok=True)
        shutil.copytree(self._folder / ".git", self._base, copy_function=os.link)

    def write_patch(self, patch: Path) -> str:
        """Write the changes since the base, committed or not, and return the base's commit."""
        base = ("--git-dir", str(self._base), "--work-tree", str(self._folder))
        (self._base / "index.lock").unlink(missing_ok=True)  # left by a worker that was killed here
        self._git(*base, "read-tree", "--reset", "HEAD")
        self._git(*base, "add", "--update")
        listed = self._git(*base, "ls-files", "-z", "--others", "--exclude-standard")
        names = set(self._files(b"", listed))
        with suppress(StepFailed):  # an ignored file counts if the task added it to its own repository
            names.update(self._files(b"", self._git("--git-dir=.git", "ls-files", "-z")))
        names -= set(self._git(*base, "ls-files", "-z").split(b"\0"))
        with patch.open("w+b") as file:
            file.write(b"".join(name + b"\0" for name in sorted(names)))
            file.seek(0)
            self._git(*base, "update-index", "--add", "--replace", "-z", "--stdin", source=file)
        with patch.open("wb") as file:
            options = ("--cached", "--patch", "--binary", "--find-renames", "--ignore-submodules")
            self._git(*base, "diff-index", *options, "HEAD", sink=file)
        return self._git(*base, "rev-parse", "HEAD").decode().strip()

    def filled_submodules(self) -> list[str]:
        """List the submodules in whose folders the task has left files, which no patch can hold."""
        listed = self._git("--git-dir", str(self._base), "ls-tree", "-r", "-z", "HEAD").split(b"\0")
        names = (os.fsdecode(entry.partition(b"\t")[2]) for entry in listed if entry.startswith(b"160000"))
        return [name for name in names if any((self._folder / name).glob("*"))]

    def _files(self, prefix: bytes, listed: bytes) -> Iterator[bytes]:
        """Git lists a repository that the task made in this one as a folder, and would keep no file of it."""
        for name in filter(None, listed.split(b"\0")):
            path = self._folder / os.fsdecode(prefix + name)
            if name.endswith(b"/"):
                inner = self._git(
                    "-C", str(path), "ls-files", "-z", "--cached", "--others", "--exclude-standard"
                )
                yield from self._files(prefix + name, inner)
            elif (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent:
                yield prefix + name

    def _git(self, *arguments: str, source: IO[bytes] | None = None, sink: IO[bytes] | None = None) -> bytes:
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_TERMINAL_PROMPT": "0"}
        with subprocess.Popen(
            ["git", *arguments],
            cwd=self._folder,
            env=environment,
            stdin=source or subprocess.DEVNULL,
            stdout=sink or subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as git:
            while not self._should_stop():
                with suppress(subprocess.TimeoutExpired):
                    output, errors = git.communicate(timeout=_POLL_SECONDS)
                    if git.returncode:
                        raise StepFailed(f"Git said: {errors.decode(errors='replace').strip()[-600:]}")
                    return output or b""
            git.kill()
        raise StepFailed("Git was stopped")


def give_identity(name: str) -> None:
    """Let the agent commit, unless its account has an identity already."""
    for key, value in (("user.name", name), ("user.email", f"{name}@kbfleet.invalid")):
        if subprocess.run(
            ["git", "config", "--get", key], cwd="/", capture_output=True, check=False
        ).returncode:
            subprocess.run(["git", "config", "--global", key, value], check=False)
