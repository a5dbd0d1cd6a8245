"""Requests and replies as JSON lines, for the keeper and for each of its callers.

A request is one line that names the operation (`keeper/relay.py` writes it), one that names the caller's
release, one of arguments, then any body. A reply is one line, which names the keeper's release, then any
body. Bytes inside a line are in base64.
"""

import base64
import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import UnionType
from typing import Any, ClassVar, Literal, get_args, get_origin, get_type_hints, is_typeddict

import kbwire
from kbwire import release
from kbwire.errors import NoReply, Refused, WireError
from kbwire.keeper.messages import KeeperRequest, Reply


def encode_request(request: KeeperRequest[Any]) -> bytes:
    return release.greeting() + _line(request)


def decode_request(kind: type[KeeperRequest[Any]], read_line: Callable[[], bytes]) -> KeeperRequest[Any]:
    """Read a request. Raises `OtherRelease`, or `Refused` unless its arguments have the declared types."""
    greeting = read_line()
    if kind.any_release:
        return kind()
    release.check_caller(greeting)
    try:
        request: KeeperRequest[Any] = _typed(kind, parse_object(read_line()))
    except ValueError as error:
        raise Refused(f"The request {error}.", "Use the `kbfleet` command.") from None
    return request


def encode_reply(result: object) -> bytes:
    return _line({"release": kbwire.__version__, "result": result})


def encode_failure(error: Exception, hint: str) -> bytes:
    failure = {"error": str(error), "hint": hint, "refused": isinstance(error, Refused)}
    return _line({"release": kbwire.__version__, **failure})


def decode_reply(request: KeeperRequest[Reply], line: bytes) -> Reply:
    """Return the result, or raise `OtherRelease`, `Refused`, `WireError` or `NoReply`."""
    try:
        reply = json.loads(line)
        if not request.any_release and ("result" in reply or "refused" in reply):
            release.check_keeper(reply.get("release"))
        if "result" not in reply:
            raise (Refused if reply["refused"] else WireError)(reply["error"], reply["hint"])
        result: Reply = _typed(request.reply_type, reply["result"])
    except (ValueError, TypeError, KeyError, AttributeError):
        raise NoReply("The keeper gave no answer.", "Try again; `kbfleet status` shows its state.") from None
    return result


def parse_object(line: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(line), dict):
            return value
    raise Refused("The request is not a line of JSON.", "Use the `kbfleet` command.")


def _line(message: object) -> bytes:
    return json.dumps(_plain(message)).encode() + b"\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _typed(kind: Any, value: Any) -> Any:
    """Convert parsed JSON to a declared type, or raise ValueError."""
    if type(value) is kind or (value is None and kind is None):
        return value
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        for choice in inner:
            with suppress(ValueError):
                return _typed(choice, value)
    elif kind is bytes and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    elif (origin is Literal and value in inner) or (is_typeddict(kind) and isinstance(value, dict)):
        return value
    elif origin in (list, tuple, Sequence) and isinstance(value, list):
        return (tuple if origin is tuple else list)(_typed(inner[0], item) for item in value)
    elif origin is dict and isinstance(value, dict):
        return {key: _typed(inner[1], item) for key, item in value.items()}
    elif (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")) and isinstance(value, dict):
        return _record(kind, value)
    raise ValueError(f"is malformed at {json.dumps(value)[:100]}")


def _record(kind: Any, given: dict[str, Any]) -> Any:
    declared = _declared(kind)
    if missing := declared.keys() - given.keys():
        raise ValueError(f"lacks {min(missing)!r}")
    if unknown := given.keys() - declared.keys():
        raise ValueError(f"has the unknown key {min(unknown)[:100]!r}")
    return kind(**{name: _typed(field_type, given[name]) for name, field_type in declared.items()})


@functools.cache
def _declared(kind: Any) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(kind).items() if get_origin(hint) is not ClassVar}
