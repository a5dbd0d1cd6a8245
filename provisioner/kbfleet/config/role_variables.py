"""The values in `vars` that are looked up in the environment."""

import re
from collections.abc import Callable
from typing import Any

from kbfleet.config.document import walk

_EXPRESSION = re.compile(r"\{\{(?:(?!\{\{|\}\}).)*\}\}", re.DOTALL)
_LOOKUP = re.compile(r"""\blookup\(\s*["'](?:ansible\.builtin\.)?env["']\s*,\s*["'](\w+)["']\s*\)""")
_HAS_DEFAULT = re.compile(r"\|\s*(?:d|default)\b")
_EXPECTS_EMPTY = re.compile(r"\|\s*(?:bool|length|ternary)\b|\s(?:or|if|is|in)\s|[=!]=")


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: rewritten(inner, change) for name, inner in value.items()}
    if isinstance(value, list):
        return [rewritten(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def required_environment(variables: dict[str, Any]) -> list[str]:
    """List the environment variables that are looked up with nothing to fall back on."""
    texts = (value for _, value in walk(variables) if isinstance(value, str))
    expressions = (found for text in texts for found in _unguarded_expressions(text))
    bare = (expression for expression in expressions if not _HAS_DEFAULT.search(expression))
    return sorted({name for expression in bare for name in _LOOKUP.findall(expression)})


def with_strict_lookups(text: str) -> str:
    """Make the lookup of an unset variable undefined, so that Ansible fails or takes its `| default`.

    By itself it gives an empty text.
    """
    for expression in set(_unguarded_expressions(text)):
        strict = _LOOKUP.sub(r"(\g<0> or undef(hint='\1 is not set in the environment'))", expression)
        text = text.replace(expression, strict)
    return text


def _unguarded_expressions(text: str) -> list[str]:
    expressions = [] if re.search(r"\{%-?\s*if\b", text) else _EXPRESSION.findall(text)
    return [expression for expression in expressions if not _EXPECTS_EMPTY.search(expression)]
