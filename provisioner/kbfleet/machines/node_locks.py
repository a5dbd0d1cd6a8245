"""The process on a node that holds one operation's locks."""

import getpass
import json
import os
import queue
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

from kbfleet.errors import CommandError, DeadlineError, KbfleetError
from kbfleet.machines.scripts import python_script
from kbfleet.machines.ssh.connection import SshConnection
from kbfleet.util.text import printable

HEARTBEAT_SECONDS = 20
ANSWER_SECONDS = 60

# Holds exactly the locks of these names, without waiting. If one is taken, nothing changes, and the
# answer says who has it.
HoldLocks = Callable[[Collection[str]], str]


@contextmanager
def node_locks(shell: SshConnection, fleet: str, patience: float) -> Iterator[HoldLocks]:
    command = python_script("locks", f"/run/kbfleet-{fleet}.lock", f"{_user()}@{socket.gethostname()}")
    released, answers = threading.Event(), queue.SimpleQueue[str | CommandError]()
    # A new connection would not hold the locks, so nothing may be written through one.
    with closing(shell.start(command)) as process, shell.unbroken():

        def hold(names: Collection[str]) -> str:
            process.send_line(json.dumps(sorted(names)))
            try:
                answer = answers.get(timeout=ANSWER_SECONDS * patience)
            except queue.Empty:
                shell.close()  # a late answer would pass for that of the next question
                raise DeadlineError(f"{shell.target.label} did not answer in time.") from None
            if isinstance(answer, CommandError):
                raise answer
            return "" if answer == "held" else printable(answer)

        def beat() -> None:
            with suppress(KbfleetError):
                while not released.wait(HEARTBEAT_SECONDS):
                    process.send_line("")

        def listen() -> None:
            try:
                while not released.is_set():
                    with suppress(DeadlineError):
                        answers.put(process.read_line(HEARTBEAT_SECONDS))
            except CommandError as error:
                answers.put(error)
                # The node lets go while this computer sleeps, and the connection can outlive that.
                if not released.is_set():
                    shell.close()

        try:
            for work in (beat, listen):
                threading.Thread(target=work, daemon=True).start()
            yield hold
        finally:
            released.set()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's uid often has no name
        return str(os.getuid())
