"""Requests and replies as JSON lines, for the keeper, the task service and their callers.

A request is one line that names the operation (the node's relay writes it), one that names the caller's
release, one of arguments, then any body. A reply is one line, which names the server's release, then any
body. Bytes inside a line are in base64.
"""

import dataclasses
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import kbwire
from kbwire import release
from kbwire.errors import NoReply, Refused, WireError
from kbwire.records import as_json, checked
from kbwire.requests import Reply, WireRequest


def encode_request(request: WireRequest[Any]) -> bytes:
    return release.greeting() + _line(request)


def decode_request(kind: type[WireRequest[Any]], read_line: Callable[[], bytes]) -> WireRequest[Any]:
    """Read a request. Raises `OtherRelease`, or `Refused` unless its arguments have the declared types."""
    greeting = read_line()
    if kind.any_release:
        return kind()
    release.check_caller(greeting)
    given = parse_object(read_line())
    try:
        if missing := {field.name for field in dataclasses.fields(kind)} - given.keys():
            raise ValueError(f"it lacks {min(missing)!r}")  # a default is for callers in Python only
        request: WireRequest[Any] = checked(kind, given)
    except ValueError as error:
        raise Refused(f"The request is not valid: {error}.", "Use the `kbfleet` command.") from None
    return request


def encode_reply(result: object) -> bytes:
    return _line({"release": kbwire.__version__, "result": result})


def encode_failure(error: Exception, hint: str) -> bytes:
    failure = {"error": str(error), "hint": hint, "refused": isinstance(error, Refused)}
    return _line({"release": kbwire.__version__, **failure})


def decode_reply(request: WireRequest[Reply], line: bytes) -> Reply:
    """Return the result, or raise `OtherRelease`, `Refused`, `WireError` or `NoReply`."""
    try:
        reply = json.loads(line)
        if not request.any_release and ("result" in reply or "refused" in reply):
            release.check_keeper(reply.get("release"))
        if "result" not in reply:
            raise (Refused if reply["refused"] else WireError)(reply["error"], reply["hint"])
        result: Reply = checked(request.reply_type, reply["result"])
    except (ValueError, TypeError, KeyError, AttributeError):
        hint = "Try again; `kbfleet status` shows its state."
        raise NoReply(f"The {request.server} gave no answer.", hint) from None
    return result


def parse_object(line: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(line), dict):
            return value
    raise Refused("The request is not a line of JSON.", "Use the `kbfleet` command.")


def _line(message: object) -> bytes:
    return as_json(message).encode() + b"\n"
