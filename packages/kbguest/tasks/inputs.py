"""Fills the folder in which a task works."""

import os
import shutil
import socket
import subprocess
import tarfile
from collections.abc import Callable

from kbguest.tasks.folders import TaskFolders
from kbguest.tasks.node import TaskService
from kbguest.tasks.repository import Checkout, StepFailed, give_identity
from kbwire.tasks.orders import Order


def prepare(
    order: Order, folders: TaskFolders, service: TaskService, gateway: str, should_stop: Callable[[], object]
) -> None:
    folders.make_room(3 * sum(order.inputs.values()), sparing=order.resume)
    folders.out.mkdir(exist_ok=True)
    if order.resume:
        _continue(order, folders)
    elif order.repository or order.inputs:
        folders.make_own()
        try:
            for part in order.inputs:
                service.download(order, part, folders.record / part)
            _fill(order, folders, gateway, should_stop)
        finally:
            for part in order.inputs:
                (folders.record / part).unlink(missing_ok=True)
    else:
        folders.work.mkdir(exist_ok=True)


def _continue(order: Order, folders: TaskFolders) -> None:
    earlier = folders.of(order.resume)
    if not ((earlier.record / "prompt").exists() and earlier.work.is_dir()):
        raise StepFailed(f"Task {order.resume} left no session on this VM, so it cannot be resumed")
    folders.continue_from(earlier)


def _fill(order: Order, folders: TaskFolders, gateway: str, should_stop: Callable[[], object]) -> None:
    checkout = Checkout(folders.work, folders.base, should_stop)
    if shutil.which("git"):
        give_identity(socket.gethostname())
    if order.repository:
        checkout.make(order.repository, folders.record / "repo", gateway)
    names = _unpack(folders) if "files" in order.inputs else []
    if order.repository:
        checkout.ignore(names)
        checkout.keep_base()


def _unpack(folders: TaskFolders) -> list[str]:
    """Unpack the operator's files, and return the names at their top."""
    with tarfile.open(archive := folders.record / "files") as tar:
        names = sorted({name.partition("/")[0] for name in tar.getnames()})
    if taken := [name for name in names if os.path.lexists(folders.work / name)]:
        raise StepFailed(f"The repository has its own {taken[0]}. Give `--file` another name")
    command = ["tar", "--extract", "--touch", "--file", str(archive), "--directory", str(folders.work)]
    if (done := subprocess.run(command, capture_output=True, check=False)).returncode:
        raise StepFailed(done.stderr.decode(errors="replace").strip()[-600:])
    return names
