"""Changes to a fleet file's text. Comments, and the lines that a change does not concern, stay as they were.

Each function checks that its result differs by that change alone. Whether the result is a valid fleet is for
`parse_fleet` to say.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from kbfleet.config.document import FleetDocument, as_mapping, in_vars, mapping_at, takes_list_of_names
from kbfleet.config.problems import Keys, Unreadable, quoted, report
from kbfleet.errors import AlreadyExistsError, FleetFileError, NotFoundError
from kbfleet.util.text import suggest
from kbvault.text.yaml import splice
from kbvault.text.yaml.emit import inline, simple
from kbvault.text.yaml.tree import YamlMapping, YamlNode, YamlPair, YamlScalar


def add_workspace(text: str, name: str, settings: Mapping[str, Any]) -> str:
    """Add a workspace. `settings` may hold `agents`: a list of names, or settings by name."""
    return _add(text, _open(text), ("workspaces", name), settings, "workspace")


def remove_workspace(text: str, name: str) -> str:
    document = _open(text)
    _require(document, ("workspaces", name), "workspace")
    return _remove(text, document, ("workspaces", name))


def add_agent(text: str, workspace: str, name: str, settings: Mapping[str, Any]) -> str:
    document = _open(text)
    _require(document, ("workspaces", workspace), "workspace")
    return _add(text, document, ("workspaces", workspace, "agents", name), settings, "agent")


def remove_agent(text: str, workspace: str, name: str) -> str:
    document = _open(text)
    _require(document, ("workspaces", workspace), "workspace")
    _require(document, ("workspaces", workspace, "agents", name), "agent")
    return _remove(text, document, ("workspaces", workspace, "agents", name))


def set_value(text: str, keys: Sequence[str], value: Any) -> str:
    """Set a value, and add the keys above it that are missing. Give a size as text, such as "4G"."""
    return _set(text, _open(text), tuple(keys), simple(value))


def merge(text: str, keys: tuple[str, ...], value: Any) -> str:
    """Set what differs from `value`. In a mapping, the keys that `value` does not name stay.

    None takes a setting or a person out of the file, and an empty `people` takes everyone out.
    """
    document, value = _open(text), simple(value)
    siblings = mapping_at(document.data, keys[:-1])
    if keys[-1] in siblings:
        present = siblings[keys[-1]]
        if _comparable(present, keys) == _comparable(value, keys):
            return text
        if _removes(keys, value):
            return _remove(text, document, keys)
        if value is None and not in_vars(keys):
            return text  # an agent that is only named
        if isinstance(value, dict) and isinstance(present, dict | None):
            for key, inner in value.items():
                text = merge(text, (*keys, key), inner)
            return text
    kept = _without_removals(keys, value)
    if kept in (None, {}) and not _may_be_empty(keys):
        return text
    return _set(text, document, keys, kept)


def _may_be_empty(keys: Keys) -> bool:
    """Check whether an entry means something with no value, as a role's variable or an agent does."""
    return in_vars(keys) or takes_list_of_names(keys[:-1])


def _removes(keys: Keys, value: Any) -> bool:
    is_people = len(keys) == 3 and keys[::2] == ("workspaces", "people")
    return (value is None and not _may_be_empty(keys)) or (is_people and value == {})


def _without_removals(keys: Keys, value: Any) -> Any:
    """What is not there yet cannot be taken out."""
    if not isinstance(value, dict):
        return value
    kept = {key: inner for key, inner in value.items() if not _removes((*keys, key), inner)}
    return {key: _without_removals((*keys, key), inner) for key, inner in kept.items()}


def _open(text: str) -> FleetDocument:
    try:
        document = FleetDocument(text)
    except Unreadable as error:
        raise report("The fleet file", error.problems) from None
    if document.problems:
        raise report("The fleet file", document.problems)
    if not document.data or not isinstance(document.data, dict):
        raise FleetFileError("The fleet file holds no settings.", hint="Write one with `kbfleet init`.")
    return document


def _require(document: FleetDocument, keys: tuple[str, ...], kind: str) -> None:
    names = mapping_at(document.data, keys[:-1])
    if keys[-1] not in names:
        raise NotFoundError(f"The fleet file has no {kind} {quoted(keys[-1])}.", suggest(keys[-1], names))


def _add(
    text: str, document: FleetDocument, keys: tuple[str, ...], settings: Mapping[str, Any], kind: str
) -> str:
    if keys[-1] in mapping_at(document.data, keys[:-1]):
        raise AlreadyExistsError(
            f"The fleet file already has the {kind} {quoted(keys[-1])}.", "Choose another name, or edit it."
        )
    return _set(text, document, keys, _without_removals(keys, simple(settings)))


def _set(text: str, document: FleetDocument, keys: tuple[str, ...], value: Any) -> str:
    wanted = _with(document.data, keys, value)
    found = _written_entries(document.root, keys)
    reached = keys[: len(found)]
    node = found[-1][1].value if found else document.root
    table = as_mapping(node, reached)
    if reached != keys and table and table.entries and not table.is_alias:
        key = keys[len(found)]
        addition = mapping_at(wanted, reached)[key]
        neighbours = table.entries
        if not reached and not isinstance(addition, dict):  # `revision` belongs at the top, with `name`
            leading = takewhile(lambda entry: isinstance(entry.value, YamlScalar), table.entries)
            neighbours = list(leading) or neighbours
        edited = splice.add_entry(text, table, key, addition, after=neighbours[-1])
    else:
        edited = splice.replace_value(text, *found[-1], mapping_at(wanted, reached[:-1])[reached[-1]])
    return _checked(edited, wanted, document, keys)


def _remove(text: str, document: FleetDocument, keys: tuple[str, ...]) -> str:
    others = {name: value for name, value in mapping_at(document.data, keys[:-1]).items() if name != keys[-1]}
    found = _written_entries(document.root, keys)
    if len(found) < len(keys):
        return _set(text, document, keys[:-1], others)
    edited = splice.remove_entry(text, *found[-1])
    return _checked(edited, _with(document.data, keys[:-1], others), document, keys)


def _written_entries(root: YamlNode, keys: tuple[str, ...]) -> list[tuple[YamlMapping, YamlPair]]:
    """The entries on the way to `keys`, as far as they are written out: not behind an alias or a merge."""
    found = []
    node = root
    for depth, key in enumerate(keys):
        table = as_mapping(node, keys[:depth])
        entry = table.find(key) if table else None
        if table is None or entry is None or node.is_alias:
            break
        found.append((table, entry))
        node = entry.value
    return found


def _checked(edited: str, wanted: Any, original: FleetDocument, keys: Keys) -> str:
    try:
        result = FleetDocument(edited)
        if not result.problems and _comparable(result.data) == _comparable(wanted):
            return edited
        reason = "The change would alter other settings too, as happens when they share an anchor (&name)."
    except Unreadable as error:
        reason = f"After the change the file could not be read: {error.problems[0].message}"
    raise report("The fleet file", [original.problem(keys, f"{reason} Make this change by hand.")])


def _comparable(value: Any, keys: Keys = ()) -> Any:
    """One spelling for what means the same: 4 and "4", {} and no value, [alice] and {alice: {}}."""
    if in_vars(keys):
        return value
    if isinstance(value, list) and takes_list_of_names(keys):
        entries = [item if isinstance(item, dict) else {str(item): None} for item in value]
        value = {name: settings for entry in entries for name, settings in entry.items()}
    if isinstance(value, dict):
        return {key: _comparable(item, (*keys, key)) for key, item in value.items()} or None
    if isinstance(value, list):
        return [_comparable(item, (*keys, index)) for index, item in enumerate(value)]
    return value if value is None or isinstance(value, str) else inline(value)


def _with(data: Any, keys: tuple[str, ...], value: Any) -> Any:
    """A copy of `data` in which `keys` lead to `value`."""
    if not keys:
        return value
    if data is not None and not isinstance(data, dict):
        raise FleetFileError(
            f"The fleet file has a single value or a list where {quoted(keys[0])} would go.",
            hint="`kbfleet plan` lists what is wrong with it.",
        )
    table = data or {}
    return {**table, keys[0]: _with(table.get(keys[0]), keys[1:], value)}
