"""Keys in `vars`: those that are looked up in the environment, and those that are written out."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from kbfleet.config.schema import FleetConfig
from kbfleet.config.secrets import names_a_secret
from kbvault.markdown.content_rules import secrets

_EXPRESSION = re.compile(r"\{\{(?:(?!\{\{|\}\}).)*\}\}", re.DOTALL)
_LOOKUP = re.compile(r"""\blookup\(\s*["'](?:ansible\.builtin\.)?env["']\s*,\s*["'](\w+)["']\s*\)""")
_HAS_DEFAULT = re.compile(r"\|\s*(?:d|default)\b")
_EXPECTS_EMPTY = re.compile(r"\|\s*(?:bool|length|ternary)\b|\s(?:or|if|is|in)\s|[=!]=")
_RANDOM_WORD = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w+=-][\w+/=-]{19,}", re.ASCII)
_LONG_WORD = re.compile(r"[\w+/-]{16,}", re.ASCII)


def texts_in(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a variable, with its dotted name."""
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from texts_in(inner, f"{place}.{name}".removeprefix("."))
    elif isinstance(value, list):
        for inner in value:
            yield from texts_in(inner, place)


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: rewritten(inner, change) for name, inner in value.items()}
    if isinstance(value, list):
        return [rewritten(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def required_environment(variables: Any) -> list[str]:
    """List the environment variables that are looked up with nothing to fall back on."""
    expressions = (found for _, text in texts_in(variables) for found in _unguarded_expressions(text))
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


def literal_keys(variables: Any) -> dict[str, str]:
    """Find the texts that hold a key, by its shape or by their name. Returns the name of each."""
    return {
        text: place
        for place, text in texts_in(variables)
        if secrets(text) or (_is_named_like_a_key(place) and _RANDOM_WORD.fullmatch(text))
    }


def masked(output: str, variables: Any) -> str:
    for text in literal_keys(variables):
        for word in _LONG_WORD.findall(text):
            output = output.replace(word, "[hidden]")
    return output


def key_warnings(config: FleetConfig) -> list[str]:
    agents = {"defaults": config.defaults}
    for name, workspace in config.workspaces.items():
        agents[f"workspaces.{name}.defaults"] = workspace.defaults
        agents |= {f"workspaces.{name}.agents.{agent}": own for agent, own in workspace.agents.items()}
    settings = {owner: own.model_dump(include={"vars", "program"}) for owner, own in agents.items()}
    settings["template"] = {"vars": config.template.vars}
    settings |= {f"nodes.{name}": {"vars": node.vars} for name, node in config.nodes.items()}
    settings["services"] = {name: [service.url, service.header] for name, service in config.services.items()}
    return [
        f"WARNING: {owner}.{place} holds what looks like an API key. It reaches the nodes' state and every "
        "copy of this file, and may reach VMs. Replace the key, and give the new one to `kbfleet secret set`."
        for owner, values in settings.items()
        for place in literal_keys(values).values()
    ]


def _is_named_like_a_key(place: str) -> bool:
    name = place.rpartition(".")[2].lower()
    return names_a_secret(name) or bool(re.search(r"(?<!public_)(?<!host_)(?<![a-z])key$", name))
