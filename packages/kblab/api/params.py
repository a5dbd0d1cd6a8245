"""Parameter rules, and their verification in Proxmox's words."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kblab.api.errors import bad_parameters

RawParams = Mapping[str, str | list[str]]

UNKNOWN = "property is not defined in schema and the schema does not allow additional properties"
MISSING = "property is missing and it is not optional"

_SHAPES = {"boolean": r"[01]", "integer": r"[+-]?[0-9]{1,20}", "number": r"[+-]?[0-9]{1,20}(\.[0-9]+)?"}


@dataclass(frozen=True)
class Rule:
    type: str = "string"
    required: bool = False
    minimum: int | None = None
    maximum: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    choices: tuple[str, ...] = ()
    format: Callable[[str], object] | None = None  # raises ValueError
    requires: str | None = None  # another parameter that must come with this one
    slots: int = 0  # for a name such as net[n]: how many there are
    only_on_9: bool = False


Rules = Mapping[str, Rule]

TEXT = Rule()
FLAG = Rule("boolean")
COUNT = Rule("integer", minimum=0)


def required(rule: Rule) -> Rule:
    return replace(rule, required=True)


def one_of(*choices: str) -> Rule:
    return Rule(choices=choices)


def generic_name(name: str) -> str:
    """net0 is described under net[n]."""
    return re.sub(r"(?<=[a-z])(0|[1-9][0-9]?)$", "[n]", name)


def find_rule(rules: Rules, name: str) -> Rule | None:
    if "[" in name:
        return None
    if name in rules:
        return rules[name]
    generic = generic_name(name)
    rule = rules.get(generic)
    return rule if rule and int(name[generic.index("[") :]) < rule.slots else None


def verify(rules: Rules, raw: RawParams, version: str) -> dict[str, Any]:
    """Return typed values, or raise a 400 that lists every problem."""
    values, errors = _convert_all(rules, raw, version)
    if errors:
        raise bad_parameters(errors)
    return values


def verify_options(rules: Rules, raw: RawParams) -> dict[str, Any]:
    """The same for the keys inside one value, such as a NIC's."""
    values, errors = _convert_all(rules, raw, "9")
    if errors:
        raise ValueError("format error" + "".join(f"\n{name}: {text}" for name, text in errors.items()))
    return values


def _convert_all(rules: Rules, raw: RawParams, version: str) -> tuple[dict[str, Any], dict[str, str]]:
    values = {}
    errors = {name: MISSING for name, rule in rules.items() if rule.required and name not in raw}
    for name, value in raw.items():
        rule = find_rule(rules, name)
        if rule is None or (rule.only_on_9 and version != "9"):
            errors[name] = UNKNOWN
            continue
        if rule.requires and rule.requires not in raw:
            errors[rule.requires] = f"missing property - '{name}' requires this property"
        try:
            values[name] = _convert(rule, value)
        except ValueError as problem:
            errors[name] = str(problem)
    return values, errors


def _convert(rule: Rule, value: str | list[str]) -> Any:
    if rule.type == "array":
        return value if isinstance(value, list) else [value]
    if isinstance(value, list):
        raise ValueError(f"type check ('{rule.type}') failed - got ARRAY")
    if rule.type == "string":
        _check_text(rule, value)
        return value
    if not re.fullmatch(_SHAPES[rule.type], value):
        raise ValueError(f"type check ('{rule.type}') failed - got '{value}'")
    number = float(value) if "." in value else int(value)
    if rule.minimum is not None and number < rule.minimum:
        raise ValueError(f"value must have a minimum value of {rule.minimum}")
    if rule.maximum is not None and number > rule.maximum:
        raise ValueError(f"value must have a maximum value of {rule.maximum}")
    return number


def _check_text(rule: Rule, value: str) -> None:
    if rule.choices and value not in rule.choices:
        listed = ", ".join(rule.choices)
        raise ValueError(f"value '{value}' does not have a value in the enumeration '{listed}'")
    if rule.format:
        try:
            rule.format(value)
        except ValueError as problem:
            raise ValueError(f"invalid format - {problem}\n") from None
    if rule.pattern and not re.fullmatch(rule.pattern, value):
        raise ValueError("value does not match the regex pattern")
    if rule.max_length is not None and len(value) > rule.max_length:
        raise ValueError(f"value may only be {rule.max_length} characters long")
    if rule.min_length is not None and len(value) < rule.min_length:
        raise ValueError(f"value must be at least {rule.min_length} characters long")
