"""Checking a call's arguments, with errors from which a model can get the next call right."""

import re
from collections.abc import Iterable, Mapping

from kbvault.errors import BadRequest
from kbvault.tools.registry import Argument, Tool

# What other servers call the same things.
_OTHER_NAMES = {
    "query": "q text search term terms keywords pattern question",
    "new_path": "to destination dest target new_name",
    "path": "file filename filepath file_path note name title identifier from source old_path folder",
    "folder": "path dir directory",
    "content": "text body markdown new_text new_string",
    "old_text": "old old_string find search",
    "section": "heading header",
    "mode": "operation action append overwrite",
    "limit": "max max_results top_k k n count page_size",
    "offset": "start skip page cursor",
    "expected_version": "version if_match etag",
}
_NUMBER = re.compile(r"-?[0-9]{1,18}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def checked_arguments(tool: Tool, given: Mapping[str, object]) -> dict[str, object]:
    """Check and convert a call's arguments, and fill in the defaults.

    Models fill optional arguments with null, "" or 0: those count as absent.
    """
    arguments = {argument.name: argument for argument in tool.arguments}
    for name in given:
        if name not in arguments:
            known_as = (ours for ours, others in _OTHER_NAMES.items() if name.lower() in others.split())
            meant = next((ours for ours in known_as if ours in arguments), None) or closest(name, arguments)
            raise BadRequest(
                f"{tool.name} has no argument {name[:50]!r}."
                + (f" Use {meant!r}." if meant else "")
                + f" It takes: {', '.join(arguments)}."
            )
    checked = {}
    for name, argument in arguments.items():
        value = given.get(name)
        if value is None and argument.required:
            raise BadRequest(f"{tool.name} needs the argument {name!r}.")
        if argument.required or not _is_filler(argument, value):
            checked[name] = _converted(argument, value)
        else:
            checked[name] = argument.default or argument.kind()
    return checked


def closest(word: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word[:200].lower(), list(choices), 1)), None)


def _is_filler(argument: Argument, value: object) -> bool:
    is_zero = argument.kind is not str and str(value).strip() in ("0", "0.0")
    return value is None or value == "" or is_zero


def _converted(argument: Argument, value: object) -> object:
    if argument.kind is bool:
        if str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        raise _wrong(argument, "true or false", value)
    if argument.kind is int:
        digits = str(value).strip().removesuffix(".0")
        if _NUMBER.fullmatch(digits) and int(digits) >= argument.minimum:
            return min(int(digits), argument.maximum)
        raise _wrong(argument, f"a whole number from {argument.minimum} up", value)
    if type(value) not in (str, int, float) or _SURROGATE.search(str(value)):
        raise _wrong(argument, "text in UTF-8", value)
    if not argument.choices:
        return str(value)
    if (choice := str(value).strip().lower()) in argument.choices:
        return choice
    raise _wrong(argument, f"one of {', '.join(argument.choices)}", value)


def _wrong(argument: Argument, expected: str, value: object) -> BadRequest:
    return BadRequest(f"{argument.name} must be {expected}, not {value!r:.60}.")
