"""`pveum`, `pvesm` and `pvesh get`. As on Proxmox, each command is an API call made as root."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kblab.api.endpoints import ROUTES
from kblab.api.errors import ApiError, CommandError
from kblab.api.params import RawParams, Rules


@dataclass(frozen=True)
class _Command:
    method: str
    path: str
    arguments: tuple[str, ...]
    fixed: dict[str, str] = field(default_factory=dict)
    prints: bool = False


_TOKEN = "/access/users/{userid}/token/{tokenid}"
_COMMANDS = {
    "pveum role add": _Command("POST", "/access/roles", ("roleid",)),
    "pveum role modify": _Command("PUT", "/access/roles/{roleid}", ("roleid",)),
    "pveum user add": _Command("POST", "/access/users", ("userid",)),
    "pveum user token add": _Command("POST", _TOKEN, ("userid", "tokenid"), prints=True),
    "pveum user token remove": _Command("DELETE", _TOKEN, ("userid", "tokenid")),
    "pveum user token delete": _Command("DELETE", _TOKEN, ("userid", "tokenid")),
    "pveum pool add": _Command("POST", "/pools", ("poolid",)),
    "pveum pool modify": _Command("PUT", "/pools", ("poolid",)),
    "pveum acl modify": _Command("PUT", "/access/acl", ("path",), {"delete": "0"}),
    "pveum acl delete": _Command("PUT", "/access/acl", ("path",), {"delete": "1"}),
    "pvesm set": _Command("PUT", "/storage/{storage}", ("storage",)),
}


def run_command(argv: Sequence[str], call: Callable[[str, str, RawParams], Any]) -> str:
    """Return what the command prints."""
    try:
        return _pvesh_get(argv[2:], call) if list(argv[:2]) == ["pvesh", "get"] else _run(argv, call)
    except ApiError as error:
        raise CommandError(error.reason if error.status == 500 else str(error)) from None


def _pvesh_get(words: Sequence[str], call: Callable[[str, str, RawParams], Any]) -> str:
    paths, options = _parse(words, {}, ["output-format"])
    if len(paths) != 1 or options.get("output-format") != "json":
        raise CommandError("the lab knows only: pvesh get PATH --output-format json")
    parts = paths[0].split("/")
    if parts[1:3] == ["nodes", "localhost"]:
        parts[2] = next(entry["name"] for entry in call("GET", "/cluster/status", {}) if entry.get("local"))
    return json.dumps(call("GET", "/".join(parts), {})) + "\n"


def _run(argv: Sequence[str], call: Callable[[str, str, RawParams], Any]) -> str:
    name = next((name for name in _COMMANDS if list(argv[: len(name.split())]) == name.split()), None)
    if name is None:
        raise CommandError(f"unknown command '{' '.join(argv)}'; the lab knows: {', '.join(_COMMANDS)}")
    command = _COMMANDS[name]
    route = next(
        route for route in ROUTES.all if (route.method, route.path) == (command.method, command.path)
    )
    options = {
        key: rule for key, rule in route.rules.items() if key not in (*command.arguments, *command.fixed)
    }
    arguments, params = _parse(
        argv[len(name.split()) :], options, ["output-format"] if command.prints else []
    )
    if len(arguments) != len(command.arguments):
        raise CommandError(
            f"400 {'not enough' if len(arguments) < len(command.arguments) else 'too many'} arguments"
        )
    params |= dict(zip(command.arguments, arguments, strict=True)) | command.fixed
    output_format = params.pop("output-format", "text")
    result = call(command.method, command.path.format_map(params), params)
    if not command.prints:
        return ""
    if output_format.startswith("json"):
        return json.dumps(result) + "\n"
    return "".join(f"│ {key:<12} │ {value} │\n" for key, value in sorted(result.items()))


def _parse(words: Sequence[str], options: Rules, extra: list[str]) -> tuple[list[str], dict[str, str]]:
    arguments, params = [], {}
    queue = list(words)
    while queue:
        word = queue.pop(0)
        if not word.startswith("-"):
            arguments.append(word)
            continue
        typed, equals, value = word.lstrip("-").partition("=")
        name = _complete(typed, [*options, *extra])
        if equals:
            params[name] = value
        elif name in options and options[name].type == "boolean" and (not queue or queue[0].startswith("-")):
            params[name] = "1"
        elif queue:
            params[name] = queue.pop(0)
        else:
            raise CommandError(f"Option {name} requires an argument")
    return arguments, params


def _complete(typed: str, names: Iterable[str]) -> str:
    """Any unambiguous beginning will do, as in --role for --roles."""
    candidates = [name for name in names if name.startswith(typed)]
    if typed in candidates:
        return typed
    if len(candidates) != 1:
        raise CommandError(f"Option {typed} is ambiguous" if candidates else f"Unknown option: {typed}")
    return candidates[0]
