"""Packs what a task starts from: one commit of a checkout, and files. Nothing else leaves this computer."""

import hashlib
import io
import os
import re
import stat
import subprocess
import tarfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, cast

from kbfleet.config.task_values import remote_repository
from kbfleet.errors import UsageError
from kbfleet.util.text import printable, suggest
from kbwire.tasks import MAX_FILES, MAX_INPUT_BYTES
from kbwire.tasks.orders import InputPart, Repository

_PIECE_BYTES = 1 << 20


@dataclass
class TaskInputs:
    """Writes its parts to `file`, one after the other."""

    file: IO[bytes]
    credentials: Collection[Path]  # files that no VM may get
    sizes: dict[InputPart, int] = field(default_factory=dict)
    repository: Repository | None = None
    files_digest: str = ""
    notices: list[str] = field(default_factory=list)

    def add_repository(self, given: str, services: Collection[str]) -> None:
        folder, ref = (given, "") if Path(given).exists() or "@" not in given else given.rsplit("@", 1)
        if not folder or not Path(folder).expanduser().is_dir():
            self.repository = _remote(given, services)
            return
        git = partial(_git, Path(folder).expanduser(), given)
        top = Path(os.fsdecode(git("rev-parse", "--show-toplevel").removesuffix(b"\n")))
        git = partial(_git, top, given)
        commit = (
            git("rev-parse", "--verify", "--end-of-options", f"{ref or 'HEAD'}^{{commit}}").decode().strip()
        )
        if not ref:
            self._check_is_committed(git("status", "--porcelain", "-z", "--no-renames"), given)
        tracked = [entry.partition(b"\t") for entry in git("ls-tree", "-r", "-z", commit).split(b"\0")[:-1]]
        self._refuse_credentials(top / os.fsdecode(name) for _, _, name in tracked)
        if modules := [name for kind, _, name in tracked if b" commit " in kind]:
            self.notices.append(f"Submodules are sent as empty folders: {_some(modules)}.")
        if top != Path(folder).expanduser().resolve():
            self.notices.append(f"The whole of {printable(str(top))} is sent. Apply the patch there.")
        objects = git("rev-list", "--objects", "--no-object-names", "--no-walk", commit)
        self._add_pack(top, objects)
        self.repository = Repository(commit)

    def add_files(self, paths: Sequence[Path]) -> None:
        members: dict[str, Path] = {}
        for given in paths:
            source, name = given.expanduser(), Path(os.path.abspath(given.expanduser())).name
            if not source.exists() or name in ("", ".git"):
                raise UsageError(f"{given} cannot be sent.", "Name a file or a folder that exists.")
            if name in members:
                raise UsageError(f"Two inputs are named {name}.", "Put them in a folder, and name that.")
            members |= self._listed(source.resolve(), name, MAX_FILES - len(members))
        self._refuse_credentials(members.values())
        self._require_room(sum(path.lstat().st_size for path in members.values()))
        start = self.file.tell()
        with tarfile.open(fileobj=self.file, mode="w:", format=tarfile.GNU_FORMAT) as tar:
            for name, path in members.items():
                tar.add(path, name, recursive=False, filter=_anonymous)
        self.sizes["files"] = self.file.tell() - start
        self._require_room(0)
        self.file.seek(start)
        self.files_digest = hashlib.file_digest(cast(io.BufferedReader, self.file), "sha256").hexdigest()

    def _check_is_committed(self, status: bytes, given: str) -> None:
        entries = status.split(b"\0")[:-1]
        if changed := [entry[3:] for entry in entries if not entry.startswith(b"??")]:
            raise UsageError(
                f"{given} has uncommitted changes, which the task would not get: {_some(changed)}.",
                f"Commit them, or send the last commit without them: `--repo {given}@HEAD`.",
            )
        if entries:
            self.notices.append(
                f"Files that Git does not track are not sent: {_some([one[3:] for one in entries])}."
            )

    def _add_pack(self, top: Path, objects: bytes) -> None:
        command = ["git", "-C", str(top), "pack-objects", "--quiet", "--stdout"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
            assert git.stdin
            assert git.stdout
            git.stdin.write(objects)
            git.stdin.close()
            try:
                while piece := git.stdout.read(_PIECE_BYTES):
                    self._require_room(len(piece))
                    self.file.write(piece)
            except UsageError:
                git.kill()
                raise
        if git.returncode:
            raise UsageError(f"Git could not pack {top}.", "Run `git fsck` there.")
        self.sizes["repo"] = self.file.tell()

    def _listed(self, source: Path, name: str, most: int) -> dict[str, Path]:
        """A link in a folder is sent as a link, so that it brings nothing from outside."""
        found = {}
        for path in _walk(source):
            if not (stat.S_ISREG(mode := path.lstat().st_mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
                raise UsageError(
                    f"{path} is not a file, a folder or a link.", "Send a copy of what it holds."
                )
            found[str(name / path.relative_to(source))] = path
            if len(found) > most:
                raise UsageError(f"The inputs are over the limit of {MAX_FILES:,} files.", "Send an archive.")
        return found

    def _refuse_credentials(self, paths: Collection[Path] | Iterator[Path]) -> None:
        if found := {path.resolve() for path in self.credentials}.intersection(paths):
            raise UsageError(
                f"{min(found)} is a credential of this fleet, and no VM may get it.", "Move it out."
            )

    def _require_room(self, size: int) -> None:
        if self.file.tell() + size > MAX_INPUT_BYTES:
            raise UsageError(
                f"The inputs are over the limit of {MAX_INPUT_BYTES >> 20} MiB.",
                "Send less, or have the VM clone a large repository: `--repo SERVICE:PATH`.",
            )


def _remote(given: str, services: Collection[str]) -> Repository:
    if not re.match(r"[A-Za-z0-9-]+:(?!//)", given):
        raise UsageError(
            f"There is no folder {given!r}.",
            "Name a local checkout, or SERVICE:PATH to clone through the gateway.",
        )
    try:
        repository = remote_repository(given)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if repository.service not in services:
        advice = f"Add it to the workspace's `services`. {suggest(repository.service, services)}"
        raise UsageError(f"The workspace has no service {repository.service}.", advice.strip())
    return repository


def _git(folder: Path, given: str, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError("`--repo` needs git on this computer.", "Install it.") from None
    if done.returncode:
        raise UsageError(
            f"Git finds no commit at {given}: {printable(done.stderr.decode(errors='replace'))}",
            "Name a checkout that has a commit, or send a plain folder with `--file`.",
        )
    return done.stdout


def _walk(path: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    yield path
    for parent, folders, files in os.walk(path, onerror=refuse) if path.is_dir() else ():
        folders.sort()
        yield from map(Path(parent).joinpath, folders + sorted(files))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """With no owner and no time, the same files give the same digest on any computer."""
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def _some(names: Sequence[bytes]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return printable(", ".join(name.decode(errors="replace") for name in names[:3])) + more
