"""Checks logged requests against Proxmox's published schema, with none of the lab's own rules."""

import functools
import json
import re


def check_requests(requests, version, shared):
    """Return one line for each way in which a request breaks the schema of that version ("8" or "9")."""
    schema = load_schema(version, shared)
    problems = []
    for request in requests:
        where = f"{request.method} {request.path}"
        problems += [f"{where}: {problem}" for problem in _check_request(request, schema)]
    return list(dict.fromkeys(problems))


@functools.cache
def load_schema(version, shared):
    return json.loads((shared / "proxmox-api" / f"schema-{version}.json").read_text())


@functools.cache
def _path_pattern(template):
    # Volume ids and networks hold slashes of their own.
    pattern = re.sub(r"\{(volume|cidr)\}", r"(?P<\1>.+)", template)
    return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern))


def _check_request(request, schema):
    matches = (
        (methods[request.method], found)
        for template, methods in schema.items()
        if request.method in methods and (found := _path_pattern(template).fullmatch(request.path))
    )
    call, found = next(matches, (None, None))
    if call is None:
        return ["no such call"]
    if not call.get("allowtoken", 1) or "permissions" not in call:
        return ["not open to an API token"]
    return _check_object({**request.params, **found.groupdict()}, call["parameters"].get("properties", {}))


def _check_object(values, properties):
    problems = [
        f"{name} is missing"
        for name, rule in properties.items()
        if not (rule.get("optional") or "alias" in rule or name in values)
    ]
    for name, value in values.items():
        rule = properties.get(name) or properties.get(re.sub(r"\d+$", "[n]", name))
        if rule is None:
            problems.append(f"{name} is not a parameter")
            continue
        if "requires" in rule and rule["requires"] not in values:
            problems.append(f"{name} requires {rule['requires']}")
        problems += [f"{name}: {problem}" for problem in _check_value(value, rule)]
    return problems


def _check_value(value, rule):
    kind = rule.get("type", "string")
    if kind == "array":
        items = value if isinstance(value, list) else [value]
        return [problem for item in items for problem in _check_value(item, rule["items"])]
    if isinstance(value, list):
        return ["is repeated, but is not an array"]
    if kind == "boolean":
        return [] if value in ("0", "1") else [f"{value!r} is not 0 or 1"]
    if kind in ("integer", "number"):
        return _check_number(value, rule)
    return _check_string(value, rule)


def _check_number(value, rule):
    if not re.fullmatch(r"[+-]?\d+" if rule["type"] == "integer" else r"[+-]?\d+(\.\d+)?", value):
        return [f"{value!r} is not of type {rule['type']}"]
    if not float(rule.get("minimum", "-inf")) <= float(value) <= float(rule.get("maximum", "inf")):
        return [f"{value} is out of range"]
    return []


def _check_string(value, rule):
    problems = []
    if rule.get("enum") and value not in rule["enum"]:
        problems.append(f"{value!r} is not one of the choices")
    if not int(rule.get("minLength", 0)) <= len(value) <= int(rule.get("maxLength", len(value))):
        problems.append(f"a length of {len(value)} is out of range")
    if "pattern" in rule and not re.fullmatch(_from_perl(rule["pattern"]), value):
        problems.append(f"{value!r} does not match {rule['pattern']}")
    if isinstance(rule.get("format"), dict):
        problems += _check_property_string(value, rule["format"])
    return problems


def _from_perl(pattern):
    return pattern.replace("(?^:", "(?:").replace("(?^i:", "(?i:")


def _check_property_string(text, properties):
    default_key = next((name for name, rule in properties.items() if rule.get("default_key")), "a bare value")
    values = {}
    for part in filter(None, text.split(",")):
        name, value = part.split("=", 1) if "=" in part else (default_key, part)
        rule = properties.get(name, {})
        if "keyAlias" in rule:  # virtio=MAC stands for model=virtio,macaddr=MAC
            values[rule["keyAlias"]] = name
        values[rule.get("alias", name)] = value
    return _check_object(values, properties)
