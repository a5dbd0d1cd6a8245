"""A network namespace with no name, which the kernel removes when its last process ends."""

import ctypes
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from kblab.errors import LabError
from kblab.vms.commands import run

CLONE_NEWNET = 0x40000000
T = TypeVar("T")


class Namespace:
    """One thread lives inside. The sockets and processes that it makes stay there."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "namespace")
        self.thread_id = self.call(_enter_new_namespace)
        self.ip("link set lo up")

    def call(self, function: Callable[[], T]) -> T:
        return self._thread.submit(function).result()

    def run(self, *argv: str, text: str = "") -> str:
        return self.call(lambda: run(*argv, text=text))

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", text="\n".join(commands) + "\n")

    def sysctl(self, name: str, value: int) -> None:
        self.call(lambda: Path("/proc/sys/net", name).write_text(str(value)))

    def socket(self, kind: int = socket.SOCK_STREAM) -> socket.socket:
        return self.call(lambda: socket.socket(socket.AF_INET, kind))

    def close(self) -> None:
        self._thread.shutdown()


def _enter_new_namespace() -> int:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise LabError(
            f"Cannot make a network namespace: {os.strerror(ctypes.get_errno())}.",
            "Run the lab as root, outside an unprivileged container.",
        )
    return threading.get_native_id()
