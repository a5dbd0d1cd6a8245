"""A root shell over SSH, to a machine whose host key is checked. Another account gets there by sudo."""

import io
import logging
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import paramiko

from kbfleet.errors import CommandError, DeadlineError, KbfleetError, SshError
from kbfleet.machines.ssh.channels import silent_once_closed
from kbfleet.machines.ssh.handshake import check_host, log_in
from kbfleet.machines.ssh.identities import public_line
from kbfleet.machines.ssh.login_shell import OutputFilter, command_line
from kbfleet.machines.ssh.proxy_command import ProxyCommand
from kbfleet.machines.ssh.shell import Process, Result
from kbfleet.machines.ssh.target import Target
from kbfleet.util.text import printable

# paramiko logs each failed attempt with a traceback; our errors say the same more briefly.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

CHUNK = 1 << 16
MAX_SESSIONS = 7  # sshd allows ten on a connection, and an operation holds two for its locks and its state
BROKEN = (paramiko.SSHException, OSError, EOFError)


class SshConnection:
    """Connects on first use, and again if the link was lost."""

    def __init__(self, target: Target, patience: float = 1, jump: "SshConnection | None" = None) -> None:
        self.target = target
        self._patience = patience
        self._bastion = SshConnection(target.bastion, patience) if target.bastion else None
        self._jump = jump or self._bastion
        self._link: paramiko.Transport | None = None
        self._proxies: list[ProxyCommand] = []
        self._login_key = ""
        self._may_reconnect = True
        self._connecting = threading.Lock()
        self._sessions = threading.Semaphore(MAX_SESSIONS)

    def run(
        self, argv: Sequence[str], *, input: bytes = b"", timeout: float = 120, check: bool = True
    ) -> Result:
        return self._execute(argv, io.BytesIO(input), None, timeout * self._patience, check)

    def stream(
        self, argv: Sequence[str], source: IO[bytes] | None = None, sink: IO[bytes] | None = None
    ) -> Result:
        return self._execute(argv, source or io.BytesIO(), sink, float("inf"), True)

    def start(self, argv: Sequence[str]) -> Process:
        return _Process(self._open(argv), self.target, self._patience)

    @contextmanager
    def unbroken(self) -> Iterator[None]:
        """Forbid reconnecting within this block, so that a lost connection stays lost."""
        self._may_reconnect = False
        try:
            yield
        finally:
            self._may_reconnect = True

    def host_key(self) -> str:
        return public_line(self._transport().get_remote_server_key())

    def login_key(self) -> str:
        """Return the operator's public key that the machine accepted."""
        self._transport()
        return self._login_key

    def close(self) -> None:
        self._hang_up()
        if self._bastion:
            self._bastion.close()

    def _hang_up(self) -> str:
        """Return what the ProxyCommand complained of, if there is one."""
        if self._link:
            self._link.close()
        with suppress(IndexError):  # pop, since several threads may find the connection broken
            return self._proxies.pop().close()
        return ""

    def _transport(self) -> paramiko.Transport:
        with self._connecting:
            if not (self._link and self._link.is_active()):
                if not self._may_reconnect:
                    raise SshError(f"The connection to {self.target.label} broke.", "Try again.")
                self._hang_up()
                self._link = self._connect()
            return self._link

    def _connect(self) -> paramiko.Transport:
        wait = 15 * self._patience
        try:
            with ExitStack() as unless_logged_in:
                transport = unless_logged_in.enter_context(paramiko.Transport(self._dial(wait)))
                check_host(transport, self.target, wait)
                self._login_key = log_in(transport, self.target)
                unless_logged_in.pop_all()
        except KbfleetError:
            self._hang_up()
            raise
        except Exception as error:  # paramiko passes on whatever a malformed packet made it raise
            raise self._explain(error, self._hang_up()) from error
        transport.set_keepalive(15)
        return transport

    def _dial(self, wait: float) -> socket.socket | paramiko.Channel:
        where = (self.target.address, self.target.port)
        if self._jump:
            tunnel = self._jump._transport().open_channel(
                "direct-tcpip", where, ("127.0.0.1", 0), timeout=wait
            )
            return silent_once_closed(tunnel)
        if self.target.proxy_command:
            self._proxies.append(proxy := ProxyCommand(self.target.proxy_command))
            return proxy.socket
        source = self.target.bind_address
        link = socket.create_connection(where, wait, (source, 0) if source else None)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def _explain(self, error: Exception, proxy_said: str = "") -> SshError:
        target = self.target
        if isinstance(error, paramiko.ChannelException):  # the machine before it found nobody there
            return SshError(
                f"{target.label} does not answer at {target.address}:{target.port}.",
                "It may be booting, off or in quarantine. `kbfleet status` tells.",
            )
        way = f" through `ProxyCommand {printable(target.proxy_command)}`" if target.proxy_command else ""
        reason = (proxy_said or printable(str(error))).rstrip(".") or "the connection closed"
        return SshError(
            f"No {target.user} SSH to {target.label} at {target.address}:{target.port}{way}: "
            f"{reason}.{target.unfollowed.route}",
            "Check that it is up, and that this computer can reach it.",
        )

    def _open(self, argv: Sequence[str]) -> paramiko.Channel:
        transport, sudo = self._transport(), [] if self.target.user == "root" else ["sudo", "-n", "--"]
        try:
            channel = silent_once_closed(transport.open_session(timeout=30 * self._patience))
            # paramiko waits for the reply with no deadline, and a hostile guest need never send it.
            watchdog = threading.Timer(30 * self._patience, channel.close)
            watchdog.start()
            try:
                channel.exec_command(command_line([*sudo, *argv]))
            finally:
                watchdog.cancel()
        except Exception as error:  # as when connecting, it can be of any kind
            self.close()
            raise self._explain(error) from error
        return channel

    def _execute(
        self, argv: Sequence[str], source: IO[bytes], sink: IO[bytes] | None, timeout: float, check: bool
    ) -> Result:
        output, own = io.BytesIO(), OutputFilter()

        def keep(data: bytes) -> None:
            if output.tell() > self.target.max_output:
                raise _too_much(self.target)
            output.write(data)

        with self._sessions, self._open(argv) as channel:
            threading.Thread(target=_feed, args=(channel, source), daemon=True).start()
            write = sink.write if sink else keep
            stderr = _drain(channel, lambda data: write(own(data)), time.monotonic() + timeout)
            if stderr is None:
                raise DeadlineError(
                    f"`{_title(argv)}` did not finish on {self.target.label} within {timeout:.0f} s.",
                    "On a slow machine, raise `limits.patience` in the fleet file.",
                )
            status = channel.recv_exit_status()
        if status < 0:
            raise SshError(f"The connection to {self.target.label} broke.", "Try again.")
        if not own.started:
            said = printable(own.noise.decode(errors="replace") + " " + stderr) or "nothing"
            raise SshError(
                f"The login shell of {self.target.user} on {self.target.label} does not run commands. "
                f"It ended with status {status}, and said: {said}",
                "Look at that account's shell and its start-up files, and for a forced command in sshd.",
            )
        if check and status:
            reason = printable(stderr or output.getvalue()[-2000:].decode(errors="replace"))
            raise CommandError(
                f"`{_title(argv)}` failed on {self.target.label} with status {status}: {reason}"
            )
        return Result(status, output.getvalue(), stderr)


def _title(argv: Sequence[str]) -> str:
    return argv[3] if argv[0] == "bash" and len(argv) > 3 else argv[0]  # a script's name follows its text


def _too_much(target: Target) -> CommandError:
    return CommandError(f"{target.label} sent more than {target.max_output >> 20} MiB in one answer.")


def _feed(channel: paramiko.Channel, source: IO[bytes]) -> None:
    with suppress(*BROKEN):  # the command may end before it has read everything
        try:
            while data := source.read(CHUNK):
                channel.sendall(data)
        finally:
            channel.shutdown_write()


def _drain(channel: paramiko.Channel, write: Callable[[bytes], object], deadline: float) -> str | None:
    """Pass the output on until the command ends, and return its errors; None past the deadline."""
    errors = b""
    while time.monotonic() < deadline:
        ended = channel.closed or (channel.eof_received and channel.exit_status_ready())
        if channel.recv_ready():
            write(channel.recv(CHUNK))
        elif channel.recv_stderr_ready():
            errors = (errors + channel.recv_stderr(CHUNK))[-CHUNK:]
        elif ended:
            return errors.decode(errors="replace")
        elif channel.eof_received:
            channel.status_event.wait(0.2)
        else:
            _await_data(channel, 0.2)
    return None


def _await_data(channel: paramiko.Channel, seconds: float) -> None:
    poller = select.poll()  # select() fails on high descriptors, which large fleets reach
    poller.register(channel, select.POLLIN)
    poller.poll(seconds * 1000)


class _Process:
    def __init__(self, channel: paramiko.Channel, target: Target, patience: float) -> None:
        self._channel = channel
        self._target = target
        self._patience = patience
        self._pending = b""
        self._own = OutputFilter()
        channel.settimeout(30 * patience)

    def send_line(self, line: str) -> None:
        try:
            self._channel.sendall(line.encode() + b"\n")
        except BROKEN as error:
            raise self._ended() from error

    def read_line(self, timeout: float) -> str:
        deadline = time.monotonic() + timeout * self._patience
        while b"\n" not in self._pending:
            if len(self._pending) > self._target.max_output:
                raise _too_much(self._target)
            if time.monotonic() > deadline:
                raise DeadlineError(f"{self._target.label} did not answer in time.")
            self._channel.settimeout(max(0.1, deadline - time.monotonic()))
            with suppress(TimeoutError):
                if not (data := self._channel.recv(CHUNK)):
                    raise self._ended()
                self._pending += self._own(data)
        line, _, self._pending = self._pending.partition(b"\n")
        return line.decode(errors="replace")

    def close(self) -> None:
        with suppress(*BROKEN):
            self._channel.close()

    def _ended(self) -> CommandError:
        errors = self._channel.recv_stderr(CHUNK) if self._channel.recv_stderr_ready() else b""
        reason = printable(errors.decode(errors="replace")) or "it gave no reason"
        return CommandError(f"A command on {self._target.label} ended early: {reason}")
