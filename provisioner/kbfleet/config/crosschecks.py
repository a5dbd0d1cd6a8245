"""The rules that tie one setting to another.

They read the file's data, not the model, so that they are reported along with every other problem.
A value that is wrong in itself is passed over here.
"""

import re
from collections.abc import Callable, Iterator
from ipaddress import IPv4Network
from typing import Any, TypeVar

from kbfleet.config.addresses import check_address, check_host, check_subnet
from kbfleet.config.document import FleetDocument, mapping_at
from kbfleet.config.problems import MAX_REPORTED, FileProblem, Keys, quoted
from kbfleet.config.schema import NetworkConfig
from kbfleet.config.service_values import check_domain
from kbfleet.config.values import (
    as_words,
    check_identifier,
    check_name,
    check_public_key,
    check_workspace_name,
    text_of,
)
from kbfleet.util.text import suggest
from kbwire.services import PRESETS

T = TypeVar("T")
_Findings = Iterator[tuple[Keys, str]]  # each a place, and what is wrong there


def crosscheck(document: FleetDocument) -> Iterator[FileProblem]:
    for check in (
        *(_certificate, _nodes, _placement, _network, _vm_names, _renames, _keys),
        *(_egress, _template_egress, _services, _service_names),
    ):
        yield from (document.problem(keys, message) for keys, message in check(document))


def _certificate(document: FleetDocument) -> _Findings:
    proxmox = mapping_at(document.data, ("proxmox",))
    if proxmox.get("fingerprint") and proxmox.get("ca_file"):
        yield ("proxmox", "ca_file"), "`fingerprint` is given too. Keep one of the two."


def _nodes(document: FleetDocument) -> _Findings:
    places: dict[Keys, object] = {}
    for name in mapping_at(document.data, ("nodes",)):
        node = mapping_at(document.data, ("nodes", name))
        if address := _valid(check_host, node.get("address")):
            places["nodes", name, "address"] = (
                address,
                str(node.get("port") or 22),
                str(node.get("bastion")),
            )
    for keys, first in _repeats(places):
        yield keys, f"The node {quoted(first[1])} has this address too. Give each its own."


def _placement(document: FleetDocument) -> _Findings:
    nodes = [name for name in mapping_at(document.data, ("nodes",)) if _valid(check_identifier, name)]
    known = set(nodes)
    for keys, value in _in_workspaces(document, "node"):
        if nodes and (node := _valid(check_identifier, value)) and node not in known:
            yield keys, f"{node} is not among `nodes`. {suggest(node, nodes[:MAX_REPORTED])}"


def _network(document: FleetDocument) -> _Findings:
    network = mapping_at(document.data, ("network",))
    subnet = _valid(check_subnet, network.get("subnet") or NetworkConfig.model_fields["subnet"].default)
    gateway = _valid(check_address, network.get("gateway"))
    if network.get("gateway") and not network.get("bridge"):
        yield (
            ("network", "gateway"),
            "This is only for an existing bridge. Name the `bridge`, or remove this.",
        )
    if subnet is None:
        return
    if gateway and not subnet.network_address < gateway < subnet.broadcast_address:
        yield ("network", "gateway"), f"{gateway} is not a host of {subnet}. Correct it, or the `subnet`."
    needed = _addresses_needed(document)
    if _usable(subnet) < needed:
        yield (
            ("network", "subnet"),
            f"{subnet} has {_usable(subnet)} addresses, and the agents, nodes and gateway need {needed}. "
            f"Use a /{32 - (needed + 1).bit_length()} or a wider network.",
        )


def _addresses_needed(document: FleetDocument) -> int:
    """One for the gateway, one for each agent, and two for each node: its own and a template build's."""
    return 1 + len(_agents(document)) + 2 * max(len(mapping_at(document.data, ("nodes",))), 1)


def _usable(subnet: IPv4Network) -> int:
    return max(subnet.num_addresses - 2, 0)


def _vm_names(document: FleetDocument) -> _Findings:
    for keys, first in _repeats({keys: f"{keys[1]}-{keys[3]}" for keys in _agents(document)}):
        yield (
            keys,
            f"Its VM would be named {quoted(f'{keys[1]}-{keys[3]}')}, "
            f"as is that of the agent on line {document.line_of(first)}. Rename one of the two.",
        )


def _renames(document: FleetDocument) -> _Findings:
    former = {
        keys: name
        for keys, value in _in_workspaces(document, "renamed_from")
        if (name := _valid(check_workspace_name, value))
    }
    for keys, name in former.items():
        if name in mapping_at(document.data, ("workspaces",)):
            yield (
                keys,
                f"The workspace {name} is still in this file. Remove this line once the rename is applied.",
            )
    for keys, first in _repeats(former):
        yield keys, f"{quoted(first[1])} is renamed from it too. Only one can keep its vault."


def _keys(document: FleetDocument) -> _Findings:
    for group in [("ssh", "operators"), *(keys for keys, _ in _in_workspaces(document, "people"))]:
        owners = {
            (*group, name): key
            for name, line in mapping_at(document.data, group).items()
            if (key := _valid(check_public_key, line))
        }
        for keys, first in _repeats(owners):
            yield keys, f"This is also the key of {quoted(first[-1])}. Give each their own."


def _egress(document: FleetDocument) -> _Findings:
    """A list whose last item was taken out must not fall back to the default, which may be wider."""
    rules = list(_in_workspaces(document, "egress"))
    if "egress" in (template := mapping_at(document.data, ("template",))):
        rules.append((("template", "egress"), template["egress"]))
    for keys, egress in rules:
        if egress is None:
            yield keys, "This has no value. Write internet, none, or a list of destinations."
        for index, rule in enumerate(egress if isinstance(egress, list) else [egress]):
            if not isinstance(rule, dict) or rule.get("ports"):
                continue
            if "ports" in rule:
                yield (*keys, index, "ports"), "List some, or remove this to allow all traffic."
            elif "protocol" in rule:
                yield (*keys, index, "protocol"), "This applies to `ports`. Add them."


def _template_egress(document: FleetDocument) -> _Findings:
    entries = as_words(mapping_at(document.data, ("template",)).get("egress"))
    if isinstance(entries, list) and any(_valid(check_domain, entry) for entry in entries):
        yield (
            ("template", "egress"),
            "The template is built with no proxy. List addresses, or write internet.",
        )


def _services(document: FleetDocument) -> _Findings:
    for name in mapping_at(document.data, ("services",)):
        service = mapping_at(document.data, ("services", name))
        needed = ("url",) if service.get("api") else ("url", "header", "paths")
        if name not in PRESETS and (missing := [key for key in needed if not service.get(key)]):
            yield (
                ("services", name),
                f"This needs {', '.join(missing)}. Only {', '.join(PRESETS)} need no settings.",
            )
        endpoint = re.search("/(?:chat/completions|responses|messages)/?$", str(service.get("url")))
        if endpoint and (service.get("api") or name in PRESETS):
            yield ("services", name, "url"), f"Write the base URL, without {endpoint[0]}. Agents add that."


def _service_names(document: FleetDocument) -> _Findings:
    known = [*PRESETS, *mapping_at(document.data, ("services",))]
    for keys, value in _in_workspaces(document, "services"):
        for entry in names if isinstance(names := as_words(value), list) else ():
            if (name := _valid(lambda text: check_name(text.lower()), entry)) and name not in known:
                yield keys, f"{name} is not among `services`. {suggest(name, known[:MAX_REPORTED])}"


def _agents(document: FleetDocument) -> list[Keys]:
    return [
        (*keys, name)
        for keys, _ in _in_workspaces(document, "agents")
        for name in mapping_at(document.data, keys)
    ]


def _in_workspaces(document: FleetDocument, setting: str) -> Iterator[tuple[Keys, Any]]:
    for name, workspace in mapping_at(document.data, ("workspaces",)).items():
        if isinstance(workspace, dict) and setting in workspace:
            yield ("workspaces", name, setting), workspace[setting]


def _repeats(values: dict[Keys, T]) -> Iterator[tuple[Keys, Keys]]:
    """Each place whose value was seen before, with the place where it was first seen."""
    first: dict[T, Keys] = {}
    for keys, value in values.items():
        if first.setdefault(value, keys) != keys:
            yield keys, first[value]


def _valid(check: Callable[[str], T], value: object) -> T | None:
    try:
        return check(text_of(value))
    except ValueError:
        return None
