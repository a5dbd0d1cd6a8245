"""Firewall rules and security groups."""

import re
from typing import Any

from kblab.api.endpoints.firewall_options import LOG_LEVEL
from kblab.api.endpoints.firewall_scopes import CLUSTER, GROUP, GUEST, NAME_PATTERN, NODE, Scope
from kblab.api.errors import bad_parameter, failure
from kblab.api.formats import DIGEST, KEY_LIST, ip_address, ip_network, matching, split_list
from kblab.api.model.firewall import Entry, FirewallConfig, digest_of, require_digest
from kblab.api.params import COUNT, TEXT, Rule, one_of, required
from kblab.api.routing import Call, route

_WITH_PORTS = ("tcp", "udp", "sctp", "dccp", "udplite", "6", "17", "33", "132", "136")
_PROTOCOL = r"tcp|udp|sctp|dccp|udplite|icmp|icmpv6|ipv6-icmp|igmp|gre|esp|ah|[0-9]{1,3}"
_MOST_PORTS = 15  # what one iptables multiport match can hold; a range counts for two


def _check_ports(text: str) -> None:
    count = 0
    for item in text.split(","):
        if not re.fullmatch(r"[0-9]{1,5}(:[0-9]{1,5})?", item):
            raise ValueError(f"invalid port '{item}'")
        ports = [int(port) for port in item.split(":")]
        if max(ports) > 65535 or ports != sorted(ports):
            raise ValueError(f"invalid port range '{item}'")
        count += len(ports)
    if count > _MOST_PORTS:
        raise ValueError(f"too many entries in port list (> {_MOST_PORTS} numbers)")


def _ip_version(text: str) -> int | None:
    """Of an address, a range or a list of networks. An ipset or an alias has none."""
    if re.fullmatch(rf"\+?(?:dc/|guest/)?{NAME_PATTERN}", text):
        return None
    if "-" in text:
        if "," in text:
            raise ValueError("you can't use a range in a list")
        versions = {ip_address(end).version for end in text.split("-", 1)}
    else:
        versions = {ip_network(item).version for item in text.split(",")}
    if len(versions) > 1:
        raise ValueError(f"detected mixed ipv4/ipv6 addresses in address list '{text}'")
    return versions.pop()


_ADDRESSES = Rule(max_length=512, format=_ip_version)
_FIELDS = {
    "type": one_of("in", "out", "forward", "group"),
    "action": Rule(min_length=2, max_length=20, pattern=NAME_PATTERN),
    "enable": COUNT,
    "source": _ADDRESSES,
    "dest": _ADDRESSES,
    "proto": Rule(format=matching(_PROTOCOL, "unknown protocol '{}'")),
    "sport": Rule(format=_check_ports),
    "dport": Rule(format=_check_ports),
    "iface": Rule(min_length=2, max_length=20, pattern=r"[a-zA-Z][\w.:]+"),
    "log": LOG_LEVEL,
    "comment": Rule(format=matching(r"[^\n]*", "comment must not contain a line feed")),
}
_GROUP_NAME = {"group": Rule(required=True, min_length=2, max_length=18, pattern=NAME_PATTERN)}


def _verified(call: Call, scope: Scope, rule: Entry) -> Entry:
    if rule["type"] == "group":
        if scope is GROUP:
            raise bad_parameter("type", "security groups not allowed")
        if rule["action"] not in call.cluster.security_groups:
            raise bad_parameter("action", f"security group '{rule['action']}' does not exist")
    elif rule["action"] not in ("ACCEPT", "DROP", "REJECT"):
        raise bad_parameter("action", f"unknown action '{rule['action']}'")
    if rule["type"] == "forward" and scope is GUEST:
        raise bad_parameter("type", "invalid rule type 'forward' for rule_env 'vm'")
    if scope is GUEST and not re.fullmatch(r"net[0-9]+", rule.get("iface", "net0")):
        raise bad_parameter("iface", "value does not match the regex pattern 'net\\d+'")
    for name in ("dport", "sport"):
        if name in rule and "proto" not in rule:
            raise bad_parameter("proto", f"missing property - '{name}' requires this property")
        if name in rule and rule["proto"] not in _WITH_PORTS:
            raise bad_parameter(name, f"protocol '{rule['proto']}' does not support ports")
    versions = {_resolve(call, scope, name, rule[name]) for name in ("source", "dest") if name in rule} - {
        None
    }
    if len(versions) > 1:
        raise bad_parameter("dest", "detected mixed ipv4/ipv6 addresses in rule")
    fields = {name: rule[name] for name in _FIELDS if rule.get(name, "") != ""}
    return (
        fields
        | {"enable": int(bool(rule.get("enable")))}
        | ({"ipversion": versions.pop()} if versions else {})
    )


def _resolve(call: Call, scope: Scope, field: str, text: str) -> int | None:
    if version := _ip_version(text):
        return version
    if not text.startswith("+"):
        raise bad_parameter(field, f"no such alias '{text}'")
    prefix, _, name = text[1:].rpartition("/")
    in_cluster = prefix != "guest" and name in call.cluster.firewall.ipsets
    in_guest = prefix != "dc" and scope is GUEST and name in call.vm.firewall.ipsets
    if not in_cluster and not in_guest:
        raise bad_parameter(field, f"no such ipset '{name}'")
    return None


def _position(call: Call, rules: list[Entry]) -> int:
    require_digest(rules, call.params.get("digest"))
    position: int = call.params["pos"]
    if position >= len(rules):
        raise failure(f"no rule at position {position}")
    return position


def _register(scope: Scope, path: str) -> None:
    at = {"pos": required(COUNT)}
    new = _FIELDS | {name: required(_FIELDS[name]) for name in ("type", "action")}

    @route("GET", path, scope.reads)
    def list_rules(call: Call) -> Any:
        rules = scope.config(call).rules
        digest = digest_of(rules)
        return [rule | {"pos": position, "digest": digest} for position, rule in enumerate(rules)]

    @route("POST", path, scope.writes, new | {"pos": COUNT, "digest": DIGEST})
    def create(call: Call) -> None:
        """At the top, whatever `pos` and `digest` say."""
        scope.config(call).rules.insert(0, _verified(call, scope, call.given(_FIELDS)))

    @route("GET", f"{path}/{{pos}}", scope.reads, at)
    def read(call: Call) -> Any:
        return list_rules(call)[_position(call, scope.config(call).rules)]

    @route(
        "PUT",
        f"{path}/{{pos}}",
        scope.writes,
        _FIELDS | at | {"digest": DIGEST, "delete": KEY_LIST, "moveto": COUNT},
    )
    def update(call: Call) -> None:
        rules = scope.config(call).rules
        position = _position(call, rules)
        if "moveto" in call.params:  # to just before the rule that is there now; other fields are ignored
            goal = call.params["moveto"]
            rules.insert(goal - 1 if goal > position else goal, rules.pop(position))
            return
        rule = rules[position] | call.given(_FIELDS)
        for name in split_list(call.params.get("delete", "")):
            if name in ("type", "action") or name not in _FIELDS:
                raise bad_parameter("delete", f"unable to delete property '{name}'")
            rule.pop(name, None)
        rules[position] = _verified(call, scope, rule)

    @route("DELETE", f"{path}/{{pos}}", scope.writes, at | {"digest": DIGEST})
    def delete(call: Call) -> None:
        rules = scope.config(call).rules
        del rules[_position(call, rules)]


for _scope in (CLUSTER, NODE, GUEST):
    _register(_scope, f"{_scope.path}/rules")
_register(GROUP, GROUP.path)


@route("GET", "/cluster/firewall/groups")
def list_groups(call: Call) -> Any:
    groups = call.cluster.security_groups
    digest = digest_of(sorted(groups))
    return [
        {"group": name, "comment": groups[name].comments.get(name), "digest": digest}
        for name in sorted(groups)
    ]


@route("POST", "/cluster/firewall/groups", CLUSTER.writes, _GROUP_NAME | {"comment": TEXT})
def create_group(call: Call) -> None:
    name = call.params["group"]
    if name in call.cluster.security_groups:
        raise bad_parameter("group", f"Security group '{name}' already exists")
    comments = {name: call.params["comment"]} if "comment" in call.params else {}
    call.cluster.security_groups[name] = FirewallConfig(comments=comments)


@route("DELETE", GROUP.path, CLUSTER.writes, _GROUP_NAME)
def delete_group(call: Call) -> None:
    if GROUP.config(call).rules:
        raise failure(f"Security group '{call.params['group']}' is not empty")
    del call.cluster.security_groups[call.params["group"]]
