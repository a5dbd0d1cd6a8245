"""The guest agent."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kblab.api.errors import failure
from kblab.api.params import FLAG, TEXT, Rule, required
from kblab.api.routing import QEMU, Call, Gate, route
from kblab.backend import AgentNotRunning, BackendError

_AGENT = f"{QEMU}/agent"
_READ_LIMIT = 16 << 20
_READ_CHUNK = 1 << 20


def _may(privilege_on_9: str) -> Gate:
    def gate(call: Call) -> None:
        on_9 = dict.fromkeys((f"VM.GuestAgent.{privilege_on_9}", "VM.GuestAgent.Unrestricted"))
        call.require(
            f"/vms/{call.params['vmid']}", *(on_9 if call.cluster.version == "9" else ["VM.Monitor"])
        )

    return gate


def _ask(call: Call, command: str, arguments: Mapping[str, Any] | None = None) -> Any:
    cluster, vm = call.cluster, call.vm
    if not vm.has_agent:
        raise failure("No QEMU guest agent configured")
    if not cluster.is_running(vm):
        raise failure(f"VM {vm.vmid} is not running")
    try:
        with cluster.scheduler.aside():
            return cluster.backend.agent(vm.vmid, f"guest-{command}", arguments or {})
    except AgentNotRunning:
        raise failure("QEMU guest agent is not running") from None
    except BackendError as error:
        if str(error).endswith("got timeout"):
            channel = "qga" if cluster.version == "9" else "qmp"
            raise failure(f"VM {vm.vmid} {channel} command 'guest-{command}' failed - got timeout") from None
        raise failure(f"Agent error: {error}") from None


@contextmanager
def _open(call: Call, mode: str) -> Iterator[dict[str, Any]]:
    _ask(call, "ping")
    handle = {"handle": _ask(call, "file-open", {"path": call.params["file"], "mode": mode})}
    try:
        yield handle
    finally:
        _ask(call, "file-close", handle)


def _as_characters(data: bytes) -> str:
    """Proxmox makes one character of each byte, so UTF-8 text arrives garbled."""
    return data.decode("latin-1")


@route("POST", f"{_AGENT}/ping", _may("Audit"), quorum=False)
def ping(call: Call) -> Any:
    return {"result": _ask(call, "ping")}


@route("GET", f"{_AGENT}/network-get-interfaces", _may("Audit"))
def interfaces(call: Call) -> Any:
    _ask(call, "ping")
    return {"result": _ask(call, "network-get-interfaces")}


@route(
    "GET",
    f"{_AGENT}/file-read",
    _may("FileRead"),
    {
        "file": required(TEXT),
        "count": Rule("integer", minimum=1, maximum=_READ_LIMIT, only_on_9=True),
        "offset": Rule("integer", minimum=0, only_on_9=True),
        "decode": Rule("boolean", only_on_9=True),
    },
)
def read_file(call: Call) -> Any:
    limit, data, at_end = call.params.get("count", _READ_LIMIT), b"", False
    with _open(call, "r") as handle:
        if call.params.get("offset"):
            _ask(call, "file-seek", handle | {"offset": call.params["offset"], "whence": "set"})
        while len(data) < limit and not at_end:
            reply = _ask(call, "file-read", handle | {"count": min(_READ_CHUNK, limit - len(data))})
            chunk = base64.b64decode(reply.get("buf-b64", ""))
            data, at_end = data + chunk, reply.get("eof") or not chunk
    content = data if call.params.get("decode", 1) else base64.b64encode(data)
    return {"content": _as_characters(content), "bytes-read": len(data), "truncated": None if at_end else 1}


@route(
    "POST",
    f"{_AGENT}/file-write",
    _may("FileWrite"),
    {"file": required(TEXT), "content": Rule(required=True, max_length=60 << 10), "encode": FLAG},
    quorum=False,
)
def write_file(call: Call) -> None:
    content = call.params["content"]
    if call.params.get("encode", 1):
        content = base64.b64encode(content.encode()).decode()
    with _open(call, "wb") as handle:
        _ask(call, "file-write", handle | {"buf-b64": content})


@route(
    "POST",
    f"{_AGENT}/exec",
    _may("Unrestricted"),
    {"command": Rule("array", required=True), "input-data": Rule(max_length=64 << 10)},
    quorum=False,
)
def execute(call: Call) -> Any:
    program, *words = call.params["command"]
    arguments = {"path": program, "arg": words, "capture-output": True}
    if "input-data" in call.params:
        arguments["input-data"] = base64.b64encode(call.params["input-data"].encode()).decode()
    _ask(call, "ping")
    return _ask(call, "exec", arguments)


@route("GET", f"{_AGENT}/exec-status", _may("Unrestricted"), {"pid": Rule("integer", required=True)})
def execution_status(call: Call) -> Any:
    _ask(call, "ping")
    status = _ask(call, "exec-status", {"pid": call.params["pid"]})
    return {
        key: _as_characters(base64.b64decode(value)) if key.endswith("-data") else int(value)
        for key, value in status.items()
    }
